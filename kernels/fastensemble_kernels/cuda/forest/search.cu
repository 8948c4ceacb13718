// The search for a node's split: which features it visits, and which candidate wins.
//
// Each thread keeps the best of the candidates that it tried, and threads compare theirs only once, at the
// end. code : [visit | missing_right 1 | threshold 8 | feature 32]. Among equal gains the lowest code wins.

constexpr int FIRST_DRAW =
    2;  // a node's key gives its children's keys with 0 and 1, and its columns from here on
constexpr i64 NO_CODE = 0x7FFFFFFFFFFFFFFFll;

// A histogram has a run of cells for the weights, one for the counts, and one for the values or for each
// class or output. A spare cell after every eight keeps the lanes of a running total in different banks.
enum Run { WEIGHTS, COUNTS, VALUES };
constexpr int BINS_PER_LANE = MAX_BINS / WARP, RUN_CELLS = MAX_BINS + WARP;
DEVICE int cell_of(int run, int bin) { return run * RUN_CELLS + bin + bin / BINS_PER_LANE; }

struct Best {
    double gain = no_gain();
    i64 code = NO_CODE;
    i64 visit = 0;
    int feature = 0;
    int direction = 0;              // of the column being visited
    bool is_column_useful = false;  // the one being visited has a split

    // Missing values lie neither above nor below the others, so setting them apart is always allowed.
    DEVICE int direction_at(int threshold) const { return threshold == MISSING_BIN ? 0 : direction; }

    DEVICE void offer(double new_gain, int missing_right, int threshold) {
        i64 new_code = (visit << 9 | missing_right << 8 | threshold) << 32 | feature;
        is_column_useful |= new_gain > no_gain();
        if (new_gain > gain || (new_gain == gain && new_code < code)) gain = new_gain, code = new_code;
    }
};

DEVICE bool leaves_are_large_enough(const Rules &rules, const Open &node, int n_left) {
    return n_left >= rules.min_leaf_rows && n_left <= node.count - rules.min_leaf_rows;
}

DEVICE bool leaves_are_heavy_enough(const Open &node, Part weight) {
    return weight.left >= node.min_leaf_weight && weight.whole - weight.left >= node.min_leaf_weight;
}

DEVICE double directed_gain(const Rules &rules, Part weight, Part value, int direction) {
    return direction && falls_by(weight, value) * direction > 0 ? no_gain() : sum_gain(rules, weight, value);
}

// For a node that fits a warp: each row's bin is a threshold, and its lane sums the rows on the left of it.
template <Cells CELLS>
DEVICE void warp_scan_pairs(const Rules &rules, const Open &node, const Column &column, int cut, Best &best) {
    int own = minimum(lane(), node.count - 1), bin = column[node.rows[own]];
    int label = CELLS == CLASSES && own == lane() ? node.loads[own].value : NONE;
    int has_missing = __ballot_sync(ALL_LANES, bin == MISSING_BIN) != 0,
        threshold = cut == ANY_CUT ? bin : cut & 255;
    u32 present = CELLS == OUTPUTS ? __ballot_sync(ALL_LANES, own == lane() && bin != MISSING_BIN) : 0;
    int first = cut == ANY_CUT ? 0 : cut >> 8, last = cut == ANY_CUT ? has_missing : first;
    for (int missing_right = first; missing_right <= last; missing_right++) {
        Part weight = {0, node.whole.weight}, value = {0, node.whole.value};
        u32 on_left = 0;
        for (int at = 0; at < node.count; at++) {
            Load load = node.loads[at];
            if (!goes_right(__shfl_sync(ALL_LANES, bin, at), threshold, missing_right))
                weight.left += load.weight, value.left += load.value, on_left |= 1u << at;
        }
        auto part_of = [&](int wanted) {
            Part part = {};
            for (u32 rows = __ballot_sync(ALL_LANES, label == wanted); rows; rows &= rows - 1) {
                int at = __ffs(rows) - 1;
                part.whole += node.loads[at].weight,
                    part.left += on_left >> at & 1 ? node.loads[at].weight : 0;
            }
            return part;
        };
        auto output_part = [&](int output) {
            Part part = {};
            for (int at = 0; at < node.count; at++) {
                i64 own_value = weighted_output(rules, node, node.rows[at], output, node.loads[at].weight);
                part.whole += own_value, part.left += on_left >> at & 1 ? own_value : 0;
            }
            return part;
        };
        int direction = best.direction_at(threshold);
        bool is_valid =
            leaves_are_large_enough(rules, node, __popc(on_left)) && leaves_are_heavy_enough(node, weight);
        // The mirror of threshold 0 would gain something else, because only it has a direction.
        if (CELLS == OUTPUTS) is_valid &= on_left != present || !missing_right;
        double gain = CELLS == CLASSES   ? class_gain(rules, weight, part_of)
                      : !is_valid        ? 0
                      : CELLS == OUTPUTS ? output_gain(rules, weight, direction, output_part)
                                         : directed_gain(rules, weight, value, direction);
        if (is_valid) best.offer(gain, missing_right, threshold);
    }
}

// Fills each cell with the sum of the bins up to it.
template <Cells CELLS>
DEVICE void block_accumulate(const Rules &rules, const Open &node, const Column &column, i64 *cells) {
    int n_runs = VALUES + (CELLS == CLASSES ? rules.n_classes : CELLS == OUTPUTS ? rules.n_outputs : 1);
    bool counts_rows = rules.min_leaf_rows > 1;
    __syncthreads();
    for (int at = threadIdx.x; at < n_runs * RUN_CELLS; at += blockDim.x) cells[at] = 0;
    __syncthreads();
    warp_visit_rows(node, column, [&](bool is_row, int row, Load load, int bin) {
        if (!is_row) return;
        add_shared(cells + cell_of(WEIGHTS, bin), load.weight);
        if (counts_rows) atomicAdd((u32 *)(cells + cell_of(COUNTS, bin)), 1u);
        if (CELLS == CLASSES) add_shared(cells + cell_of(VALUES + load.value, bin), load.weight);
        else if (CELLS == OUTPUTS)
            for (int output = 0; output < rules.n_outputs; output++)
                add_shared(cells + cell_of(VALUES + output, bin),
                           weighted_output(rules, node, row, output, load.weight));
        else if (load.value) add_shared(cells + cell_of(VALUES, bin), load.value);
    });
    __syncthreads();
    for (int run = warp(); run < n_runs; run += blockDim.x / WARP) {
        if (run == COUNTS && !counts_rows) continue;
        i64 *own = cells + cell_of(run, lane() * BINS_PER_LANE), sum = 0;
        UNROLLED(k, BINS_PER_LANE) sum += own[k];
        sum = warp_running_total(sum) - sum;
        UNROLLED(k, BINS_PER_LANE) own[k] = sum += own[k];
    }
    __syncthreads();
}

template <Cells CELLS>
DEVICE void block_scan_histogram(const Rules &rules, const Open &node, const Column &column, int cut,
                                 i64 *cells, Best &best) {
    block_accumulate<CELLS>(rules, node, column, cells);
    auto up_to = [&](int run, int bin) { return cells[cell_of(run, bin)]; };
    int first = cut == ANY_CUT ? 0 : cut,
        stop = cut == ANY_CUT ? MAX_BINS << (up_to(WEIGHTS, MISSING_BIN) > 0) : cut + 1;
    for (int candidate = first + threadIdx.x; candidate < stop; candidate += blockDim.x) {
        int missing_right = candidate >> 8, threshold = candidate & 255;
        if (cut == ANY_CUT && threshold && up_to(WEIGHTS, threshold) == up_to(WEIGHTS, threshold - 1))
            continue;
        auto part_in = [&](int run) {
            return Part{up_to(run, threshold) - (missing_right ? up_to(run, MISSING_BIN) : 0),
                        up_to(run, MAX_BINS - 1)};
        };
        Part weight = part_in(WEIGHTS);
        if (!leaves_are_heavy_enough(node, weight)) continue;
        if (cut == ANY_CUT && up_to(WEIGHTS, threshold) == weight.whole)
            continue;  // the mirror of threshold 0
        if (rules.min_leaf_rows > 1 && !leaves_are_large_enough(rules, node, part_in(COUNTS).left)) continue;
        auto part_of = [&](int label) { return part_in(VALUES + label); };
        int direction = best.direction_at(threshold);
        double gain = CELLS == CLASSES   ? class_gain(rules, weight, part_of)
                      : CELLS == OUTPUTS ? output_gain(rules, weight, direction, part_of)
                                         : directed_gain(rules, weight, part_of(0), direction);
        best.offer(gain, missing_right, threshold);
    }
}

// The CPU shuffles the columns as it goes: draw d takes the one at a random position from d on, and leaves
// the one from position d in its place. This follows a draw's position back through the earlier draws
// instead.
struct Shuffle {
    i64 key;
    int n_columns;
    int recent = 0;  // this lane's position among the latest WARP draws

    DEVICE int position(int draw) const {
        return draw < n_columns ? draw + below(mix(key, FIRST_DRAW + draw), n_columns - draw) : NONE;
    }

    // Draws must be asked for in turn.
    DEVICE int warp_column(int draw) {
        int latest = draw / WARP * WARP;
        if (draw == latest) recent = position(latest + lane());
        int wanted = __shfl_sync(ALL_LANES, recent, draw % WARP);
        for (int first = latest; first >= 0; first -= WARP) {
            int own = first == latest ? recent : position(first + lane());
            while (u32 hits = __ballot_sync(ALL_LANES, own == wanted && first + lane() < draw))
                wanted = draw = first + WARP - 1 - __clz(hits);
        }
        return wanted;
    }
};

// Visits columns in a random order, until `max_features` of them can split the node. In a wide, sparse
// table that would take nearly all the columns, so after `patience` one will do.
template <Cells CELLS>
DEVICE Best block_find_split(const Forest &forest, const Tree &tree, const Open &node, i64 *cells) {
    const Rules &rules = forest.rules;
    Shuffle shuffle = {node.key, int(tree.n_columns)};
    const int *columns = tree.columns;
    int enough = node.count == 2 ? 1 : rules.max_features;  // every split of two rows gains the same
    constexpr int SPARE_DRAWS = 64;
    int patience = 2 * enough + SPARE_DRAWS;
    Best best;
    for (int draw = 0, n_useful = 0; draw < shuffle.n_columns && n_useful < (draw < patience ? enough : 1);
         draw++) {
        best.is_column_useful = false;
        int drawn = shuffle.warp_column(draw);
        drawn = columns ? columns[drawn] : drawn;
        if (CELLS != CLASSES && rules.direction) best.direction = rules.direction[drawn];
        const int *features = forest.bins.column_start + drawn;
        for (best.feature = features[0]; best.feature < features[1]; best.feature++, best.visit++) {
            Column column(forest.bins, node, best.feature);
            int cut = rules.bin_position ? block_draw_cut(rules, node, column, best.feature) : ANY_CUT;
            if (cut == NO_CUT) continue;
            if (node.count <= WARP) warp_scan_pairs<CELLS>(rules, node, column, cut, best);
            else block_scan_histogram<CELLS>(rules, node, column, cut, cells, best);
        }
        n_useful += __syncthreads_or(best.is_column_useful) != 0;
    }
    double top = block_reduce(best.gain, Larger());
    best.code = block_reduce(best.gain == top ? best.code : NO_CODE, Smaller());
    best.gain = top;
    return best;
}
