// Growing one tree, best leaf first, with many nodes in a step. One block makes all the decisions.
//
// The order holds the first max_leaves - 1 known splits. A new split joins it after its parent, before the
// first split that it beats; that is when a priority queue would give it up. Those that are pushed off the
// end were wrong guesses. When none is waiting, the order is the sequence of splits of the CPU's tree.

constexpr int PLANNERS = MAX_NEW_NODES;
constexpr int CREW = 8;  // threads that share a new node
constexpr int NOWHERE = 0x7FFFFFFF;

// The splits of the new nodes.
struct Arrivals {
    i64 key[MAX_NEW_NODES];
    float gain[MAX_NEW_NODES];
    int before[MAX_NEW_NODES];  // the old position that it comes before, or NOWHERE
    int rank[MAX_NEW_NODES];    // among the arrivals
    int sorted_before[MAX_NEW_NODES];
    bool is_waiting[MAX_NEW_NODES];
};

DEVICE bool precedes(float gain, i64 key, float other_gain, i64 other_key) {
    return gain > other_gain || (gain == other_gain && key > other_key);
}

// Newton's step, as if there were further rows, of total hessian `pull`, that ask for the parent's.
DEVICE double pulled_step(const Grower &grower, const Scales &scales, const Sums &sums, double pull,
                          double parent_step) {
    double gradient = shrunk(grower, scales, sums.gradient * scales.gradient_unit),
           hessian = sums.hessian * scales.hessian_unit;
    return (pull * parent_step - gradient) / (maximum(hessian + scales.l2, scales.min_hessian) + pull);
}

DEVICE double child_step(const Grower &grower, const Scales &scales, const Node &parent, const Sums &child) {
    const Rules &rules = grower.rules;
    if (rules.smoothing == 0) return pulled_step(grower, scales, child, 0, 0);
    double row_hessian = minimum(parent.sums.hessian * scales.hessian_unit / parent.sums.count,
                                 scales.hessian_scale * scales.hessian_unit);
    double parent_step = parent.depth ? parent.step : pulled_step(grower, scales, parent.sums, 0, 0);
    return pulled_step(grower, scales, child, rules.smoothing * row_hessian, parent_step);
}

// Gives each new node the best split of its groups, and finds where that joins the order.
DEVICE void block_adopt_splits(const Grower &grower, const Progress &progress, Arrivals &arrivals) {
    int n_new = progress.n_nodes - progress.first_new, groups = n_groups(grower), member = threadIdx.x % CREW;
    for (int first = warp() * WARP / CREW; first < n_new; first += PLANNERS / CREW) {
        int index = minimum(first + lane() / CREW, n_new - 1), task = 0, before = progress.n_ordered;
        Node &node = grower.nodes[progress.first_new + index];
        i64 key = node.key, count = node.sums.count;
        int depth = node.depth,
            start = index + progress.first_new ? grower.nodes[node.parent].position + 1 : 0;
        u64 merit = 0;
        for (int rival = index * groups + member; rival < (index + 1) * groups; rival += CREW)
            if (u64 rival_merit = grower.found_merit[rival]; rival_merit > merit)
                merit = rival_merit, task = rival;
        u64 top = warp_reduce<CREW>(merit, Larger());
        task = warp_reduce<CREW>(merit == top ? task : 0, Larger());
        Split split = top ? grower.found[task] : Split{};
        if (gains_too_little(grower, progress.scales, split.gain)) top = 0, split = {};
        for (int at = start + member; top && at < before; at += CREW)
            if (precedes(split.gain, key, grower.order[at].gain, grower.order[at].key)) before = at;
        before = warp_reduce<CREW>(before, Smaller());
        if (member == 0 && first + lane() / CREW < n_new) {
            node.split = split;
            arrivals.key[index] = key, arrivals.gain[index] = split.gain,
            arrivals.before[index] = top ? before : NOWHERE;
            arrivals.is_waiting[index] =
                can_split(grower.rules, depth + 1, maximum(split.left.count, count - split.left.count));
        }
    }
    __syncthreads();
}

// Returns the number of new nodes that have a split.
DEVICE int block_rank_arrivals(int n_new, Arrivals &arrivals) {
    for (int first = warp() * WARP / CREW; first < n_new; first += PLANNERS / CREW) {
        int index = minimum(first + lane() / CREW, n_new - 1), before = arrivals.before[index], rank = 0;
        for (int other = threadIdx.x % CREW; other < n_new; other += CREW) {
            bool is_better = precedes(arrivals.gain[other], arrivals.key[other], arrivals.gain[index],
                                      arrivals.key[index]);
            rank += arrivals.before[other] < before || (arrivals.before[other] == before && is_better);
        }
        rank = warp_reduce<CREW>(rank, Add());
        if (threadIdx.x % CREW == 0 && first + lane() / CREW < n_new && before != NOWHERE)
            arrivals.rank[index] = rank, arrivals.sorted_before[rank] = before;
    }
    return __syncthreads_count(threadIdx.x < n_new && arrivals.before[threadIdx.x] != NOWHERE);
}

DEVICE void put(const Grower &grower, const Entry &entry, int position) {
    bool fits = position < grower.rules.max_leaves - 1;
    if (fits) grower.order[position] = entry;
    grower.nodes[entry.node].position = fits ? position : NONE;
}

// Moves the old splits back, starting with the last, and puts the new ones in the gaps.
DEVICE void block_merge_arrivals(const Grower &grower, Progress &progress, Arrivals &arrivals) {
    int n_new = progress.n_nodes - progress.first_new, n_arrivals = block_rank_arrivals(n_new, arrivals);
    if (n_arrivals == 0) return;
    for (int stop = progress.n_ordered; stop > arrivals.sorted_before[0]; stop -= PLANNERS) {
        int at = stop - 1 - threadIdx.x, n_ahead = 0;
        for (int step = MAX_NEW_NODES; step; step /= 2)
            if (n_ahead + step <= n_arrivals && arrivals.sorted_before[n_ahead + step - 1] <= at)
                n_ahead += step;
        Entry entry = n_ahead ? grower.order[at] : Entry{};
        __syncthreads();
        if (n_ahead) put(grower, entry, at + n_ahead);
    }
    if (int index = threadIdx.x; index < n_new && arrivals.before[index] != NOWHERE) {
        Entry entry = {arrivals.key[index], arrivals.gain[index], progress.first_new + index,
                       arrivals.is_waiting[index]};
        put(grower, entry, arrivals.before[index] + arrivals.rank[index]);
    }
    progress.n_ordered = minimum<i64>(progress.n_ordered + n_arrivals, grower.rules.max_leaves - 1);
    __syncthreads();
}

// Takes the first waiting splits, and returns their number. The very first is no guess, and guesses must
// leave enough nodes for a tree of such. The children of the tree's last split need no search.
DEVICE int block_choose_batch(const Grower &grower, Progress &progress, int *batch) {
    __shared__ int first_position;
    const Rules &rules = grower.rules;
    i64 spare = rules.max_expansions - progress.n_nodes / 2 - (rules.max_leaves - progress.n_settled);
    int most = minimum(rules.width, 1 + spare), stop = minimum<i64>(progress.n_ordered, rules.max_leaves - 2),
        size = 0;
    for (int first = progress.n_settled; first < stop && size < most; first += PLANNERS) {
        int at = first + threadIdx.x;
        Entry entry = at < stop ? grower.order[at] : Entry{};
        Tally<int> tally = block_tally(entry.is_waiting);
        if (int index = size + tally.before; entry.is_waiting && index < most) {
            batch[index] = entry.node, grower.order[at].is_waiting = false;
            if (index == 0) first_position = at;
        }
        size = minimum(size + tally.total, most);
    }
    __syncthreads();
    if (size) progress.n_settled = first_position + 1;
    return size;
}

// A thread makes the children of one node. The smaller one is a build, and the other gets the rest.
DEVICE void block_expand_batch(const Grower &grower, Progress &progress, const int *batch, int size) {
    bool is_busy = threadIdx.x < size;
    int number = is_busy ? batch[threadIdx.x] : 0, left = progress.n_nodes + 2 * threadIdx.x;
    Node node = grower.nodes[number];
    Sums sides[2] = {node.split.left, right_of(node)};
    bool has_histogram = number >= progress.first_new, is_left_small = sides[0].count <= sides[1].count;
    bool is_build[2] = {!has_histogram || is_left_small, !has_histogram || !is_left_small};
    i64 needs = 0;  // [builds 32 | rows 32]
    UNROLLED(side, 2) needs += is_busy && is_build[side] ? 1ll << 32 | sides[side].count : 0;
    Tally<i64> tally = block_tally(needs);

    progress.step++, progress.first_new = progress.n_nodes, progress.n_nodes += 2 * size;
    progress.n_builds = tally.total >> 32, progress.n_listed = int(tally.total);
    if (!is_busy) return;
    int next_build = tally.before >> 32, start = int(tally.before);
    UNROLLED(side, 2) {
        int slot = 2 * (progress.step % 2 * grower.rules.width + threadIdx.x) + side,
            count = sides[side].count;
        int parent_slot = is_build[side] ? NONE : node.slot;
        double step = grower.rules.smoothing ? child_step(grower, progress.scales, node, sides[side]) : 0;
        grower.nodes[left + side] = {sides[side], {},   mix(node.key, side), step, node.depth + 1, number, 0,
                                     NONE,        slot, parent_slot};
        grower.routes[left + side] = staying_in(left + side);
        grower.cursors[2 * threadIdx.x + side] = start;
        if (is_build[side]) grower.builds[next_build++] = {start, count, slot}, start += count;
    }
    bound_children(grower, progress.scales, number, node.split.feature, sides, left);
    grower.nodes[number].left = left;
    const Split &split = node.split;
    auto list = [&](int side) { return short(is_build[side] ? 2 * int(threadIdx.x) + side : NONE); };
    grower.routes[number] = {u32(split.feature), u16(split.missing_right),
                             u16(split.threshold - split.missing_right), u32(left), list(0), list(1)};
}

template <bool IS_ROOT> DEVICE void plan_step(const Grower &grower) {
    __shared__ Arrivals arrivals;
    __shared__ int batch[MAX_NEW_NODES / 2];
    Progress progress = *grower.progress;
    if (!is_due<IS_ROOT>(progress)) return;
    block_adopt_splits(grower, progress, arrivals);
    block_merge_arrivals(grower, progress, arrivals);
    int size = block_choose_batch(grower, progress, batch);
    if (size) block_expand_batch(grower, progress, batch, size);
    progress.stage = size ? GROWING : GROWN, progress.n_steps += size > 0;
    if (threadIdx.x == 0) *grower.progress = progress;
}

KERNEL(PLANNERS, 1) plan_first_step(Grower grower) { plan_step<true>(grower); }
KERNEL(PLANNERS, 1) plan_next_step(Grower grower) { plan_step<false>(grower); }

// A node's place in the finished tree, or that of its nearest ancestor there. Left children have odd numbers.
DEVICE int find_place(const Grower &grower, int number) {
    while (number) {
        int parent = grower.nodes[number].parent, position = grower.nodes[parent].position;
        if (position != NONE) return 2 * position + 2 - number % 2;
        number = parent;
    }
    return 0;
}

DEVICE void write_leaf(const Grower &grower, const Scales &scales, GrownNode *tree, int place, i64 count,
                       double step) {
    step =
        step * (scales.hessian_scale * scales.hessian_unit) / (scales.gradient_scale * scales.gradient_unit);
    float value =
        minimum(grower.rules.max_step, maximum(-grower.rules.max_step, grower.rules.learning_rate * step));
    tree[place] = {LEAF, 0, 0, 0, double(count), 0, value};
    grower.forks[place] = {0, 0, 0, 0, value};
}

// Writes the split at one position, and those of its children that are leaves.
DEVICE void write_split(const Grower &grower, const Scales &scales, GrownNode *tree, int position) {
    int number = grower.order[position].node, place = find_place(grower, number), left = 2 * position + 1;
    Node node = grower.nodes[number];
    const Split &split = node.split;
    Sums sides[2] = {split.left, right_of(node)};
    double per_gradient = scales.gradient_scale * scales.gradient_unit,
           per_hessian = scales.hessian_scale * scales.hessian_unit;
    double gain = split.gain * per_hessian / (per_gradient * per_gradient);
    int missing_right = split.saw_missing ? split.missing_right : sides[1].count > sides[0].count;
    tree[place] = {split.feature, left, split.threshold, missing_right, double(node.sums.count), gain, 0};
    grower.forks[place] = {split.feature, left, u16(split.threshold), u16(missing_right), 0};
    UNROLLED(side, 2) {
        grower.measures[left + side] = {0, 0, 0, 0, place};
        if (!node.left || grower.nodes[node.left + side].position == NONE)
            write_leaf(grower, scales, tree, left + side, sides[side].count,
                       child_step(grower, scales, node, sides[side]));
    }
}

KERNEL(PLANNERS, 1) finish_tree(Grower grower) {
    Progress progress = *grower.progress;
    __syncthreads();
    progress.has_new_tree = progress.stage == GROWN;
    if (progress.has_new_tree) {
        GrownNode *tree = grower.trees + progress.n_trees * 2 * grower.rules.max_leaves;
        for (int position = threadIdx.x; position < progress.n_ordered; position += PLANNERS)
            write_split(grower, progress.scales, tree, position);
        for (int number = PLANNERS - 1 - threadIdx.x; number < progress.n_nodes; number += PLANNERS)
            grower.place_of[number] = find_place(grower, number);
        if (threadIdx.x == 0) {
            const Sums &all = grower.nodes[0].sums;
            if (progress.n_ordered == 0)
                write_leaf(grower, progress.scales, tree, 0, all.count,
                           pulled_step(grower, progress.scales, all, 0, 0));
            grower.measures[0] = {0, 0, 0, 0, NONE};
            grower.tree_sizes[progress.n_trees] = 2 * progress.n_ordered + 1;
            UNROLLED(k, 2) grower.rows.peaks[progress.n_trees % int(grower.rows.n_outputs) * 2 + k] = 0;
        }
        progress.stage = NEW_TREE, progress.n_trees++, progress.guessed = {};
    }
    if (threadIdx.x == 0) *grower.progress = progress;
}
