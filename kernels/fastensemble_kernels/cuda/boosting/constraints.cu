// What only some trees obey, and only a CONSTRAINED build has. cpu/boosting/constraints.py explains it.

constexpr int COLUMNS = 5;  // what a tree's key is mixed with to draw its columns

// The tree drew the columns whose numbers come first.
DEVICE int n_tree_columns(const Grower &grower) {
    return CONSTRAINED ? grower.constraints.n_columns : grower.bins.n_columns;
}

DEVICE int number_in_tree(const Grower &grower, int column) {
    if (n_tree_columns(grower) == int(grower.bins.n_columns)) return column;
    return column_rank(mix(grower.nodes[0].key, COLUMNS), column, grower.bins.n_columns);
}

// Whether the tree drew the feature's column, and some set holds it and those of the splits above the node.
DEVICE bool may_use(const Grower &grower, int number, int feature) {
    if (!CONSTRAINED) return true;
    const int *column = grower.bins.column;
    if (number_in_tree(grower, column[feature]) >= n_tree_columns(grower)) return false;
    for (int word = 0; word < grower.constraints.n_set_words; word++) {
        const i64 *sets = grower.constraints.sets + word * grower.bins.n_columns;
        i64 common = sets[column[feature]];
        for (int above = number; common && above;) {
            above = grower.nodes[above].parent;
            common &= sets[column[grower.nodes[above].split.feature]];
        }
        if (common) return true;
    }
    return grower.constraints.n_set_words == 0;
}

DEVICE bool gains_too_little(const Grower &grower, const Scales &scales, float gain) {
    if (!CONSTRAINED) return false;
    double per_gradient = scales.gradient_scale * scales.gradient_unit;
    return gain <= grower.constraints.min_gain * (per_gradient * per_gradient) /
                       (scales.hessian_scale * scales.hessian_unit);
}

DEVICE double l1_of(const Grower &grower, const Scales &scales) {
    return grower.constraints.l1 * (scales.gradient_scale * scales.gradient_unit);
}

DEVICE double shrunk(const Grower &grower, const Scales &scales, double gradient) {
    if (!CONSTRAINED) return gradient;
    return gradient - minimum(maximum(gradient, -l1_of(grower, scales)), l1_of(grower, scales));
}

// The steps of one node's sides, within its bounds, if it is split on one feature.
struct BoundedSteps {
    Bounds bounds;
    double l1, l2;
    int direction;

    DEVICE BoundedSteps(const Grower &grower, const Scales &scales, int number, int feature) {
        const signed char *monotone = (const signed char *)grower.constraints.monotone;
        double infinity = __longlong_as_double(0x7FFll << 52);
        bounds = monotone && number ? grower.constraints.bounds[number] : Bounds{-infinity, infinity};
        l1 = l1_of(grower, scales), l2 = scales.l2;
        direction = monotone ? monotone[grower.bins.column[feature]] : 0;
    }

    DEVICE double step(double gradient, double hessian) const {
        double free_step = (minimum(maximum(gradient, -l1), l1) - gradient) / (hessian + l2);
        return minimum(maximum(free_step, bounds.lower), bounds.upper);
    }

    // Twice the fall in the penalised loss.
    DEVICE double fall(double gradient, double hessian) const {
        double best = step(gradient, hessian);
        return 0 - best * (gradient * 2 + (hessian + l2) * best) - fabs(best) * (2 * l1);
    }

    // 0 if the steps are equal, or in the wrong order.
    DEVICE float gain(double gradient, double hessian, double left_gradient, double left_hessian) const {
        double right_gradient = gradient - left_gradient, right_hessian = hessian - left_hessian;
        double rise = step(right_gradient, right_hessian) - step(left_gradient, left_hessian);
        if (!(rise != 0 && rise * direction >= 0)) return 0;
        return fall(left_gradient, left_hessian) + fall(right_gradient, right_hessian) -
               fall(gradient, hessian);
    }
};

// Only the thread that makes the children writes their bounds, and later kernels read them.
DEVICE void bound_children(const Grower &grower, const Scales &scales, int number, int feature,
                           const Sums (&sides)[2], int left) {
    if (!CONSTRAINED || !grower.constraints.monotone) return;
    BoundedSteps steps(grower, scales, number, feature);
    auto step = [&](const Sums &side) {
        return steps.step(side.gradient * scales.gradient_unit, side.hessian * scales.hessian_unit);
    };
    double middle = (step(sides[0]) + step(sides[1])) / 2;
    UNROLLED(side, 2) {
        int sign = side ? steps.direction : -steps.direction;
        grower.constraints.bounds[left + side] = {sign > 0 ? middle : steps.bounds.lower,
                                                  sign < 0 ? middle : steps.bounds.upper};
    }
}
