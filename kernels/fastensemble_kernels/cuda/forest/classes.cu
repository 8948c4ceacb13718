// Criteria that add up a term for each of more than two classes, or for each of several outputs.

constexpr int CPU_LANES = 8;

template <class LaneSum> DEVICE double fold_lanes(LaneSum lane_sum) {
    // Folding the lanes in half gives ((0 + 4) + (2 + 6)) + ((1 + 5) + (3 + 7)).
    auto fold = [](int first, int step, auto term) {
        double sum = 0;
#pragma unroll 1
        for (int k = 0; k < 2; k++) sum += term(first + k * step);
        return sum;
    };
    return fold(0, 1, [&](int half) {
        return fold(half, 2, [&](int quarter) { return fold(quarter, 4, lane_sum); });
    });
}

// `part_of(label)` gives a class's weights. The terms are added in the order of the CPU's vector lanes.
template <class PartOf> DEVICE double class_gain(const Rules &rules, Part weight, PartOf part_of) {
    double left_weight = weight.left, right_weight = weight.whole - weight.left;
    auto lane_sum = [&](int first) {
        double sum = 0;
        for (int label = first; label < rules.n_classes; label += CPU_LANES) {
            Part part = part_of(label);
            if (part.whole == 0) continue;
            double left = part.left, right = part.whole - part.left;
            double cross = imbalance(left, left_weight, right, right_weight);
            sum += rules.criterion == SQUARES ? cross * cross
                                              : poisson_gain(left, left_weight, right, right_weight);
        }
        return sum;
    };
    double total = fold_lanes(lane_sum);
    return rules.criterion == SQUARES ? total / (left_weight * right_weight * double(weight.whole)) : total;
}

DEVICE i64 weighted_output(const Rules &rules, const Open &node, int row, int output, i64 weight) {
    return i64(floor(double(node.outputs[row * rules.n_outputs + output]) * double(weight) + 0.5));
}

// `part_of(output)` gives an output's sums. One that moves against `direction` gains nothing.
template <class PartOf>
DEVICE double output_gain(const Rules &rules, Part weight, int direction, PartOf part_of) {
    double left_weight = weight.left, right_weight = weight.whole - weight.left;
    double total = fold_lanes([&](int first) {
        double sum = 0;
        for (int output = first; output < rules.n_outputs; output += CPU_LANES) {
            Part part = part_of(output);
            if (rules.criterion == POISSON && part.whole == 0) continue;
            double cross = falls_by(weight, part);
            double term = rules.criterion == SQUARES ? cross * cross : sum_gain(rules, weight, part);
            sum += direction && term > no_gain() && !(cross * direction < 0) ? 0 : term;
        }
        return sum;
    });
    double gain =
        rules.criterion == SQUARES ? total / (left_weight * right_weight * double(weight.whole)) : total;
    return direction && gain <= 0 ? no_gain() : gain;
}
