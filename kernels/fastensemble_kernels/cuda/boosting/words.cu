// The start of a tree: draw its rows, and round their gradients and hessians to integers.

constexpr int SUM_BITS = 28;
constexpr int NOISE = 4;  // what a tree's key is mixed with to round its rows

// The exponent of the lowest power of two above `value`.
DEVICE int bits_of(double value) {
    int exponent = 0;
    frexp(value, &exponent);
    return exponent;
}

DEVICE Scales choose_scales(const Grower &grower, int output) {
    const Rules &rules = grower.rules;
    auto scale_for = [&](u32 peak) {
        return ldexp(1., int(rules.word_bits) - bits_of(maximum(__uint_as_float(peak), 0x1p-80f)));
    };
    Scales scales;
    int sum_bits = rules.word_bits + rules.total_row_bits;
    scales.gradient_scale = scale_for(grower.rows.peaks[2 * output]);
    scales.hessian_scale = scale_for(grower.rows.peaks[2 * output + 1]);
    scales.gradient_unit = ldexp(1., SUM_BITS - sum_bits);
    scales.hessian_unit =
        ldexp(1., SUM_BITS - bits_of(ldexp(1., sum_bits) + rules.l2 * scales.hessian_scale));
    scales.l2 = rules.l2 * scales.hessian_scale * scales.hessian_unit;
    scales.min_hessian = maximum(rules.min_hessian * scales.hessian_scale, 1.) * scales.hessian_unit;
    return scales;
}

DEVICE float round_at_random(float value, float noise) {
    float whole = floorf(value);
    return value - whole > noise ? whole + 1 : whole;
}

DEVICE void start_tree(const Grower &grower, i64 key, const Scales &scales) {
    Node root = {};
    root.key = key, root.parent = root.position = root.parent_slot = NONE;
    grower.nodes[0] = root;
    grower.routes[0] = staying_in(0), grower.routes[grower.parked] = staying_in(grower.parked);
    grower.builds[0] = {0, int(grower.bins.n_rows), 0};
    Progress &progress = *grower.progress;
    progress.step = progress.first_new = progress.n_ordered = progress.n_settled = 0;
    progress.n_nodes = progress.n_builds = 1, progress.n_listed = grower.bins.n_rows;
    progress.scales = scales;
}

// Makes one tree's words, four rows at a time.
struct WordMaker {
    i64 round_key, tree_key, noise_key;
    float gradient_scale, hessian_scale;

    DEVICE WordMaker(const Grower &grower, int tree, const Scales &scales) {
        int n_outputs = grower.rows.n_outputs;
        round_key = grower.round_keys[tree / n_outputs];
        tree_key = mix(round_key, tree % n_outputs), noise_key = mix(tree_key, NOISE);
        gradient_scale = scales.gradient_scale, hessian_scale = scales.hessian_scale;
    }

    DEVICE void write(const Grower &grower, i64 row, Four<u8> role, FourDerivatives derivatives) const {
        float subsample = grower.rules.subsample;
        Four<NodeId> node;
        Four<int> packed;
        UNROLLED(k, 4) {
            bool is_drawn =
                role[k] == TRAINING && (subsample == 1 || row_uniform(round_key, row + k) < subsample);
            float noise = row_uniform(noise_key, row + k);
            float gradient = round_at_random(derivatives.gradient[k] * gradient_scale, noise);
            float hessian = round_at_random(derivatives.hessian[k] * hessian_scale, noise);
            node[k] = is_drawn ? 0 : grower.parked;
            // A diverged fit's NaN must not look absent, which would upset the counts.
            if (WIDE)
                ((WideWord *)grower.words)[row + k] = {i64(gradient),
                                                       is_drawn ? maximum(i64(hessian), 0ll) : ABSENT};
            else packed[k] = is_drawn ? int(u32(int(gradient)) << 16) | (int(hessian) & 0x3FFF) : ABSENT;
        }
        four(grower.node_of, row) = node;
        if (!WIDE) four(grower.words, row) = packed;
    }
};

KERNEL(512) make_words(Grower grower) {
    if (!is_due<true>(*grower.progress)) return;
    const Rows &rows = grower.rows;
    int tree = grower.progress->n_trees, output = tree % int(rows.n_outputs);
    Scales scales = choose_scales(grower, output), guessed = grower.progress->guessed;
    WordMaker maker(grower, tree, scales);
    if (grid_thread() == 0) start_tree(grower, maker.tree_key, scales);
    clear_histogram(grower, 0, grid_thread(), grid_threads());
    if (guessed.gradient_scale == scales.gradient_scale && guessed.hessian_scale == scales.hessian_scale)
        return;

    i64 run = output * grower.bins.stride;
    for (i64 row = 4 * grid_thread(); row < grower.bins.n_rows; row += 4 * grid_threads())
        maker.write(grower, row, four(rows.role, row),
                    {four(rows.gradients, run + row), four(rows.hessians, run + row)});
}
