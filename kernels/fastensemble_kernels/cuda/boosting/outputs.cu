// The passes over the rows of a tree whose values the host settles. See cpu/boosting/outputs.py.

// `blend` has a factor for each run. The grower's rows are the sketch.
KERNEL(512) sketch_rows(Grower grower, float *runs, float *blend, i64 n_outputs, i64 n_runs) {
    Peaks peaks;
    for (i64 row = 4 * grid_thread(); row < grower.bins.n_rows; row += 4 * grid_threads()) {
        auto blended = [&](int first_run, int stop_run) {
            Four<float> sum = {};
            for (int run = first_run; run < stop_run; run++) {
                Four<float> values = four(runs, run * grower.bins.stride + row);
                UNROLLED(k, 4) sum[k] += values[k] * blend[run];
            }
            return sum;
        };
        Four<float> gradient = blended(0, n_outputs), hessian = blended(n_outputs, n_runs);
        Four<u8> role = four(grower.rows.role, row);
        UNROLLED(k, 4) peaks.add(role[k], gradient[k], hessian[k]);
        four(grower.rows.gradients, row) = gradient, four(grower.rows.hessians, row) = hessian;
    }
    peaks.block_report(grower.rows, 0);
}

// Adds to `sums`, which is (runs, 2 * max_leaves). The rows of the grid share out the runs.
KERNEL(512) sum_leaves(Grower grower, float *runs, float *scales, i64 n_runs, i64 *sums) {
    block_visit_drawn_rows(grower, [&](SumCache &cache, int place, i64 row, i64) {
        for (i64 run = blockIdx.y; run < n_runs; run += gridDim.y)
            cache.add(sums + run * 2 * grower.rules.max_leaves + place,
                      i64(runs[run * grower.bins.stride + row] * scales[run]));
    });
}

// `values` is (outputs, 2 * max_leaves), and `scores` has a run for each of those outputs.
KERNEL(512) add_leaf_vectors(Grower grower, float *values, i64 n_outputs, float *scores) {
    for (i64 row = 4 * grid_thread(); row < grower.bins.n_rows; row += 4 * grid_threads()) {
        int place[4];
        Fork fork[4];
        find_leaves(grower, row, four(grower.node_of, row), place, fork);
        for (i64 output = 0; output < n_outputs; output++) {
            Four<float> score = four(scores, output * grower.bins.stride + row);
            UNROLLED(k, 4) score[k] += values[output * 2 * grower.rules.max_leaves + place[k]];
            four(scores, output * grower.bins.stride + row) = score;
        }
    }
}
