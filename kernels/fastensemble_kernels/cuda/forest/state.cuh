// What the stages of growing deep trees share.
//
// Many trees grow together, a level at a time. A block takes one node from its sums to its children, and
// nodes are queued by size, so that each gets a block that suits it. At the end, nodes are numbered as the
// CPU would.
//
// load : as in cpu/forest/state.py, but held as integers.

enum Criterion { SQUARES, ENTROPY, POISSON };
enum Cells { SUMS, CLASSES, OUTPUTS };  // what the loads add up to: one sum, or one for each class or output
constexpr int MIXED = -1;               // in place of the only class of a node
constexpr int N_QUEUES = 4;

struct alignas(16) Load {
    i64 weight, value;
};

struct Tree {
    i64 bag_key;
    i64 n_draws;    // with replacement
    int *draws;     // by row; null if each row counts once
    double *loads;  // (n_rows, 2)
    i64 n_columns;
    int *columns;  // that it may use; null for all
    double weight_unit, value_unit, value_centre, gain_unit;
    float *outputs;  // several outputs only: (n_rows, n_outputs), centred and in their units
    double *output_centres, *output_units;
    i64 n_nodes, n_values;        // once it is numbered
    i64 first_node, first_value;  // in the output
};

struct Node {
    i64 key;    // a hash of the path from the root
    i64 start;  // of its rows and loads, which alternate between two halves of their buffers
    i64 weight, value_sum;
    double gain;
    int tree, count;
    int left;  // 0 in a leaf; the right child follows the left one
    int feature;
    int label;  // the class of all its rows, or MIXED
    u8 is_pure, threshold, missing_right, saw_missing;
    int number;              // in its tree, or NONE if it was pruned
    int child;               // as in layout.py
    int n_splits, n_values;  // below it; later, those before it
};

struct Rules {
    i64 max_leaves, max_depth, min_split_rows, min_leaf_rows, max_features;
    double min_leaf_weight_share;  // of the root's
    i64 n_classes;                 // 0 for regression
    i64 n_outputs;
    i64 criterion;
    int *direction;        // by column, as on the CPU; null if all are free
    double *target;        // (n_rows, n_outputs); null if there are classes
    double *bin_position;  // random thresholds only: a typical value of each bin
    i64 *first_position;   // by feature
};

struct Forest {
    Bins bins;
    Rules rules;
    i64 n_trees;
    Tree *trees;  // their roots are the first nodes
    i64 half;     // of `rows` and `loads`
    int *rows;
    Load *loads;
    Node *nodes;
};

// The nodes that a level makes.
struct Queues {
    int *counts;     // of each queue, and then of all the nodes so far
    int *most_rows;  // by queue
    int *members;    // (N_QUEUES, capacity)
    i64 capacity;
};

// NODE_FIELDS and the leaves' values, for all the trees end to end.
struct Output {
    int *feature, *child;
    u8 *threshold, *missing_right;
    float *cover;
    double *gain, *values;
};

// A node while a block works on it.
struct Open {
    i64 key;
    int count;
    const int *rows;
    const Load *loads;
    Load whole;
    i64 min_leaf_weight;  // at least 1
    const float *outputs;
};

// A sum of values, or a class's weight: on the left of a split, and in the whole node.
struct Part {
    i64 left, whole;
};
