// Each loss with its gradient and hessian, and the pass that evaluates them for all rows.

constexpr float MAX_ROW_LOSS = 0x1p47f;  // after scaling: the sum of a block, of at most 32,768 rows, fits

struct Derivatives {
    float loss, gradient, hessian;
};

DEVICE Derivatives pointwise(const Rows &rows, double parameter, float score, float target) {
    switch (rows.loss) {
    case SQUARED_ERROR: {
        float error = score - target;
        return {error * error * 0.5f, error, 1};
    }
    case QUANTILE: {
        float slope = score < target ? float(-parameter) : score > target ? float(1 - parameter) : 0;
        return {(score - target) * slope, slope, 1};
    }
    case HUBER: {
        float error = score - target, quadratic_part = minimum(fabsf(error), float(rows.reported_delta));
        float loss = quadratic_part * (fabsf(error) - quadratic_part * 0.5f);
        return {loss, minimum(maximum(error, float(-parameter)), float(parameter)), 1};
    }
    case POISSON: {
        float mean = exp32(score);
        return {target * (log32(target) - score) + (mean - target), mean - target, mean};
    }
    case GAMMA: {
        float ratio = target * exp32(0 - score);
        return {ratio - 1 - log32(ratio), 1 - ratio, ratio};
    }
    case TWEEDIE: {
        float rising = 2 - parameter, falling = parameter - 1;
        float high = exp32(score * rising), low = target * exp32(score * -falling);
        float at_best = target > 0 ? exp32(log32(target) * rising) : 0;
        float loss =
            (high - at_best) * float(1 / (2 - parameter)) + (low - at_best) * float(1 / (parameter - 1));
        return {loss, high - low, high * rising + low * falling};
    }
    case LOGISTIC: {
        float sign = 1 - target * 2, miss = score * sign, small_odds = exp32(0 - fabsf(score));
        float likelier = 1 / (1 + small_odds), rarer = small_odds * likelier;
        return {log32(1 + small_odds) + maximum(miss, 0.f), (miss > 0 ? likelier : rarer) * sign,
                rarer * likelier};
    }
    default: {
        float sign = 1 - target * 2, loss = exp32(score * sign);
        return {loss, loss * sign, loss};
    }
    }
}

// Stores the derivatives of all outputs, and returns the loss.
DEVICE float softmax(const Rows &rows, i64 stride, i64 row, float weight) {
    float *scores = rows.scores + row, *gradients = rows.gradients + row, *hessians = rows.hessians + row;
    int label = rows.target[row];
    float top = scores[0], normaliser = 0;
    for (int output = 1; output < rows.n_outputs; output++) top = maximum(top, scores[output * stride]);
    auto odds = [&](int output) { return exp32(maximum(scores[output * stride] - top, -40.f)); };
    for (int output = 0; output < rows.n_outputs; output++) normaliser += odds(output);
    float inverse = 1 / normaliser;
    for (int output = 0; output < rows.n_outputs; output++) {
        float chance = odds(output) * inverse;
        gradients[output * stride] = (label == output ? chance - 1 : chance) * weight;
        hessians[output * stride] = chance * (1 - chance) * weight;
    }
    return log32(normaliser) - (scores[label * stride] - top);
}

// One thread's share of the training and validation losses.
struct LossSums {
    i64 training = 0, validation = 0;

    DEVICE void add(const Rows &rows, int role, float weighted_loss) {
        i64 loss = maximum(minimum(weighted_loss * float(rows.loss_scale) + 0.5f, MAX_ROW_LOSS), 0.f);
        training += role == TRAINING ? loss : 0, validation += role == VALIDATION ? loss : 0;
    }

    DEVICE void block_report(const Grower &grower) {
        i64 *out = grower.rows.losses + grower.progress->n_trees / int(grower.rows.n_outputs) * 4;
        UNROLLED(role, 2) {
            i64 sum = block_reduce(role == TRAINING ? training : validation, Add());
            if (threadIdx.x < 2 && sum)
                add_global(out + 2 * role + threadIdx.x, threadIdx.x ? u32(sum) : sum >> 32);
        }
    }
};

// One thread's largest |gradient| and hessian.
struct Peaks {
    float gradient = 0, hessian = 0;

    DEVICE void add(int role, float row_gradient, float row_hessian) {
        if (role == TRAINING)
            gradient = maximum(fabsf(row_gradient), gradient), hessian = maximum(row_hessian, hessian);
    }

    DEVICE void block_report(const Rows &rows, int output) {
        gradient = block_reduce(gradient, Larger()), hessian = block_reduce(hessian, Larger());
        if (threadIdx.x < 2)
            atomicMax(rows.peaks + 2 * output + threadIdx.x,
                      __float_as_uint(threadIdx.x ? hessian : gradient));
    }
};

DEVICE bool has_new_round(const Grower &grower) {
    return grower.progress->has_new_tree && grower.progress->n_trees % int(grower.rows.n_outputs) == 0;
}

struct FourDerivatives {
    Four<float> gradient, hessian;
};

// One thread's part in evaluating a loss of one output.
struct PointwiseEvaluator {
    double parameter;
    LossSums losses;
    Peaks peaks;

    // Also stores them.
    DEVICE FourDerivatives derivatives(const Rows &rows, i64 row, Four<u8> role, Four<float> score) {
        Four<float> target = four(rows.target, row), gradient, hessian;
        Four<float> weight = rows.weight ? four(rows.weight, row) : Four<float>{{1, 1, 1, 1}};
        UNROLLED(k, 4) {
            Derivatives own = pointwise(rows, parameter, score[k], target[k]);
            gradient[k] = own.gradient * weight[k], hessian[k] = own.hessian * weight[k];
            losses.add(rows, role[k], own.loss * weight[k]);
            peaks.add(role[k], gradient[k], hessian[k]);
        }
        four(rows.gradients, row) = gradient, four(rows.hessians, row) = hessian;
        return {gradient, hessian};
    }

    DEVICE void block_report(const Grower &grower) {
        losses.block_report(grower);
        peaks.block_report(grower.rows, 0);
    }
};

KERNEL(512) evaluate_pointwise(Grower grower, i64 is_forced) {
    if (!is_forced && !has_new_round(grower)) return;
    const Rows &rows = grower.rows;
    PointwiseEvaluator evaluator = {grower.progress->parameter};
    for (i64 row = 4 * grid_thread(); row < grower.bins.n_rows; row += 4 * grid_threads())
        evaluator.derivatives(rows, row, four(rows.role, row), four(rows.scores, row));
    evaluator.block_report(grower);
}

KERNEL(512) evaluate_softmax(Grower grower, i64 is_forced) {
    if (!is_forced && !has_new_round(grower)) return;
    const Rows &rows = grower.rows;
    i64 n_rows = grower.bins.n_rows, stride = grower.bins.stride;
    LossSums losses;
    for (i64 row = grid_thread(); row < n_rows; row += grid_threads()) {
        float weight = rows.weight ? rows.weight[row] : 1;
        losses.add(rows, rows.role[row], softmax(rows, stride, row, weight) * weight);
    }
    losses.block_report(grower);
    for (int output = 0; output < rows.n_outputs; output++) {
        Peaks peaks;
        for (i64 row = grid_thread(); row < n_rows; row += grid_threads())
            peaks.add(rows.role[row], rows.gradients[output * stride + row],
                      rows.hessians[output * stride + row]);
        peaks.block_report(rows, output);
    }
}
