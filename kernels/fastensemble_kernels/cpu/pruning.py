"""Weakest-link pruning: the price of a leaf at which each split stops paying for itself.

A block is a connected set of splits that are pruned together, at a price of its mean gain. The strongest
block cannot outlast the block above it, so it joins that one, unless that one's price is settled already.
"""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.heap import Heap, pop, push
from fastensemble_kernels.jit import inline, kernel
from fastensemble_kernels.structs import Records, Struct

UNSETTLED = -1.0


class Offer(Struct):
    gain: float  # the mean of a block, when it was queued
    key: int  # its top split


class Blocks(Struct):
    """By split. A split comes after its parent, and the root is its own parent."""

    count: int
    parent: NDArray[np.int64]
    top: NDArray[np.int64]  # a higher split of the same block; starts as the split itself
    gain: NDArray[np.float64]  # starts as the split's own; in a top, the block's total
    size: NDArray[np.float64]  # starts as 1
    price: NDArray[np.float64]  # the result; starts as UNSETTLED
    offers: Records[Offer]  # room for two for each split
    queue: Heap


@inline
def _top_of(blocks: Blocks, split: int) -> int:
    top = blocks.top
    while top[split] != split:
        top[split] = top[top[split]]
        split = top[split]
    return split


@inline
def _queue_block(blocks: Blocks, top: int, place: int) -> None:
    offer = blocks.offers[place]
    offer.gain, offer.key = blocks.gain[top] / blocks.size[top], top
    push(blocks.queue, blocks.offers, place)


@kernel
def price_splits(blocks: Blocks) -> None:
    price, n_offers = blocks.price, blocks.count
    for split in range(blocks.count):
        _queue_block(blocks, split, split)
    while blocks.queue.size:
        offer = blocks.offers[pop(blocks.queue, blocks.offers)]
        split = offer.key
        if blocks.top[split] != split or price[split] != UNSETTLED:
            continue  # a stronger offer of the same block came first
        above = _top_of(blocks, blocks.parent[split])
        if split == 0 or price[above] != UNSETTLED:
            price[split] = offer.gain
        else:
            blocks.top[split] = above
            blocks.gain[above] += blocks.gain[split]
            blocks.size[above] += blocks.size[split]
            _queue_block(blocks, above, n_offers)
            n_offers += 1
    for split in range(blocks.count):
        price[split] = min(price[_top_of(blocks, split)], price[blocks.parent[split]])
