"""Deep trees on a cluster: each worker has all the bins, and grows some of the trees."""

from collections.abc import Generator, Sequence
from contextlib import closing

from fastensemble.backends import cpu
from fastensemble.backends.dask.bins import ClusterBins
from fastensemble.backends.dask.crew import LEADER, Post
from fastensemble.backends.forest_task import ForestTask, TreeOrder
from fastensemble.model.trees import Trees


def grow_forest(
    bins: ClusterBins, task: ForestTask, orders: Sequence[TreeOrder], n_threads: int
) -> Generator[Trees, None, None]:
    """The trees, in order. The threads of all the workers take them in turn."""
    if not orders:  # a checkpoint had them all
        return
    crew, threads = bins.crew, bins.crew.mesh.roster.n_threads
    turns = [rank for thread in range(max(threads)) for rank, count in enumerate(threads) if thread < count]
    owners = [turns[at % len(turns)] for at in range(len(orders))]
    by_rank: list[list[TreeOrder]] = [[] for _ in set(owners)]
    for order, rank in zip(orders, owners, strict=True):
        by_rank[rank].append(order)
    number = bins.copies(len(by_rank))
    own_trees = crew.order(grow_trees, [(number, task, own) for own in by_rank])
    others_trees = crew.expect(rank for rank in owners if rank != LEADER)
    with closing(own_trees):
        for rank in owners:
            crew.mesh.require_open()
            yield next(own_trees if rank == LEADER else others_trees)
    crew.order_all(Post.release, number)


def grow_trees(
    post: Post, number: int, task: ForestTask, orders: list[TreeOrder]
) -> Generator[Trees, None, None]:
    """The leader reads its trees from the result. The others send theirs as they are finished."""
    trees = cpu.grow_forest(post[number], task, orders, post.n_threads)
    if post.mesh.rank != LEADER:
        with closing(trees):
            for tree in trees:
                post.mesh.send(LEADER, tree)
    return trees
