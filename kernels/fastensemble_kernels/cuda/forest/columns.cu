// Reading one feature for the rows of one node.

constexpr int SCATTERED =
    16;  // a node with under one row in this many finds its features together in `by_row`
constexpr int IN_FLIGHT = 4;  // rows that a thread loads at once

struct Column {
    const u8 *bins;
    u32 step;

    DEVICE Column(const Bins &table, const Open &node, int feature) {
        bool is_scattered = i64(node.count) * SCATTERED < table.n_rows;
        bins = is_scattered ? table.by_row + feature : table.by_column + feature * table.stride;
        step = is_scattered ? table.n_panels * PANEL : 1;
    }
    DEVICE int operator[](int row) const { return bins[u64(u32(row)) * step]; }
};

// Calls `visit(is_row, row, load, bin)` for each of the node's rows. The lanes of a warp make their calls
// together.
template <class Visit> DEVICE void warp_visit_rows(const Open &node, const Column &column, Visit visit) {
    for (int first = warp() * WARP * IN_FLIGHT; first < node.count; first += blockDim.x * IN_FLIGHT) {
        int row[IN_FLIGHT], bin[IN_FLIGHT];
        Load load[IN_FLIGHT];
        auto at = [&](int k) { return first + k * WARP + lane(); };
        UNROLLED(k, IN_FLIGHT) row[k] = node.rows[minimum(at(k), node.count - 1)];
        UNROLLED(k, IN_FLIGHT) load[k] = node.loads[minimum(at(k), node.count - 1)];
        UNROLLED(k, IN_FLIGHT) bin[k] = column[row[k]];
        UNROLLED(k, IN_FLIGHT)
            if (first + k * WARP < node.count) visit(at(k) < node.count, row[k], load[k], bin[k]);
    }
}
