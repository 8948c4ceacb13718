"""What the stages of boosting share.

block : up to 32,768 consecutive rows. Each block keeps its own order of rows, as uint16.
span  : the stretch of a block's order that belongs to one node.
word  : a row's gradient, hessian and count of 1 as integers. A packed row has one int64, laid out
        [gradient 26 | hessian 26 | count 12]. A wide row has two: [gradient] and [hessian 52 | count 12].
tally : a thread's sums of words, by bin. It is drained into a histogram before a count can overflow.
histogram : for each feature, three runs of float64 cells: the gradients, hessians and counts of all the bins
        up to each one. They are integers times a power of two, so their sums are exact in any order.
"""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.heap import Heap
from fastensemble_kernels.cpu.team import Team
from fastensemble_kernels.layout import Bins, GrownNode
from fastensemble_kernels.structs import Records, Struct

LANES = 16  # rows, or cells, in one vector
MAX_BLOCK_ROWS = 32768
COUNT_BITS, GRADIENT_SHIFT = 12, 38
CHUNK_ROWS = 1 << (COUNT_BITS - 1)  # added to a tally between two checks for crowded cells
GRADIENT, HESSIAN, COUNT = range(3)
SUMS = 3
TRAINING, VALIDATION, PADDING = range(3)
CLAIMED_BLOCKS, ADDED_BLOCKS, STARTED_SHARES = range(3)
COUNTERS = 3
NONE = -1


class Rows(Struct):
    """Per-row data. Arrays with a run for each output have the stride of the bins."""

    n_rows: int
    first_row: int  # of this share, in the whole table
    stride: int
    n_outputs: int
    block_rows: int
    n_blocks: int
    role: NDArray[np.uint8]
    target: NDArray[np.float32]
    weight: NDArray[np.float32]  # may be null
    scores: NDArray[np.float32]
    gradients: NDArray[np.float32]
    hessians: NDArray[np.float32]
    spacing: int  # 1, or 2 if those two alternate a vector at a time, so that the words can overwrite them
    parameter: float  # the quantile, the Tweedie power, or Huber's delta in this round
    reported_delta: float  # Huber's delta in the reported loss, fixed so that rounds can be compared
    loss_scale: float
    block_loss: NDArray[np.int64]  # (n_blocks, 2): the training and the validation loss, times loss_scale
    block_peak: NDArray[np.float32]  # (n_outputs, n_blocks, 2): the largest |gradient| and hessian


class Panels(Struct):
    """The groups of features that are tallied together: the dense panels, then groups of sparse features."""

    count: int
    n_dense: int
    n_cells: int  # of them all
    first_slot: NDArray[np.int64]  # by panel, and one more
    first_cell: NDArray[np.int64]  # by slot, and one more; multiples of LANES
    tally_cell: NDArray[np.int64]  # by slot: where its bins start in a tally
    max_cells: int  # of one panel
    first_entry: NDArray[np.int64]  # by sparse panel
    row_start: NDArray[np.int32]  # (sparse panels, n_rows + 1), counted from first_entry
    entry_cell: NDArray[np.uint16]  # in a tally


class Rules(Struct):
    """The parameters of growth, and the addresses of the kernels that apply them."""

    max_leaves: int
    max_depth: int
    min_split_rows: int
    min_leaf_rows: int
    min_hessian: float
    min_gain: float
    n_columns: int  # that a tree draws
    max_features: int  # of those
    max_thresholds: int  # tried for one feature in one node, up to LANES; 0 for all
    monotone: NDArray[np.int8]  # by column; may be null
    sets: NDArray[np.int64]  # (n_set_words, columns): a bit for each set of interacting columns that holds it
    n_set_words: int
    l1: float
    l2: float
    smoothing: float  # in rows
    learning_rate: float
    max_step: float
    subsample: float
    word_bits: int
    total_row_bits: int  # the table has fewer than 2**total_row_bits rows
    weight_scale: float  # turns weights into integers
    guess_cost: int  # splits of the budget to set aside for each node that is expanded on a guess
    ranks_guesses: int  # whether only those that beat the next guess count, which makes for fewer batches
    draw_columns: int  # may be 0
    make_words: int
    partition: int
    build_histogram: int
    scan_panel: int
    scan_feature: int
    bound_children: int  # may be 0
    measure_leaf: int  # may be 0
    update_scores: int


class Split(Struct):
    """The best split of one node within one panel."""

    gain: float  # 0 if there is none
    tier: int  # 0 if its column was sampled, else that column's rank
    feature: int
    threshold: int
    missing_right: int
    saw_missing: int
    gradient: float  # sums of the left side
    hessian: float
    count: float


class Node(Struct):
    key: int  # a hash of the path from the root
    depth: int
    parent: int
    gradient: float
    hessian: float
    count: float
    step: float  # Newton's, in a histogram's units
    lower: float  # bounds on the step, which guide the search under monotonic constraints
    upper: float
    histogram: int  # its place in the pool, or NONE
    gain: float
    feature: int
    threshold: int
    missing_right: int
    saw_missing: int
    left_gradient: float
    left_hessian: float
    left_count: float
    left: int  # 0 until it is expanded; the right child follows the left one
    place: int  # in the finished tree, or NONE
    weight: int  # of a leaf's rows, as integers
    weight_below: int  # of those below the digits of its quantile that the line search has found
    quantile: int  # those digits


class Build(Struct):
    """A histogram to build from rows, and perhaps a sibling's to get by subtraction."""

    node: int
    sibling: int


class Share(Struct):
    """A task on one panel of one build. It takes blocks of rows for as long as its twins have left any."""

    build: int
    panel: int
    count: int  # of it and its twins
    first_partial: int


class Chunk(Struct):
    """A pass over some blocks of a node, CHUNK_ROWS rows at a time."""

    progress: NDArray[np.int64]  # of the build's panel
    block: int
    n_claimed: int  # blocks
    is_whole: int  # whether no other pass can claim any
    taken: int  # rows of the node in `block` that have been listed
    n_added: int  # rows of this pass, up to those in `rows`
    count: int
    rows: NDArray[np.int32]
    next_rows: NDArray[np.int32]
    features: NDArray[np.uint8]  # those of the panel in hand that the tree drew
    bins: NDArray[np.uint8]  # of `rows`, side by side
    words: NDArray[np.int64]


class Scratch(Struct):
    """One thread's buffers."""

    tally: NDArray[np.int64]
    drained: NDArray[np.uint8]  # by feature of the panel in hand
    chunk: Chunk
    near_bins: NDArray[np.uint8]
    near_words: NDArray[np.int64]
    spare_rows: NDArray[np.uint16]
    column: NDArray[np.uint8]  # a sparse feature, spelled out for one block
    leaf_sums: NDArray[np.int64]


class Grower(Struct):
    """One tree in the making."""

    team: Team
    bins: Bins
    panels: Panels
    rows: Rows
    rules: Rules
    scratch: Records[Scratch]
    shuffles: NDArray[np.uint8]

    stage: int
    output: int
    round_key: int
    key: int
    pause_after: int  # units of work
    defers_scans: int  # pause between building histograms and scanning them, so that shares can be summed
    defers_leaves: int  # stop when the splits are known, and leave the rest of the tree to the caller
    work: int
    cells_added: int  # totals over all the trees, for benchmarks
    rows_moved: int

    gradient_scale: float  # from a row's value to its integer
    hessian_scale: float
    gradient_unit: float  # from an integer to a histogram's float
    hessian_unit: float
    l1: float  # in a histogram's units
    l2: float
    min_hessian: float
    min_gain: float
    column: NDArray[np.int64]  # by feature: its column's number in this tree, which drew the first ones

    words: NDArray[np.int64]
    order: NDArray[np.uint16]
    spans: NDArray[np.int32]  # (nodes, n_blocks, 2)
    block_sums: NDArray[np.int64]  # (n_blocks, SUMS)
    residuals: NDArray[np.uint32]  # beside `order`
    residual_weights: NDArray[np.int64]
    leaf_sums: NDArray[np.int64]  # by place: what shares add up between the passes over a leaf; or null
    leaf_pass: int  # the one to make, if there are `leaf_sums`

    nodes: Records[Node]
    n_nodes: int
    frontier: Heap  # the leaves of the tree so far
    waiting: Heap  # nodes with a split that have not been expanded
    n_splits: int

    width: int  # the most nodes in a batch
    batch: NDArray[np.int64]
    batch_size: int
    n_row_tasks: int
    builds: Records[Build]
    n_builds: int
    shares: Records[Share]
    progress: NDArray[np.int64]  # (builds, panels, COUNTERS), which a panel's shares raise atomically
    found: Records[Split]  # (builds, 2, panels)
    partials: NDArray[np.float64]
    pool: NDArray[np.float64]
    pool_size: int
    free: NDArray[np.int64]
    n_free: int

    tree: Records[GrownNode]
    node_at: NDArray[np.int64]  # by place in the tree
