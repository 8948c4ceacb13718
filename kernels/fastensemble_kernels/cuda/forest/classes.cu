// Criteria for more than two classes.

constexpr int CPU_LANES = 8;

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
    // Folding the lanes in half gives ((0 + 4) + (2 + 6)) + ((1 + 5) + (3 + 7)).
    auto fold = [](int first, int step, auto term) {
        double sum = 0;
#pragma unroll 1
        for (int k = 0; k < 2; k++) sum += term(first + k * step);
        return sum;
    };
    double total = fold(0, 1, [&](int half) {
        return fold(half, 2, [&](int quarter) { return fold(quarter, 4, lane_sum); });
    });
    return rules.criterion == SQUARES ? total / (left_weight * right_weight * double(weight.whole)) : total;
}
