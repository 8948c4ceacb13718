// Finding each new node's best split in each group of features. cpu/boosting/split.py gives the tie order.
//
// merit : a feature's best split as one number, higher for the split that wins, and 0 for none.

constexpr int SEARCHERS = 256, BINS_PER_THREAD = MAX_BINS * GROUP / SEARCHERS;
constexpr int RANK_BITS = 23, GAIN_BITS = 31, STRETCH_BITS = 9;
constexpr int NO_CODE = 512;  // above every [missing_right 1 | threshold 8]

struct Cell {
    i64 lanes[LANES];

    DEVICE void operator+=(const Cell &other) {
        UNROLLED(k, LANES) lanes[k] += other.lanes[k];
    }
    DEVICE void operator-=(const Cell &other) {
        UNROLLED(k, LANES) lanes[k] -= other.lanes[k];
    }
    DEVICE Sums sums() const {
        if (WIDE) return {lanes[0], lanes[1], lanes[LANES - 1]};
        return {lanes[0], i64(u64(lanes[1]) >> COUNT_BITS), lanes[1] & ((1 << COUNT_BITS) - 1)};
    }
};

// What a feature's merit has besides its gain.
struct Standing {
    u32 rank, stretch;
};

DEVICE Standing standing_of(const Grower &grower, i64 key, int feature) {
    int column = grower.bins.column[feature];
    return {column_rank(key, number_in_tree(grower, column), n_tree_columns(grower)),
            u32(feature - grower.bins.column_start[column])};
}

// A sampled column competes by gain and then by rank; any other comes after those, by rank and then by gain.
DEVICE u64 merit_of(const Grower &grower, Standing standing, float gain) {
    u64 early = (1 << RANK_BITS) - 1 - standing.rank, gain_bits = __float_as_uint(gain);
    bool is_sampled = standing.rank < grower.rules.max_features;
    u64 both = is_sampled ? (1ull << GAIN_BITS | gain_bits) << RANK_BITS | early
                          : early << GAIN_BITS | gain_bits;
    return both << STRETCH_BITS | ((1 << STRETCH_BITS) - 1 - standing.stretch);
}

// A thread's bins of one feature. A node that is no build gets its histogram here, by subtraction.
DEVICE void read_cells(const Grower &grower, int slot, int parent_slot, int feature,
                       Cell (&cells)[BINS_PER_THREAD]) {
    int first = threadIdx.x / GROUP * BINS_PER_THREAD * LANES * PANEL;
    bool is_build = parent_slot == NONE;
    i64 *own = histogram_of(grower, slot, feature) + first;
    const i64 *whole = is_build ? own : histogram_of(grower, parent_slot, feature) + first;
    UNROLLED(bin, BINS_PER_THREAD)
        UNROLLED(k, LANES) cells[bin].lanes[k] = whole[(bin * LANES + k) * PANEL];
    if (is_build) return;
    const i64 *sibling = histogram_of(grower, slot ^ 1, feature) + first;
    UNROLLED(bin, BINS_PER_THREAD)
        UNROLLED(k, LANES) cells[bin].lanes[k] -= sibling[(bin * LANES + k) * PANEL];
    UNROLLED(bin, BINS_PER_THREAD)
        UNROLLED(k, LANES) own[(bin * LANES + k) * PANEL] = cells[bin].lanes[k];
}

// Turns each cell into the sum of the bins up to it.
DEVICE void block_accumulate(Cell (&cells)[BINS_PER_THREAD], Cell &missing, Cell &whole) {
    __shared__ Cell by_warp[SEARCHERS / WARP][GROUP], missing_cells[GROUP];
    int member = threadIdx.x % GROUP;
    UNROLLED(bin, BINS_PER_THREAD - 1) cells[bin + 1] += cells[bin];
    Cell before = cells[BINS_PER_THREAD - 1];
    UNROLLED(k, LANES) before.lanes[k] = warp_running_total<GROUP>(before.lanes[k]);
    if (lane() >= WARP - GROUP) by_warp[warp()][member] = before;
    if (threadIdx.x < GROUP) missing_cells[member] = cells[MISSING_BIN];
    __syncthreads();
    before -= cells[BINS_PER_THREAD - 1];
    missing = missing_cells[member], whole = {};
    UNROLLED(other, SEARCHERS / WARP) {
        if (other == warp()) before += whole;
        whole += by_warp[other][member];
    }
    UNROLLED(bin, BINS_PER_THREAD) cells[bin] += before;
}

// The thresholds that are tried are `first` and those a multiple of `step` after it, before `stop`.
struct Thresholds {
    int first = 0, stop = MAX_BINS, step = 1;

    DEVICE bool holds(int threshold) const {
        return first <= threshold && threshold < stop && (step == 1 || (threshold - first) % step == 0);
    }
};

// For each side of the missing values: `max_thresholds` evenly spaced ones, from a random start, among those
// that leave enough rows. As on the CPU, a feature's bins count as a multiple of 16.
DEVICE void block_draw_thresholds(const Grower &grower, i64 key, int feature,
                                  const Cell (&cells)[BINS_PER_THREAD], Cell missing, Cell whole,
                                  Thresholds (&drawn)[2]) {
    __shared__ u64 by_warp[SEARCHERS / WARP][GROUP];
    int fewest = grower.rules.min_leaf_rows, most = whole.sums().count - fewest;
    // 16 bits each, for either side: the thresholds with too few rows, and with not too many.
    u64 counted = 0;
    UNROLLED(side, 2)
        UNROLLED(bin, BINS_PER_THREAD) {
            int n_left = cells[bin].sums().count - side * missing.sums().count;
            counted += u64((n_left < fewest) | (n_left <= most) << 16) << 32 * side;
        }
    counted = warp_running_total<GROUP>(counted);
    if (lane() >= WARP - GROUP) by_warp[warp()][threadIdx.x % GROUP] = counted;
    __syncthreads();
    counted = 0;
    UNROLLED(other, SEARCHERS / WARP) counted += by_warp[other][threadIdx.x % GROUP];
    int n_cells = feature < grower.bins.n_features ? (grower.bins.n_bins[feature] + 15) / 16 * 16 : 0;
    int limit = grower.rules.max_thresholds;
    UNROLLED(side, 2) {
        int first = u16(counted >> 32 * side), stop = minimum<int>(u16(counted >> (32 * side + 16)), n_cells);
        drawn[side].stop = stop;
        drawn[side].step = maximum((stop - first + limit - 1) / limit, 1);
        drawn[side].first = first + below(mix(~key, feature), drawn[side].step);
    }
}

// The best of one thread's thresholds.
DEVICE Split best_split(const Grower &grower, const Scales &scales, int number, int feature,
                        const Cell (&cells)[BINS_PER_THREAD], Cell missing, Sums all,
                        const Thresholds (&tried)[2]) {
    double gradient = all.gradient * scales.gradient_unit, hessian = all.hessian * scales.hessian_unit;
    float toll = gradient * gradient * scales.l2 / ((hessian + scales.l2) * (hessian + 2 * scales.l2));
    float l2 = scales.l2, min_hessian = scales.min_hessian;
    int fewest = grower.rules.min_leaf_rows, most = all.count - fewest;
    Split best = {};
    best.saw_missing = missing.sums().count > 0;
    for (int missing_right = 0; missing_right <= best.saw_missing; missing_right++) {
        Thresholds thresholds = missing_right ? tried[1] : tried[0];
        UNROLLED(bin, BINS_PER_THREAD) {
            int threshold = threadIdx.x / GROUP * BINS_PER_THREAD + bin;
            if (!thresholds.holds(threshold)) continue;
            Cell cell = cells[bin];
            if (missing_right) cell -= missing;
            Sums left = cell.sums();
            double left_gradient = left.gradient * scales.gradient_unit,
                   left_hessian = left.hessian * scales.hessian_unit;
            float left_weight = left_hessian, right_weight = hessian - left_hessian;
            bool has_rows = int(left.count) >= fewest && int(left.count) <= most;
            if (!has_rows || left_weight < min_hessian || right_weight < min_hessian) continue;
            float gain = squares_gain<float>(left_gradient, left_weight + l2, gradient - left_gradient,
                                             right_weight + l2) -
                         toll;
            if (CONSTRAINED && grower.constraints.bounds_search)
                gain = BoundedSteps(grower, scales, number, feature)
                           .gain(gradient, hessian, left_gradient, left_hessian);
            if (gain > best.gain) {
                best.gain = gain, best.left = left, best.missing_right = missing_right;
                best.threshold = threshold;
            }
        }
    }
    return best;
}

// Stores the split of the highest merit, and of the lowest code among those.
DEVICE void block_report(const Grower &grower, i64 task, u64 merit, const Split &split) {
    __shared__ u64 merits[SEARCHERS / WARP];
    __shared__ int codes[SEARCHERS / WARP];
    int code = split.missing_right << 8 | split.threshold;
    u64 top = warp_reduce(merit, Larger());
    int first_code = warp_reduce(merit == top ? code : NO_CODE, Smaller());
    if (lane() == 0) merits[warp()] = top, codes[warp()] = first_code;
    __syncthreads();
    UNROLLED(other, SEARCHERS / WARP)
        if (merits[other] > top || (merits[other] == top && codes[other] < first_code))
            top = merits[other], first_code = codes[other];
    if (threadIdx.x == 0) grower.found_merit[task] = top;
    if (top && merit == top && code == first_code) grower.found[task] = split;
}

template <bool IS_ROOT> DEVICE void search_new_nodes(const Grower &grower) {
    __shared__ Standing standings[GROUP];
    int first_new = grower.progress->first_new, groups = n_groups(grower);
    int n_tasks = (grower.progress->n_nodes - first_new) * groups;
    Scales scales = grower.progress->scales;
    if (!is_due<IS_ROOT>(*grower.progress)) return;
    for (int task = blockIdx.x; task < n_tasks; task += gridDim.x) {
        int number = first_new + task / groups;
        Node &node = grower.nodes[number];
        int feature = task % groups * GROUP + threadIdx.x % GROUP, depth = node.depth;
        bool is_usable = feature < grower.bins.n_features && may_use(grower, number, feature);
        i64 key = node.key;
        Cell cells[BINS_PER_THREAD], missing, whole;
        read_cells(grower, node.slot, node.parent_slot, feature, cells);
        if (threadIdx.x < GROUP && is_usable) standings[threadIdx.x] = standing_of(grower, key, feature);
        block_accumulate(cells, missing, whole);
        if (IS_ROOT && task == 0 && threadIdx.x == 0) node.sums = whole.sums();
        Thresholds tried[2];
        if (grower.rules.max_thresholds)
            block_draw_thresholds(grower, key, feature, cells, missing, whole, tried);
        Split best = {};
        if (is_usable && can_split(grower.rules, depth, whole.sums().count))
            best = best_split(grower, scales, number, feature, cells, missing, whole.sums(), tried);
        best.feature = feature;
        u64 merit = best.gain > 0 ? merit_of(grower, standings[threadIdx.x % GROUP], best.gain) : 0;
        block_report(grower, task, merit, best);
    }
}

KERNEL(SEARCHERS) search_root(Grower grower) { search_new_nodes<true>(grower); }
KERNEL(SEARCHERS) search_children(Grower grower) { search_new_nodes<false>(grower); }
