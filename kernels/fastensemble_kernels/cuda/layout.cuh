// How a binned table lies on the device. layout.py explains the words. Here every feature is dense.

constexpr int MISSING_BIN = 0, MAX_BINS = 256, LEAF = -1;
constexpr int PANEL = 32;  // features whose bins lie side by side

struct Bins {
    i64 n_rows, n_columns, n_features, n_panels;
    i64 stride;         // the rows, rounded up to a multiple of 4,096
    int *column;        // by feature, ascending
    int *column_start;  // by column, and one more: its first feature
    int *n_bins;        // by feature, the missing bin included
    u8 *by_column;      // (n_features, stride)
    u8 *by_row;         // (stride, n_panels, PANEL)
};

// Of row `first + k`. With a constant `k`, the address takes one instruction.
DEVICE int bin_of(const Bins &bins, u32 feature, i64 first, int k) {
    return (bins.by_column + first + u64(feature) * u32(bins.stride))[k];
}

// Subtracting 1 wraps the missing bin round to 255, beyond every threshold.
DEVICE bool goes_right(int bin, int threshold, int missing_right) {
    return ((bin - missing_right) & 255) > threshold - missing_right;
}
