// What the stages of boosting share.
//
// A tree grows in steps. A step expands many nodes at once: `partition` moves their rows, `histogram` sums
// them, `split` searches the children, and `grow` chooses the nodes of the next step. All decisions are made
// on the device. The host repeats one fixed sequence of launches, and a kernel whose stage has not come
// returns at once.
//
// word  : a row's gradient and hessian as integers.
// order : the known splits in the order in which best-first growth makes them. The split at position p
//         has its children at places 2p + 1 and 2p + 2 of the finished tree.
// slot  : a histogram's place in the pool. Steps alternate between the pool's halves, so a histogram lasts
//         one step. A node that is expanded later than that has both of its children summed from their rows.
// build : a node whose histogram is summed from its rows, which are a stretch of `listed`.
//
// The host defines WIDE (0 or 1: whether words are too large to pack), NODE_ID (u8, u16 or u32), and
// CONSTRAINED (0 or 1: whether there are any `Constraints`).

using NodeId = NODE_ID;
enum Role { TRAINING, VALIDATION, PADDING };
enum Stage { NEW_TREE, GROWING, GROWN };
enum Loss { SQUARED_ERROR, QUANTILE, HUBER, POISSON, GAMMA, TWEEDIE, LOGISTIC, EXPONENTIAL, SOFTMAX, CUSTOM };

constexpr int MAX_NEW_NODES = 512;  // in one step
constexpr int GROUP = 4;            // features that one block searches
constexpr int ABSENT = -1;          // the word of a row that the tree is not grown on

// A histogram is (panels, MAX_BINS, LANES, PANEL) integers. Its lanes are the gradient, the hessian and the
// count, or if words are packed, the gradient and [hessian 38 | count 26].
constexpr int LANES = WIDE ? 3 : 2, COUNT_BITS = 26;
constexpr int PANEL_CELLS = MAX_BINS * LANES * PANEL;

struct alignas(16) WideWord {
    i64 gradient, hessian;
};

struct Sums {
    i64 gradient, hessian, count;
};

struct Split {
    Sums left;
    float gain;  // 0 if there is none
    int feature, threshold, missing_right, saw_missing;
};

struct Node {
    Sums sums;
    Split split;
    i64 key;      // a hash of the path from the root
    double step;  // Newton's, in a histogram's units; only for smoothing, and not in the root
    int depth, parent;
    int left;      // 0 until it is expanded; the right child follows the left one
    int position;  // in the order, or NONE
    int slot;
    int parent_slot;  // to subtract its sibling's histogram from, or NONE if it is a build
};

// A split in the order.
struct Entry {
    i64 key;
    float gain;
    int node;
    int is_waiting;  // not expanded yet, and a child may have a split
};

// What a step does with the rows of a node.
struct alignas(16) Route {
    u32 feature;
    u16 missing_right, limit;     // they go right if their bin less the first, unsigned, exceeds the second
    u32 left;                     // the child, or the node itself if they stay
    short left_list, right_list;  // the child's index among the step's new nodes if it is a build, or NONE
};

struct Build {
    int start, count, slot;
};

struct alignas(8) Listed {
    int row, word;
};

// A node of the finished tree, as rows walk it.
struct alignas(16) Fork {
    int feature;
    int left;  // 0 in a leaf
    u16 threshold, missing_right;
    float value;
};

// By place in the finished tree: what the rows' weights and the line search find.
struct Measure {
    i64 weight, weight_below, pull;
    u32 quantile;  // the digits found so far
    int parent;
};

// As in layout.py.
struct GrownNode {
    i64 feature, child, threshold, missing_right;
    double cover, gain, value;
};

struct Scales {
    double gradient_scale, hessian_scale;  // from a row's value to its integer
    double gradient_unit, hessian_unit;    // from a sum of integers to the float that gains are made of
    double l2, min_hessian;                // in those units
};

struct Progress {
    double parameter;                // the quantile, the Tweedie power, or Huber's delta in this round
    int n_wanted, n_trees, n_steps;  // since the host last asked
    int has_new_tree;                // the last tree is not yet in the scores
    int stage, step;
    int first_new, n_nodes;  // the nodes that the last step made
    int n_ordered;
    int n_settled;  // no split before this position is waiting
    int n_builds, n_listed;
    Scales scales;
    Scales guessed;  // with which the next tree's words are made already, or zero
};

// Arrays with a run for each output have the stride of the bins.
struct Rows {
    i64 n_outputs, loss;
    u8 *role;
    float *target;
    float *weight;  // may be null
    float *scores, *gradients, *hessians;
    double reported_delta, loss_scale;
    i64 *losses;  // (rounds + 1, training or validation, high or low 32 bits)
    u32 *peaks;   // (n_outputs, 2): the bits of the largest |gradient| and hessian
};

struct Rules {
    i64 max_leaves, max_depth, min_split_rows, min_leaf_rows, max_features;
    double min_hessian, l2, learning_rate, max_step, subsample;
    i64 max_thresholds;  // tried for one feature in one node; 0 for all
    double smoothing;    // in rows
    i64 word_bits, total_row_bits;
    double weight_scale;
    i64 width;           // the most nodes that a step expands
    i64 max_expansions;  // in one tree, wrong guesses included
};

struct Bounds {
    double lower, upper;  // on the steps in and below a node
};

struct Constraints {
    i64 n_columns;      // that a tree draws
    i64 bounds_search;  // whether gains come from `BoundedSteps`
    double l1, min_gain;
    u8 *monotone;  // by column, and signed; may be null
    i64 *sets;     // (n_set_words, columns): a bit for each set of interacting columns that holds it
    i64 n_set_words;
    Bounds *bounds;  // by node; only with `monotone`, and not of the root
};

struct Grower {
    Bins bins;
    Rows rows;
    Rules rules;
    Progress *progress;
    i64 *round_keys;

    int *words;  // by row: [gradient 16 | hessian 16], or a WideWord
    NodeId *node_of;
    i64 parked;  // the node of the rows that the tree is not grown on
    Listed *listed;

    Node *nodes;
    Route *routes;
    Entry *order;
    Build *builds;
    int *cursors;  // by new node that is a build: where its next row is listed
    i64 *pool;
    u64 *found_merit;  // (new nodes, groups): see split.cu
    Split *found;

    int *place_of;  // by node: its place in the finished tree, or that of its nearest ancestor there
    Fork *forks;
    Measure *measures;
    i64 *digit_weights;  // (places, 256); zero between uses
    GrownNode *trees;    // (trees, 2 * max_leaves)
    int *tree_sizes;

    Constraints constraints;
};

// The kernels of the root run at the start of a tree, and their twins in each step.
template <bool IS_ROOT> DEVICE bool is_due(const Progress &progress) {
    return IS_ROOT ? progress.stage == NEW_TREE && progress.n_trees < progress.n_wanted
                   : progress.stage == GROWING;
}

DEVICE int n_groups(const Grower &grower) { return (int(grower.bins.n_features) + GROUP - 1) / GROUP; }

DEVICE i64 *histogram_of(const Grower &grower, int slot, int feature) {
    return grower.pool + (slot * grower.bins.n_panels + feature / PANEL) * PANEL_CELLS + feature % PANEL;
}

// One of `n_threads` does its part.
DEVICE void clear_histogram(const Grower &grower, int slot, i64 thread, i64 n_threads) {
    Four<int> *cells = (Four<int> *)histogram_of(grower, slot, 0);
    for (i64 at = thread; at < grower.bins.n_panels * PANEL_CELLS / 2; at += n_threads) cells[at] = {};
}

DEVICE Route staying_in(int node) { return {0, 0, MAX_BINS, u32(node), NONE, NONE}; }

DEVICE bool can_split(const Rules &rules, int depth, i64 count) {
    return depth < rules.max_depth && count >= rules.min_split_rows;
}

DEVICE Sums right_of(const Node &node) {
    const Sums &all = node.sums, &left = node.split.left;
    return {all.gradient - left.gradient, all.hessian - left.hessian, all.count - left.count};
}
