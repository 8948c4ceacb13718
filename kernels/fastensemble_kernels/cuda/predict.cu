// Sending binned rows down fitted trees. The nodes are packed as in cpu/packing.py.

struct PackedTrees {
    i64 n_trees, width, n_outputs;
    i64 *start;
    int *output;
    i64 *nodes;
    double *values;
};

struct Batch {
    i64 n_rows, stride;
    u8 *bins;  // (used features, stride)
};

DEVICE int leaf_of(const i64 *nodes, const Batch &batch, i64 row) {
    int node = 0;
    for (i64 word = nodes[0]; word >= 0; word = nodes[node]) {
        int bin = batch.bins[(u32(word) >> 9) * batch.stride + row];
        node = int(word >> 32) + (((bin - int(word >> 8 & 1)) & 255) > int(word & 255));
    }
    return node;
}

// Adds to `totals` (rows, outputs). Each row gets the trees' values in their order, as on the CPU.
KERNEL(256) run_trees(PackedTrees trees, Batch batch, i64 first_tree, i64 stop_tree, double *totals) {
    i64 row = grid_thread();
    if (row >= batch.n_rows) return;
    totals += row * trees.n_outputs;
    double only_total = totals[0];  // a single output stays in a register
    for (i64 tree = first_tree; tree < stop_tree; tree++) {
        const i64 *nodes = trees.nodes + trees.start[tree];
        const double *values = trees.values + trees.width * ~(nodes[leaf_of(nodes, batch, row)] >> 32);
        if (trees.n_outputs == 1) only_total += values[0];
        else
            for (int at = 0; at < trees.width; at++) totals[trees.output[tree] + at] += values[at];
    }
    if (trees.n_outputs == 1) totals[0] = only_total;
}

// Fills `leaves` (rows, trees).
KERNEL(256) find_leaves(PackedTrees trees, Batch batch, int *leaves) {
    i64 row = grid_thread();
    if (row >= batch.n_rows) return;
    for (i64 tree = 0; tree < trees.n_trees; tree++)
        leaves[row * trees.n_trees + tree] = leaf_of(trees.nodes + trees.start[tree], batch, row);
}
