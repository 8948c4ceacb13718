// The end of a tree: each leaf's weight, the line search of the robust losses, and the update of the scores.

constexpr int DIGITS = 256;

DEVICE int n_places(const Grower &grower) { return 2 * grower.progress->n_ordered + 1; }

// Walks four rows from where growth left them to their leaves. Parked rows start at the root.
DEVICE void find_leaves(const Grower &grower, i64 row, Four<NodeId> node, int (&place)[4], Fork (&fork)[4]) {
    UNROLLED(k, 4) place[k] = grower.place_of[node[k]];
    UNROLLED(k, 4) fork[k] = load_whole(grower.forks + place[k]);
    while (fork[0].left | fork[1].left | fork[2].left | fork[3].left) {
        int bin[4];
        UNROLLED(k, 4) bin[k] = bin_of(grower.bins, fork[k].feature, row, k);
        UNROLLED(k, 4)
            if (fork[k].left)
                place[k] = fork[k].left + goes_right(bin[k], fork[k].threshold, fork[k].missing_right);
        UNROLLED(k, 4) fork[k] = load_whole(grower.forks + place[k]);
    }
}

// Many rows add to few sums. A block keeps those that it meets first in shared memory.
struct SumCache {
    static constexpr int BITS = 11;
    u64 address[1 << BITS];
    i64 sum[1 << BITS];

    DEVICE void add(i64 *target, i64 value) {
        u32 at = u32(u64(target) / 8) * 0x9E3779B1u >> (32 - BITS);
        u64 owner = atomicCAS(address + at, 0ull, u64(target));
        if (owner == 0 || owner == u64(target)) add_shared(sum + at, value);
        else add_global(target, value);
    }
};

// Calls `visit(cache, place, row, weight)` for each row that the new tree was grown on.
template <class Visit> DEVICE void block_visit_drawn_rows(const Grower &grower, Visit visit) {
    __shared__ SumCache cache;
    if (!grower.progress->has_new_tree) return;
    for (int at = threadIdx.x; at < 1 << SumCache::BITS; at += blockDim.x)
        cache.address[at] = cache.sum[at] = 0;
    __syncthreads();
    for (i64 row = 4 * grid_thread(); row < grower.bins.n_rows; row += 4 * grid_threads()) {
        Four<NodeId> node = four(grower.node_of, row);
        int place[4];
        Fork fork[4];
        find_leaves(grower, row, node, place, fork);
        UNROLLED(k, 4)
            if (node[k] != grower.parked) {
                double weight =
                    grower.rules.weight_scale * (grower.rows.weight ? grower.rows.weight[row + k] : 1);
                visit(cache, place[k], row + k, maximum(i64(weight), 1ll));
            }
    }
    __syncthreads();
    for (int at = threadIdx.x; at < 1 << SumCache::BITS; at += blockDim.x)
        if (cache.sum[at]) add_global((i64 *)cache.address[at], cache.sum[at]);
}

DEVICE float residual(const Grower &grower, i64 row) {
    return grower.rows.target[row] - grower.rows.scores[row];
}

KERNEL(512) weigh_leaves(Grower grower) {
    block_visit_drawn_rows(grower, [&](SumCache &cache, int place, i64, i64 weight) {
        cache.add(&grower.measures[place].weight, weight);
    });
}

// A leaf's quantile is found a byte at a time: weigh the next digit of the residuals that match so far...
KERNEL(512) weigh_digits(Grower grower, i64 shift) {
    block_visit_drawn_rows(grower, [&](SumCache &cache, int place, i64 row, i64 weight) {
        u32 word = sortable(residual(grower, row)) >> shift;
        if (word / DIGITS == grower.measures[place].quantile)
            cache.add(grower.digit_weights + i64(place) * DIGITS + word % DIGITS, weight);
    });
}

// ...and take the lowest digit with enough weight up to it. A block takes a leaf, and a thread a digit.
KERNEL(DIGITS) choose_digits(Grower grower) {
    if (!grower.progress->has_new_tree) return;
    for (int place = blockIdx.x; place < n_places(grower); place += gridDim.x) {
        if (grower.forks[place].left) continue;
        Measure measure = grower.measures[place];
        i64 &stored = grower.digit_weights[i64(place) * DIGITS + threadIdx.x], weight = stored;
        stored = 0;
        double needed = measure.weight * (grower.rows.loss == HUBER ? 0.5 : grower.progress->parameter);
        measure.weight_below += block_tally(weight).before;
        int digit = __syncthreads_count(threadIdx.x < DIGITS - 1 && measure.weight_below + weight < needed);
        measure.quantile = measure.quantile * DIGITS + digit;
        if (threadIdx.x == digit) grower.measures[place] = measure;
    }
}

// For Friedman's one step from the median.
KERNEL(512) sum_pulls(Grower grower) {
    double delta = grower.progress->parameter;
    block_visit_drawn_rows(grower, [&](SumCache &cache, int place, i64 row, i64 weight) {
        double distance = residual(grower, row) - unsortable(grower.measures[place].quantile);
        cache.add(&grower.measures[place].pull, minimum(maximum(distance / delta, -1.), 1.) * weight);
    });
}

// Puts what was measured in the tree: the values of the leaves, covers, and the side of missing values.
KERNEL(512) settle_tree(Grower grower) {
    const Progress &progress = *grower.progress;
    if (!progress.has_new_tree) return;
    GrownNode *tree = grower.trees + (progress.n_trees - 1) * 2 * grower.rules.max_leaves;
    for (int place = threadIdx.x; place < n_places(grower); place += blockDim.x) {
        if (grower.forks[place].left) continue;
        Measure leaf = grower.measures[place];
        for (int above = leaf.parent; above != NONE; above = grower.measures[above].parent)
            add_global(&grower.measures[above].weight, leaf.weight);
        if (leaf.weight && (grower.rows.loss == QUANTILE || grower.rows.loss == HUBER)) {
            double step = unsortable(leaf.quantile);
            if (grower.rows.loss == HUBER) step += progress.parameter * leaf.pull / leaf.weight;
            tree[place].value = grower.forks[place].value = grower.rules.learning_rate * step;
        }
    }
    __syncthreads();
    for (int place = threadIdx.x; place < n_places(grower); place += blockDim.x) {
        tree[place].cover = grower.measures[place].weight / grower.rules.weight_scale;
        int left = grower.forks[place].left;
        if (left && !grower.nodes[grower.order[left / 2].node].split.saw_missing)
            tree[place].missing_right = grower.forks[place].missing_right =
                grower.measures[left + 1].weight > grower.measures[left].weight;
    }
}

// Adds the new tree to the scores of four rows, and returns them.
DEVICE Four<float> add_leaves(const Grower &grower, float *scores, i64 row) {
    Four<float> score = four(scores, row);
    int place[4];
    Fork fork[4];
    find_leaves(grower, row, four(grower.node_of, row), place, fork);
    UNROLLED(k, 4) score[k] += fork[k].value;
    return four(scores, row) = score;
}

KERNEL(512) update_scores(Grower grower) {
    if (!grower.progress->has_new_tree) return;
    int output = (grower.progress->n_trees - 1) % int(grower.rows.n_outputs);
    for (i64 row = 4 * grid_thread(); row < grower.bins.n_rows; row += 4 * grid_threads())
        add_leaves(grower, grower.rows.scores + output * grower.bins.stride, row);
}

// `update_scores`, `evaluate_pointwise` and `make_words` in one pass. The next tree's scales depend on all
// the rows, but they are powers of two and seldom change, so this one's serve as a guess.
KERNEL(512, 2) renew_rows(Grower grower) {
    Progress &progress = *grower.progress;
    if (!progress.has_new_tree) return;
    bool has_next = progress.n_trees < progress.n_wanted;
    PointwiseEvaluator evaluator = {progress.parameter};
    WordMaker maker(grower, has_next ? progress.n_trees : 0, progress.scales);
    if (has_next && grid_thread() == 0) progress.guessed = progress.scales;
    for (i64 row = 4 * grid_thread(); row < grower.bins.n_rows; row += 4 * grid_threads()) {
        Four<u8> role = four(grower.rows.role, row);
        Four<float> score = add_leaves(grower, grower.rows.scores, row);
        maker.write(grower, row, role, evaluator.derivatives(grower.rows, row, role, score));
    }
    evaluator.block_report(grower);
}
