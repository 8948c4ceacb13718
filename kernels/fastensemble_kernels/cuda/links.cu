// From the sum of the trees to a prediction. CUDA's exp may differ from the host's in the last bit.

enum Link { IDENTITY, EXP, LOGISTIC, DOUBLE_LOGISTIC, SOFTMAX, LOGISTIC_EACH, SORTED };

KERNEL(256) link_rows(i64 link, const double *totals, i64 n_rows, i64 n_outputs, double divisor, double *out) {
    i64 row = grid_thread();
    if (row >= n_rows) return;
    if (link == LOGISTIC || link == DOUBLE_LOGISTIC) {
        double score = totals[row] * (link == LOGISTIC ? 1 : 2);
        double small_odds = exp(-fabs(score)), likelier = 1 / (1 + small_odds);
        out[2 * row + (score > 0)] = likelier, out[2 * row + (score <= 0)] = small_odds * likelier;
        return;
    }
    totals += row * n_outputs, out += row * n_outputs;
    if (link == SOFTMAX) {
        double top = totals[0], normaliser = 0;
        for (int output = 0; output < n_outputs; output++) top = maximum(totals[output], top);
        for (int output = 0; output < n_outputs; output++)
            normaliser += out[output] = exp(totals[output] - top);
        for (int output = 0; output < n_outputs; output++) out[output] /= normaliser;
        return;
    }
    for (int output = 0; output < n_outputs; output++) {
        double total = totals[output];
        int place = output;
        for (; link == SORTED && place > 0 && out[place - 1] > total; place--) out[place] = out[place - 1];
        out[place] = link == EXP ? exp(total) : link == LOGISTIC_EACH ? 1 / (1 + exp(-total)) : total / divisor;
    }
}
