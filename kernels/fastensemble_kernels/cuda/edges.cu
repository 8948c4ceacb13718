// Where one bin ends and the next begins.

struct Sampling {
    Matrix matrix;  // its selection is the sample
    i64 n_columns;
    i64 *column;
    u8 *out;  // (n_columns, rows) of doubles, or for float32, of [column 32 | sortable value 32]
};

// What the host needs to know of a column's sample.
struct Survey {
    int n_present, n_values, commonest, n_edges;
};

struct Cutting {
    u8 *sorted;  // as `Sampling` leaves it, but each column ascends, with NaN last
    i64 is_double, n_rows, max_bins;
    i64 shared_bins;    // in place of max_bins, for a column in which
    double nearly_all;  // more than this share of the values are zero
    int *starts;        // (columns, n_rows + 1): where each distinct value starts
    double *edges;      // (columns, max_bins)
    Survey *surveys;
};

// Lists the stored rows of the sample, in any order.
KERNEL(256) draw_sample(const i64 *selection, i64 n_rows, i64 key, double chance, i64 *rows, int *count) {
    i64 row = grid_thread();
    if (row < n_rows && row_uniform(key, row) < float(chance))
        rows[atomicAdd(count, 1)] = selection ? selection[row] : row;
}

KERNEL(256) gather_sample(Sampling job) {
    i64 row = grid_thread() / job.n_columns, index = grid_thread() % job.n_columns;
    if (row >= job.matrix.n_rows) return;
    double value = value_at(job.matrix, row_of(job.matrix, row), job.column[index]);
    i64 place = index * job.matrix.n_rows + row;
    if (job.matrix.is_double) ((double *)job.out)[place] = value;
    else ((u64 *)job.out)[place] = u64(index) << 32 | (value == value ? sortable(value) : ~0u);
}

DEVICE double sorted_value(const Cutting &job, int at) {
    i64 place = blockIdx.x * job.n_rows + at;
    return job.is_double ? ((double *)job.sorted)[place] : unsortable(((u64 *)job.sorted)[place]);
}

// An edge with low <= edge < high. An infinite neighbour keeps its bin to itself.
DEVICE double between(double low, double high) {
    double middle = low == -infinity() ? low : minimum(low / 2 + high / 2, 0x1.fffffffffffffp1023);
    return low <= middle && middle < high ? middle : low;
}

DEVICE Survey block_list_values(const Cutting &job, int *starts, int &n_zeros) {
    Survey survey = {};
    for (int first = 0; first < job.n_rows; first += blockDim.x) {
        int at = first + threadIdx.x;
        double value = sorted_value(job, minimum(at, int(job.n_rows) - 1));
        bool is_present = at < job.n_rows && value == value;
        bool is_new = is_present && (at == 0 || sorted_value(job, at - 1) != value);
        Tally<int> tally = block_tally(int(is_new));
        if (is_new) starts[survey.n_values + tally.before] = at;
        survey.n_values += tally.total, survey.n_present += is_present, n_zeros += is_present && value == 0;
    }
    survey.n_present = block_reduce(survey.n_present, Add()), n_zeros = block_reduce(n_zeros, Add());
    if (threadIdx.x == 0) starts[survey.n_values] = survey.n_present;
    __syncthreads();
    return survey;
}

// A block for each column. The CPU walks over the values; here, all threads try one each as the bin's last.
KERNEL(512) choose_edges(Cutting job) {
    int *starts = job.starts + blockIdx.x * (job.n_rows + 1), n_zeros = 0;
    Survey survey = block_list_values(job, starts, n_zeros);
    i64 max_bins = n_zeros > job.nearly_all * survey.n_present ? job.shared_bins : job.max_bins;
    auto count = [&](int at) { return starts[at + 1] - starts[at]; };
    auto is_heavy = [&](int at) { return count(at) * max_bins >= survey.n_present; };

    int heavy_rows = 0, heavy_bins = 0;
    for (int at = threadIdx.x; at < survey.n_values; at += blockDim.x) {
        survey.commonest = maximum(survey.commonest, count(at));
        if (is_heavy(at)) heavy_rows += count(at), heavy_bins++;
    }
    survey.commonest = block_reduce(survey.commonest, Larger());
    i64 light_rows = survey.n_present - block_reduce(heavy_rows, Add());
    i64 light_bins = max_bins - block_reduce(heavy_bins, Add());

    int last = survey.n_values - 1, bin_start = 0;
    auto filled = [&](int at) { return starts[is_heavy(at) ? at : at + 1] - bin_start; };
    auto ends_bin = [&](int at) {
        bool is_full = (2 * filled(at) + count(at + 1)) * light_bins > 2 * light_rows;
        bool has_room_for_all = survey.n_values - at <= max_bins - survey.n_edges;
        bool ends_run = is_heavy(at + 1) && (light_bins > 1 || filled(at) == light_rows);
        return is_heavy(at) || is_full || has_room_for_all || ends_run;
    };
    for (int first = 0; first < last && survey.n_edges < max_bins - 1;) {
        int own = first + threadIdx.x, at = block_reduce(own < last && ends_bin(own) ? own : last, Smaller());
        if (at == last) {
            first += blockDim.x;
            continue;
        }
        if (own == at)
            job.edges[blockIdx.x * job.max_bins + survey.n_edges] =
                between(sorted_value(job, starts[at]), sorted_value(job, starts[at + 1]));
        survey.n_edges++, light_rows -= filled(at), light_bins -= !is_heavy(at);
        first = at + 1, bin_start = starts[first];
    }
    if (threadIdx.x == 0) job.surveys[blockIdx.x] = survey;
}
