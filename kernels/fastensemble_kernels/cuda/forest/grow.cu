// Growing deep trees: drawing their rows, and splitting the nodes of a level.

// The grid's rows are the trees.
KERNEL(256) draw_bootstraps(Forest forest) {
    Tree tree = forest.trees[blockIdx.y];
    for (i64 draw = grid_thread(); draw < tree.n_draws; draw += grid_threads())
        atomicAdd(tree.draws + below(mix(tree.bag_key, draw), forest.bins.n_rows), 1);
}

// Fills the roots, whose counts start at 0.
KERNEL(512) take_drawn_rows(Forest forest) {
    __shared__ int first;
    Tree tree = forest.trees[blockIdx.y];
    Node &root = forest.nodes[blockIdx.y];
    i64 row = grid_thread(), draws = row >= forest.bins.n_rows ? 0 : tree.draws ? tree.draws[row] : 1;
    Tally<int> tally = block_tally(int(draws > 0));
    if (threadIdx.x == 0) first = atomicAdd(&root.count, tally.total);
    __syncthreads();
    if (draws == 0) return;
    i64 place = root.start + first + tally.before, weight = tree.loads[2 * row],
        value = tree.loads[2 * row + 1];
    forest.rows[place] = row;
    forest.loads[place] = {weight * draws, forest.rules.n_classes > 2 ? value : value * draws};
}

DEVICE Load block_sum_loads(const Open &node) {
    Load sum = {};
#pragma unroll 4
    for (int at = threadIdx.x; at < node.count; at += blockDim.x) {
        Load load = node.loads[at];
        sum.weight += load.weight, sum.value += load.value;
    }
    return {block_reduce(sum.weight, Add()), block_reduce(sum.value, Add())};
}

template <class ValueAt> DEVICE bool block_all_equal(int count, ValueAt value_at) {
    auto first_value = value_at(0);
    for (int first = 0; first < count; first += blockDim.x)
        if (__syncthreads_or(value_at(minimum<int>(first + threadIdx.x, count - 1)) != first_value))
            return false;
    return true;
}

template <Cells CELLS> DEVICE bool block_is_pure(const Rules &rules, const Open &node) {
    if (CELLS == CLASSES) return block_all_equal(node.count, [&](int at) { return node.loads[at].value; });
    if (rules.n_classes) return node.whole.value == 0 || node.whole.value == node.whole.weight;
    i64 n_outputs = CELLS == OUTPUTS ? rules.n_outputs : 1;
    for (int output = 0; output < n_outputs; output++)
        if (!block_all_equal(node.count,
                             [&](int at) { return rules.target[node.rows[at] * n_outputs + output]; }))
            return false;
    return true;
}

struct Partition {
    int n_left, n_right;
    int next_bin;  // the lowest one above the threshold
    int saw_missing;
};

// Left rows fill the destination from its start, and right rows from its end.
DEVICE Partition block_partition(const Forest &forest, const Open &node, const Column &column, int threshold,
                                 int missing_right, i64 start) {
    __shared__ int taken[2];
    __syncthreads();
    if (threadIdx.x < 2) taken[threadIdx.x] = 0;
    __syncthreads();
    int next_bin = MAX_BINS - 1, saw_missing = false;
    warp_visit_rows(node, column, [&](bool is_row, int row, Load load, int bin) {
        bool is_right = goes_right(bin, threshold, missing_right);
        u32 lefts = __ballot_sync(ALL_LANES, is_row && !is_right),
            rights = __ballot_sync(ALL_LANES, is_row && is_right);
        int first = lane() < 2 ? atomicAdd(taken + lane(), __popc(lane() ? rights : lefts)) : 0;
        int rank = __shfl_sync(ALL_LANES, first, is_right) +
                   __popc((is_right ? rights : lefts) & ((1u << lane()) - 1));
        if (!is_row) return;
        i64 place = start + (is_right ? node.count - 1 - rank : rank);
        forest.rows[place] = row, forest.loads[place] = load;
        next_bin = bin > threshold ? minimum(bin, next_bin) : next_bin, saw_missing |= bin == MISSING_BIN;
    });
    saw_missing = __syncthreads_or(saw_missing) != 0;
    return {taken[0], taken[1], block_reduce(next_bin, Smaller()), saw_missing};
}

DEVICE void add_child(const Forest &forest, const Queues &next, int number, int tree, i64 key, i64 start,
                      int count) {
    Node &child = forest.nodes[number];
    child.tree = tree, child.key = key, child.start = start, child.count = count;
    int queue = 0;
    UNROLLED(k, N_QUEUES - 1) queue += count > next.most_rows[k];
    next.members[queue * next.capacity + atomicAdd(next.counts + queue, 1)] = number;
}

template <Cells CELLS>
DEVICE void block_split_node(const Forest &forest, Node &stored, int depth, i64 *cells, const Queues &next) {
    const Rules &rules = forest.rules;
    i64 start = stored.start;
    int tree = stored.tree;
    Open node = {stored.key, stored.count, forest.rows + start, forest.loads + start};
    node.whole = block_sum_loads(node);
    if (CELLS == OUTPUTS) node.outputs = forest.trees[tree].outputs;
    double share = rules.min_leaf_weight_share;
    node.min_leaf_weight =
        share ? maximum(ceil(share * (depth ? forest.nodes[tree].weight : node.whole.weight)), 1.) : 1;
    bool is_pure = block_is_pure<CELLS>(rules, node);
    if (threadIdx.x == 0) {
        stored.weight = node.whole.weight, stored.value_sum = node.whole.value, stored.is_pure = is_pure;
        stored.label = !is_pure || !rules.n_classes ? MIXED
                       : CELLS == CLASSES           ? node.loads[0].value
                                                    : node.whole.value > 0;
        stored.left = 0, stored.number = NONE;
    }
    Best best;
    if (!is_pure && depth < rules.max_depth && node.count >= rules.min_split_rows)
        best = block_find_split<CELLS>(forest, forest.trees[tree], node, cells);
    start += start < forest.half ? forest.half : -forest.half;
    if (best.gain == no_gain()) {
        // With the leaves' loads in both halves, an ancestor that is pruned finds all its own in its half.
        if (CELLS != SUMS && rules.max_leaves < forest.bins.n_rows)
            for (int at = threadIdx.x; at < node.count; at += blockDim.x) {
                forest.loads[start + at] = node.loads[at];
                if (CELLS == OUTPUTS) forest.rows[start + at] = node.rows[at];
            }
        return;
    }

    int feature = int(best.code), threshold = best.code >> 32 & 255, missing_right = best.code >> 40 & 1;
    Partition sides =
        block_partition(forest, node, Column(forest.bins, node, feature), threshold, missing_right, start);
    if (warp() > 0) return;
    int side = lane(), left = __shfl_sync(ALL_LANES, side == 0 ? atomicAdd(next.counts + N_QUEUES, 2) : 0, 0);
    if (side < 2)
        add_child(forest, next, left + side, tree, mix(node.key, side), start + side * sides.n_left,
                  side ? sides.n_right : sides.n_left);
    if (side == 0) {
        stored.left = left, stored.gain = best.gain, stored.feature = feature;
        stored.threshold =
            threshold == MISSING_BIN || rules.bin_position ? threshold : (threshold + sides.next_bin) / 2;
        stored.missing_right = missing_right, stored.saw_missing = sides.saw_missing;
    }
}

KERNEL(1024) split_by_sums(Forest forest, const int *queue, i64 size, i64 depth, Queues next, i64 *) {
    for (int index = blockIdx.x; index < size; index += gridDim.x)
        block_split_node<SUMS>(forest, forest.nodes[queue[index]], depth, (i64 *)shared_words, next);
}

// With too many runs for shared memory, each block has its histogram in `spare`.
DEVICE i64 *own_cells(i64 *spare, i64 n_values) {
    return spare ? spare + blockIdx.x * (VALUES + n_values) * RUN_CELLS : (i64 *)shared_words;
}

KERNEL(1024) split_by_classes(Forest forest, const int *queue, i64 size, i64 depth, Queues next, i64 *spare) {
    i64 *cells = own_cells(spare, forest.rules.n_classes);
    for (int index = blockIdx.x; index < size; index += gridDim.x)
        block_split_node<CLASSES>(forest, forest.nodes[queue[index]], depth, cells, next);
}

KERNEL(1024) split_by_outputs(Forest forest, const int *queue, i64 size, i64 depth, Queues next, i64 *spare) {
    i64 *cells = own_cells(spare, forest.rules.n_outputs);
    for (int index = blockIdx.x; index < size; index += gridDim.x)
        block_split_node<OUTPUTS>(forest, forest.nodes[queue[index]], depth, cells, next);
}
