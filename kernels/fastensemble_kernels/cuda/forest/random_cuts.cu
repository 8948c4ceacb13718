// Extremely randomised trees: one threshold for each feature, drawn over the node's range of values.
//
// cut : [missing_right 1 | threshold 8]

constexpr int ANY_CUT = -1, NO_CUT = -2;

DEVICE int block_draw_cut(const Rules &rules, const Open &node, const Column &column, int feature) {
    int low = MAX_BINS, high = MISSING_BIN, has_missing = false;
    warp_visit_rows(node, column, [&](bool, int, Load, int bin) {
        if (bin == MISSING_BIN) has_missing = true;
        else low = minimum(low, bin), high = maximum(high, bin);
    });
    low = block_reduce(low, Smaller()), high = block_reduce(high, Larger());
    has_missing = __syncthreads_or(has_missing) != 0;
    if (low >= high) return low == high && has_missing ? MISSING_BIN : NO_CUT;
    i64 draw = mix(~node.key, feature);
    const double *position = rules.bin_position + rules.first_position[feature];
    double share = (draw >> 10) * 0x1p-53, value = position[low] * (1 - share) + position[high] * share;
    while (high - low > 1) {
        int middle = (low + high) / 2;
        if (position[middle] <= value) low = middle;
        else high = middle;
    }
    return low | int(draw & has_missing) << 8;
}
