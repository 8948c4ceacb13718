// Moving rows from their nodes to the children. Rows keep their places, and each knows its node.

constexpr int MOVERS = MAX_NEW_NODES, FOURS = 2;  // of rows, that a thread moves at once
constexpr int BATCH_ROWS = MOVERS * FOURS * 4;

// Four consecutive rows on their way.
struct Travellers {
    Four<NodeId> node;
    Four<int> word;
    int list[4];  // that the row joins, or NONE
    int rank[4];  // among the batch's rows that join it
    bool any_moves;

    DEVICE void follow_routes(const Grower &grower, int row) {
        Route route[4];
        u32 bin[4];
        UNROLLED(k, 4) route[k] = load_whole(grower.routes + node[k]);
        // Rows that stay read feature 0: without a branch, all the loads are in flight together.
        UNROLLED(k, 4) bin[k] = bin_of(grower.bins, route[k].feature, row, k);
        any_moves = (route[0].limit & route[1].limit & route[2].limit & route[3].limit) != MAX_BINS;
        if (!WIDE && any_moves) word = four(grower.words, row);
        UNROLLED(k, 4) {
            bool is_right = bin[k] - route[k].missing_right > route[k].limit;
            node[k] = route[k].left + is_right;
            list[k] = is_right ? route[k].right_list : route[k].left_list;
        }
    }
};

DEVICE void clear_builds(const Grower &grower, int n_builds) {
    int n_parts = maximum(int(gridDim.x) / n_builds, 1);
    for (int task = blockIdx.x; task < n_builds * n_parts; task += gridDim.x)
        clear_histogram(grower, grower.builds[task / n_parts].slot, task % n_parts * MOVERS + threadIdx.x,
                        n_parts * MOVERS);
}

// Also lists the rows of each build, and clears its histogram.
KERNEL(MOVERS, 2) partition_rows(Grower grower) {
    __shared__ int counts[MAX_NEW_NODES], places[MAX_NEW_NODES];  // of one batch's rows, by new node
    if (!is_due<false>(*grower.progress)) return;
    int stop = grower.bins.stride, step = gridDim.x * BATCH_ROWS;
    int first = blockIdx.x * BATCH_ROWS + 4 * threadIdx.x;
    auto row = [&](int part) { return first + part * 4 * MOVERS; };
    Travellers rows[FOURS];
    UNROLLED(part, FOURS) rows[part].node = four(grower.node_of, row(part));
    clear_builds(grower, grower.progress->n_builds);
    counts[threadIdx.x] = 0;
    __syncthreads();

    for (; first < stop; first += step) {
        UNROLLED(part, FOURS) rows[part].follow_routes(grower, row(part));
        UNROLLED(part, FOURS) {
            Travellers &own = rows[part];
            UNROLLED(k, 4) own.rank[k] = own.list[k] == NONE ? 0 : atomicAdd(counts + own.list[k], 1);
            if (own.any_moves) four(grower.node_of, row(part)) = own.node;
        }
        // The next batch's nodes arrive while this one is listed.
        int ahead = first + step < stop ? step : 0;
        UNROLLED(part, FOURS) rows[part].node = four(grower.node_of, row(part) + ahead);
        __syncthreads();
        if (int count = counts[threadIdx.x])
            places[threadIdx.x] = atomicAdd(grower.cursors + threadIdx.x, count), counts[threadIdx.x] = 0;
        __syncthreads();
        UNROLLED(part, FOURS)
            UNROLLED(k, 4)
                if (int list = rows[part].list[k]; list != NONE)
                    grower.listed[places[list] + rows[part].rank[k]] = {row(part) + k, rows[part].word[k]};
    }
}
