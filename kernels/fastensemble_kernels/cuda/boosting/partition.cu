// Moving rows from their nodes to the children. Rows keep their places, and each knows its node.

constexpr int ROWS_PER_THREAD = 8;

// Also lists the rows of each build, and clears its histogram. A block takes 4,096 rows.
KERNEL(MAX_NEW_NODES, 2) partition_rows(Grower grower) {
    __shared__ int taken[MAX_NEW_NODES];  // by build: this block's rows, and later where they go
    if (!is_due<false>(*grower.progress)) return;
    int n_builds = grower.progress->n_builds;
    taken[threadIdx.x] = 0;
    __syncthreads();

    int first = blockIdx.x * MAX_NEW_NODES * ROWS_PER_THREAD + 4 * threadIdx.x;
    auto row = [&](int k) { return first + k / 4 * 4 * MAX_NEW_NODES + k % 4; };
    Four<NodeId> node[2];
    Four<int> word[2] = {};
    UNROLLED(half, 2) node[half] = four(grower.node_of, row(4 * half));

    // Rows that stay read feature 0: without a branch, all the loads are in flight together.
    Route route[ROWS_PER_THREAD];
    int bin[ROWS_PER_THREAD], build[ROWS_PER_THREAD], rank[ROWS_PER_THREAD];
    UNROLLED(k, ROWS_PER_THREAD) route[k] = grower.routes[node[k / 4][k % 4]];
    UNROLLED(k, ROWS_PER_THREAD) bin[k] = grower.bins.by_column[route[k].feature * grower.bins.stride + row(k)];
    bool any_moves[2] = {};
    UNROLLED(k, ROWS_PER_THREAD) any_moves[k / 4] |= route[k].left != 0;
    UNROLLED(half, 2)
        if (!WIDE && any_moves[half]) word[half] = four(grower.words, row(4 * half));
    UNROLLED(k, ROWS_PER_THREAD) {
        bool is_right = goes_right(bin[k], route[k].threshold, route[k].missing_right);
        node[k / 4][k % 4] = route[k].left ? route[k].left + is_right : node[k / 4][k % 4];
        build[k] = !route[k].left ? NONE : is_right ? route[k].right_build : route[k].left_build;
    }
    UNROLLED(k, ROWS_PER_THREAD) rank[k] = build[k] == NONE ? 0 : atomicAdd(taken + build[k], 1);
    UNROLLED(half, 2)
        if (any_moves[half]) four(grower.node_of, row(4 * half)) = node[half];
    __syncthreads();
    if (int count = taken[threadIdx.x])
        taken[threadIdx.x] =
            grower.builds[threadIdx.x].start + atomicAdd(&grower.builds[threadIdx.x].filled, count);
    __syncthreads();
    UNROLLED(k, ROWS_PER_THREAD)
        if (build[k] != NONE) grower.listed[taken[build[k]] + rank[k]] = {row(k), word[k / 4][k % 4]};

    int n_parts = maximum(int(gridDim.x) / n_builds, 1);
    for (int task = blockIdx.x; task < n_builds * n_parts; task += gridDim.x)
        clear_histogram(grower, grower.builds[task / n_parts].slot, task % n_parts * blockDim.x + threadIdx.x,
                        n_parts * blockDim.x);
}
