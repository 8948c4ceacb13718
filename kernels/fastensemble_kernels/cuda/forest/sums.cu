// Criteria that need only a weight and a weighted sum: regression, and two classes.

DEVICE double no_gain() { return -infinity(); }

DEVICE double sum_gain(const Rules &rules, Part weight, Part value) {
    double left_sum = value.left, right_sum = value.whole - value.left;
    double left_weight = weight.left, right_weight = weight.whole - weight.left;
    if (rules.criterion == SQUARES) return squares_gain(left_sum, left_weight, right_sum, right_weight);
    double gain = poisson_gain(left_sum, left_weight, right_sum, right_weight);
    if (rules.criterion == POISSON) return left_sum > 0 && right_sum > 0 ? gain : no_gain();
    return gain + poisson_gain(left_weight - left_sum, left_weight, right_weight - right_sum, right_weight);
}

// How far the mean falls from left to right, times both weights.
DEVICE double falls_by(Part weight, Part value) {
    return imbalance<double>(value.left, weight.left, value.whole - value.left, weight.whole - weight.left);
}
