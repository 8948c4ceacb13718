// From nodes in the order of their levels to trees that are numbered as the CPU numbers them.
//
// When the CPU splits a node, the children get the next two numbers. A child that is a leaf, and holds no
// single class, gets the next row of values: the right child first.

DEVICE bool has_own_values(const Node &node) { return !node.left && node.label == MIXED; }

DEVICE void place_leaf(const Rules &rules, Node &leaf, int &n_values) {
    leaf.left = 0, leaf.child = leaf.label == MIXED ? rules.n_classes + n_values++ : leaf.label;
}

// Depth first, the numbers follow from the sizes of subtrees. This runs for each level, from the last one up.
KERNEL(256) count_below(Forest forest, i64 first, i64 stop) {
    if (first + grid_thread() >= stop) return;
    Node &node = forest.nodes[first + grid_thread()];
    int n_splits = node.left != 0, n_values = 0;
    if (node.left) UNROLLED(side, 2) {
            const Node &child = forest.nodes[node.left + side];
            n_splits += child.n_splits, n_values += child.n_values + has_own_values(child);
        }
    node.n_splits = n_splits, node.n_values = n_values;
}

// ...and this from the roots down.
KERNEL(256) number_children(Forest forest, i64 first, i64 stop) {
    if (first + grid_thread() >= stop) return;
    Node &node = forest.nodes[first + grid_thread()];
    if (first == 0) {
        Tree &tree = forest.trees[node.tree];
        tree.n_nodes = 2 * node.n_splits + 1, tree.n_values = node.n_values + has_own_values(node);
        node.number = node.n_splits = node.n_values = 0;
        if (!node.left) place_leaf(forest.rules, node, node.n_values);
    }
    if (!node.left) return;
    Node &left = forest.nodes[node.left], &right = forest.nodes[node.left + 1];
    int n_values = node.n_values;
    left.number = node.child = 2 * node.n_splits + 1, right.number = left.number + 1;
    if (!right.left) place_leaf(forest.rules, right, n_values);
    if (!left.left) place_leaf(forest.rules, left, n_values);
    right.n_splits = node.n_splits + 1 + left.n_splits, right.n_values = n_values + left.n_values;
    left.n_splits = node.n_splits + 1, left.n_values = n_values;
}

// A priority queue of nodes: the highest gain first, and among equals the highest key.
struct Heap {
    const Node *nodes;
    int *items;
    int size = 0;

    DEVICE bool precedes(int first, int second) const {
        const Node &a = nodes[first], &b = nodes[second];
        return a.gain > b.gain || (a.gain == b.gain && a.key > b.key);
    }

    DEVICE void push(int node) {
        int place = size++;
        for (; place > 0 && precedes(node, items[(place - 1) / 2]); place = (place - 1) / 2)
            items[place] = items[(place - 1) / 2];
        items[place] = node;
    }

    DEVICE int pop() {
        int top = items[0], last = items[--size], place = 0;
        for (int child = 1; child < size; child = 2 * place + 1) {
            child += child + 1 < size && precedes(items[child + 1], items[child]);
            if (!precedes(items[child], last)) break;
            items[place] = items[child], place = child;
        }
        items[place] = last;
        return top;
    }
};

// With a limit on leaves, one thread replays best-first growth on a tree that has grown past the limit.
KERNEL(WARP) prune_best_first(Forest forest, int *heaps) {
    if (threadIdx.x) return;
    Heap heap = {forest.nodes, heaps + blockIdx.x * forest.rules.max_leaves};
    int n_nodes = 1, n_values = 0;
    auto open = [&](int index, int number) {
        forest.nodes[index].number = number;
        if (forest.nodes[index].left) heap.push(index);
        else place_leaf(forest.rules, forest.nodes[index], n_values);
    };
    open(blockIdx.x, 0);
    while (heap.size) {
        Node &node = forest.nodes[heap.pop()];
        if (n_nodes / 2 + 1 >= forest.rules.max_leaves) {
            place_leaf(forest.rules, node, n_values);
            continue;
        }
        node.child = n_nodes, n_nodes += 2;
        for (int side = 1; side >= 0; side--) open(node.left + side, node.child + side);
    }
    forest.trees[blockIdx.x].n_nodes = n_nodes, forest.trees[blockIdx.x].n_values = n_values;
}

DEVICE double *values_of(const Forest &forest, const Output &out, const Node &leaf) {
    return out.values + (forest.trees[leaf.tree].first_value + leaf.child) *
                            maximum(forest.rules.n_classes, forest.rules.n_outputs);
}

// The output starts as zeros.
KERNEL(256) write_nodes(Forest forest, Output out, i64 n_nodes) {
    if (grid_thread() >= n_nodes || forest.nodes[grid_thread()].number == NONE) return;
    const Node &node = forest.nodes[grid_thread()];
    const Tree &tree = forest.trees[node.tree];
    auto cover_of = [&](const Node &any) { return float(any.weight * tree.weight_unit); };
    i64 at = tree.first_node + node.number;
    out.feature[at] = node.left ? node.feature : LEAF, out.child[at] = node.child,
    out.cover[at] = cover_of(node);
    if (node.left) {
        bool is_right_heavier = cover_of(forest.nodes[node.left + 1]) > cover_of(forest.nodes[node.left]);
        out.threshold[at] = node.threshold,
        out.missing_right[at] = node.saw_missing ? node.missing_right : is_right_heavier;
        out.gain[at] = float(maximum(node.gain, 0.)) * tree.gain_unit;
    } else if (node.label == MIXED && forest.rules.n_classes <= 2 && forest.rules.n_outputs == 1) {
        double *values = values_of(forest, out, node), weight = node.weight, value_sum = node.value_sum;
        if (forest.rules.n_classes)
            values[forest.rules.n_classes - 1] = value_sum / weight,
                                            values[0] = (weight - value_sum) / weight;
        else if (node.is_pure) values[0] = forest.rules.target[forest.rows[node.start]];
        else values[0] = tree.value_centre + value_sum / weight * tree.value_unit;
    }
}

// A warp takes those of its 32 nodes that have values of their own in turn, with all its lanes.
template <class Visit> DEVICE void warp_visit_leaves(const Forest &forest, i64 n_nodes, Visit visit) {
    i64 own = grid_thread();
    bool is_mixed_leaf =
        own < n_nodes && forest.nodes[own].number != NONE && has_own_values(forest.nodes[own]);
    for (u32 leaves = __ballot_sync(ALL_LANES, is_mixed_leaf); leaves; leaves &= leaves - 1)
        visit(forest.nodes[own - lane() + __ffs(leaves) - 1]);
}

// For more than two classes.
KERNEL(256) write_class_shares(Forest forest, Output out, i64 n_nodes) {
    warp_visit_leaves(forest, n_nodes, [&](const Node &leaf) {
        double *values = values_of(forest, out, leaf);
        for (int at = lane(); at < leaf.count; at += WARP) {
            Load load = forest.loads[leaf.start + at];
            atomicAdd(values + load.value, double(load.weight));
        }
        __syncwarp();
        for (int label = lane(); label < forest.rules.n_classes; label += WARP)
            values[label] /= double(leaf.weight);
    });
}

// For several outputs.
KERNEL(256) write_output_means(Forest forest, Output out, i64 n_nodes) {
    warp_visit_leaves(forest, n_nodes, [&](const Node &leaf) {
        const Tree &tree = forest.trees[leaf.tree];
        i64 n_outputs = forest.rules.n_outputs;
        double *values = values_of(forest, out, leaf);
        auto target = [&](int at, int output) {
            return forest.rules.target[forest.rows[leaf.start + at] * n_outputs + output];
        };
        if (leaf.is_pure) {
            for (int output = lane(); output < n_outputs; output += WARP) values[output] = target(0, output);
            return;
        }
        for (int output = 0; output < n_outputs; output++) {
            double centre = tree.output_centres[output], unit = tree.output_units[output];
            i64 sum = 0;
            for (int at = lane(); at < leaf.count; at += WARP)
                sum += i64(floor((target(at, output) - centre) / unit *
                                     double(forest.loads[leaf.start + at].weight) +
                                 0.5));
            sum = warp_reduce(sum, Add());
            if (lane() == 0) values[output] = centre + double(sum) / double(leaf.weight) * unit;
        }
    });
}
