// Numbers to bins, and bins by column to bins by row.

// Rows of a matrix of float32 or float64 with any strides.
struct Matrix {
    u8 *data;
    i64 row_bytes, column_bytes, is_double;
    i64 *selection;  // the stored rows that are meant, or null for all of them
    i64 first_row, n_rows;
};

struct Binning {
    Matrix matrix;
    i64 n_features;
    i64 *column;    // by feature
    i64 *target;    // by feature: its row of `out`
    double *edges;  // (n_features, MAX_BINS): search trees; place p has its children at 2p and 2p + 1
    u8 *out;
    i64 stride;
};

constexpr int FEATURES_AT_ONCE = 8;  // a row's float32 values in one sector of memory

DEVICE const u8 *row_of(const Matrix &matrix, i64 row) {
    row += matrix.first_row;
    return matrix.data + (matrix.selection ? matrix.selection[row] : row) * matrix.row_bytes;
}

DEVICE double value_at(const Matrix &matrix, const u8 *row, i64 column) {
    const u8 *place = row + column * matrix.column_bytes;
    return matrix.is_double ? *(const double *)place : *(const float *)place;
}

// A block takes a few features of 256 rows. Neighbouring blocks share the rows, which are then still cached.
KERNEL(256) bin_numbers(Binning job) {
    int n_groups = (job.n_features - 1) / FEATURES_AT_ONCE + 1;
    int first = blockIdx.x % n_groups * FEATURES_AT_ONCE, last = job.n_features - 1;
    i64 row = blockIdx.x / n_groups * 256ll + threadIdx.x;
    if (row >= job.matrix.n_rows) return;
    const u8 *stored = row_of(job.matrix, row);
    double value[FEATURES_AT_ONCE];
    int place[FEATURES_AT_ONCE];
    UNROLLED(k, FEATURES_AT_ONCE) {
        value[k] = value_at(job.matrix, stored, job.column[minimum(first + k, last)]);
        place[k] = 1;
    }
    UNROLLED(level, 8)
        UNROLLED(k, FEATURES_AT_ONCE) {
            const double *edges = job.edges + i64(minimum(first + k, last)) * MAX_BINS;
            place[k] = 2 * place[k] + (edges[place[k]] < value[k]);
        }
    UNROLLED(k, FEATURES_AT_ONCE)
        if (first + k <= last)
            job.out[job.target[first + k] * job.stride + row] =
                value[k] == value[k] ? 1 + place[k] - MAX_BINS : MISSING_BIN;
}

// A thread copies one panel of one row. The last panel's spare places get scattered bins: histograms add them
// up like any others, and a crowded cell is slow.
KERNEL(256) fill_panels(Bins bins) {
    i64 panel = blockIdx.x % bins.n_panels, row = blockIdx.x / bins.n_panels * 256ll + threadIdx.x;
    Four<u32> halves[2] = {};
    UNROLLED(place, PANEL) {
        i64 feature = panel * PANEL + place;
        u32 bin = feature < bins.n_features ? bins.by_column[feature * bins.stride + row]
                                            : u32(row) * 0x9E3779B1u >> 24;
        halves[place / 16][place / 4 % 4] |= bin << place % 4 * 8;
    }
    UNROLLED(half, 2) four((u32 *)(bins.by_row + (row * bins.n_panels + panel) * PANEL), 4 * half) = halves[half];
}
