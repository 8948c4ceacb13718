// Summing the words of each build's rows, by bin. A block takes one tile of features and an equal share of
// the listed rows. It adds them to a tally in shared memory, and drains that into each build's histogram.

constexpr int THREADS = 1024;
constexpr int DRAIN_COST = 2048;  // in rows
constexpr int MIN_SHARE = 1024;

DEVICE u32 *tally() { return (u32 *)shared_words; }

#if WIDE

// A tally is (MAX_BINS, PARTS, TILE) 32-bit words: the halves of the gradient and the hessian, and a count.
constexpr int TILE = 8, PARTS = 5;

template <bool IS_ROOT>
DEVICE void add_rows(const Grower &grower, int first_feature, int from, int to, i64 *) {
    int feature = threadIdx.x % TILE;
    if (first_feature + feature >= grower.bins.n_features) return;
    for (int at = from + threadIdx.x / TILE; at < to; at += THREADS / TILE) {
        i64 row = IS_ROOT ? at : grower.listed[at].row;
        WideWord word = ((WideWord *)grower.words)[row];
        int bin = grower.bins.by_row[row * grower.bins.n_panels * PANEL + first_feature + feature];
        if (word.hessian == ABSENT) continue;
        u32 *cell = tally() + bin * PARTS * TILE + feature;
        add_halves(cell, cell + TILE, word.gradient);
        add_halves(cell + 2 * TILE, cell + 3 * TILE, word.hessian);
        atomicAdd(cell + 4 * TILE, 1u);
    }
}

DEVICE void drain(const Grower &, int, i64 *histogram) {
    for (int at = threadIdx.x; at < MAX_BINS * TILE; at += THREADS) {
        u32 *cell = tally() + at / TILE * PARTS * TILE + at % TILE;
        if (cell[4 * TILE] == 0) continue;
        i64 *sums = histogram + at / TILE * LANES * PANEL + at % TILE;
        UNROLLED(k, 2) add_global(sums + k * PANEL, u64(cell[(2 * k + 1) * TILE]) << 32 | cell[2 * k * TILE]);
        add_global(sums + 2 * PANEL, cell[4 * TILE]);
        UNROLLED(part, PARTS) cell[part * TILE] = 0;
    }
}

#else

// A tally is (MAX_BINS, PARTS, TILE) 32-bit words: the gradient, and [hessian 22 | count 10]. Each feature
// has a bank of its own. A share has fewer than 2**18 rows, so the gradient cannot overflow; the other word
// can.
constexpr int TILE = PANEL, PARTS = 2;
constexpr int ROWS_IN_FLIGHT = 4;
constexpr u32 TALLY_COUNT_BITS = 10, FULL_COUNT = (1 << TALLY_COUNT_BITS) - 1;
constexpr u32 TOP_BITS = 1u << 31 | 1u << (TALLY_COUNT_BITS - 1);  // of the two fields

struct alignas(8) EightBins {
    u32 low, high;
};

DEVICE i64 widened(u32 word) { return i64(word >> TALLY_COUNT_BITS) << COUNT_BITS | (word & FULL_COUNT); }

// The banks that one row takes. Several rows of a narrow tile lie side by side, each in a copy of the tally.
DEVICE int banks_of(const Grower &grower, int first_feature) {
    int n_features = grower.bins.n_features - first_feature;
    return n_features <= 8 ? 8 : n_features <= 16 ? 16 : TILE;
}

// A thread takes eight features of a row. The threads of a warp that have the same eight banks take them in
// different orders, so that its 32 lanes always hit 32 banks.
DEVICE void add_row(EightBins bins, int word, int n_banks, i64 *histogram) {
    u32 quarter = threadIdx.x % 4, turn = threadIdx.x / 4 % 8;
    u32 low = __byte_perm(bins.low, bins.high, 0x3210 ^ turn * 0x1111);
    u32 high = __byte_perm(bins.low, bins.high, 0x7654 ^ turn * 0x1111);
    auto byte_offset = [&](int k) {  // 256 * bin + 4 * bank, in one instruction
        return __byte_perm(k < 4 ? low : high, 4 * (quarter * 8 + (k ^ turn)), 0x5504 | k % 4 << 4);
    };
    u32 added = (word & 0xFFFF) << TALLY_COUNT_BITS | 1, before[8], cleared = 0;
    UNROLLED(k, 8) {
        u32 *cell = (u32 *)((u8 *)tally() + byte_offset(k));
        atomicAdd(cell, u32(word >> 16));
        before[k] = atomicAdd(cell + TILE, added);
    }
    UNROLLED(k, 8) cleared |= before[k] & ~(before[k] + added);
    // Whoever overflows a field clears its top bit, and sends what was lost straight to the histogram.
    if ((cleared & TOP_BITS) == 0) return;
    UNROLLED(k, 8)
        if (before[k] + added < added || (before[k] & FULL_COUNT) == FULL_COUNT)
            add_global(histogram + (byte_offset(k) / 4 & ~(TILE - n_banks)) + PANEL,
                       widened(before[k]) + widened(added) - widened(before[k] + added));
}

template <bool IS_ROOT>
DEVICE void add_rows(const Grower &grower, int first_feature, int from, int to, i64 *histogram) {
    int n_banks = banks_of(grower, first_feature), step = THREADS * 8 / n_banks;
    const u8 *source = grower.bins.by_row + first_feature + threadIdx.x * 8 % n_banks;
    u32 row_bytes = grower.bins.n_panels * PANEL;
    for (int first = from + threadIdx.x * 8 / n_banks; first < to; first += ROWS_IN_FLIGHT * step) {
        Listed listed[ROWS_IN_FLIGHT];
        EightBins bins[ROWS_IN_FLIGHT];
        UNROLLED(k, ROWS_IN_FLIGHT) {
            int at = minimum(first + k * step, to - 1);
            listed[k] = IS_ROOT ? Listed{at, grower.words[at]} : grower.listed[at];
        }
        UNROLLED(k, ROWS_IN_FLIGHT) bins[k] = *(const EightBins *)(source + u64(u32(listed[k].row)) * row_bytes);
        UNROLLED(k, ROWS_IN_FLIGHT)
            if (first + k * step < to && (!IS_ROOT || listed[k].word != ABSENT))
                add_row(bins[k], listed[k].word, n_banks, histogram);
    }
}

DEVICE void drain(const Grower &grower, int first_feature, i64 *histogram) {
    bool is_feature = first_feature + lane() < grower.bins.n_features, is_gradient = warp() % PARTS == 0;
    int n_banks = banks_of(grower, first_feature);
    UNROLLED(k, MAX_BINS * PARTS * TILE / THREADS) {
        int at = threadIdx.x + k * THREADS;
        u32 word = tally()[at];
        tally()[at] = 0;
        i64 sum = is_gradient ? int(word) : widened(word);
        for (int copy = n_banks; copy < TILE; copy *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, copy);
        if (sum && is_feature) add_global(histogram + at, sum);
    }
}

#endif

// The builds lie end to end, each after a gap of DRAIN_COST, and the blocks of a tile share that length.
// Each tile has `n_shares` blocks, except the last, which may be narrower and has the rest.
template <bool IS_ROOT> DEVICE void build_histograms(const Grower &grower, int n_shares) {
    if (!is_due<IS_ROOT>(*grower.progress)) return;
    int last_tile = (int(grower.bins.n_features) - 1) / TILE;
    int tile = last_tile, turn = blockIdx.x - last_tile * n_shares;
    if (turn < 0) tile = blockIdx.x % last_tile, turn = blockIdx.x / last_tile;
    else n_shares = gridDim.x - last_tile * n_shares;

    int n_builds = grower.progress->n_builds, length = grower.progress->n_listed + n_builds * DRAIN_COST;
    int share = maximum(MIN_SHARE, (length - 1) / n_shares + 1), start = turn * share;
    if (start >= length) return;
    auto gaps = [](int index) { return (index + 1) * DRAIN_COST; };
    int own = threadIdx.x, first_feature = tile * TILE;
    int index = __syncthreads_count(own < n_builds &&
                                    grower.builds[own].start + grower.builds[own].count + gaps(own) <= start);
    UNROLLED(k, MAX_BINS * PARTS * TILE / THREADS) tally()[threadIdx.x + k * THREADS] = 0;
    for (; index < n_builds; index++) {
        Build build = grower.builds[index];
        int from = maximum(build.start, start - gaps(index));
        int to = minimum(build.start + build.count, start + share - gaps(index));
        if (from >= to) break;
        i64 *histogram = histogram_of(grower, build.slot, first_feature);
        __syncthreads();
        add_rows<IS_ROOT>(grower, first_feature, from, to, histogram);
        __syncthreads();
        drain(grower, first_feature, histogram);
    }
}

KERNEL(THREADS, 1) sum_root(Grower grower, i64 n_shares) { build_histograms<true>(grower, n_shares); }
KERNEL(THREADS, 1) sum_builds(Grower grower, i64 n_shares) { build_histograms<false>(grower, n_shares); }
