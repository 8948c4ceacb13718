// What a split gains, from the sums of its two sides.

template <class Real>
DEVICE Real imbalance(Real left_sum, Real left_weight, Real right_sum, Real right_weight) {
    return left_sum * right_weight - right_sum * left_weight;
}

template <class Real>
DEVICE Real squares_gain(Real left_sum, Real left_weight, Real right_sum, Real right_weight) {
    Real cross = imbalance(left_sum, left_weight, right_sum, right_weight);
    return cross * cross / (left_weight * right_weight * (left_weight + right_weight));
}

DEVICE double information(double part, double whole) { return part * log64(part / whole); }

DEVICE double poisson_gain(double left_sum, double left_weight, double right_sum, double right_weight) {
    double before = information(left_sum + right_sum, left_weight + right_weight);
    return information(left_sum, left_weight) + information(right_sum, right_weight) - before;
}
