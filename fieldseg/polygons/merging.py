"""Merge regions across their weakest contacts first.

A contact's weight is its mean boundary score, discounted if either region is small, because a weak line around a
few pixels is usually noise.

A merged contact is never weaker than the weaker of its parts. Two regions that are each other's
weakest contact will therefore merge regardless of other merges, so a chunk can make such merges
alone and leave the rest to the whole raster's graph, with the same result as a single pass.
"""

import numpy as np

from fieldseg.polygons.basins import FIRST, LENGTH, SCORE, SECOND, SIDE_INDEX
from fieldseg.polygons.jit import compile_helper, compile_in_place_kernel, compile_kernel, widen_integer

# The smallest regions need a score higher by this fraction, and those of SMALL_PX by half of it.
SMALL_PENALTY = 1.5
SMALL_PX = 150
_NEXT_IN_BUCKET = 2


def merge_regions(
    contacts: np.ndarray, pixels: np.ndarray, unresolved: np.ndarray, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the root of each region, and the mask of the contacts that remain between unresolved regions.

    An ``unresolved`` region depends on another chunk. It is not merged, and a region whose weakest
    contact is with one becomes unresolved too. All three arrays are changed in place.
    """
    # The kernels use plain arrays, because Numba's dict and heapq take seconds to compile.
    # Each contact adds at most two heap entries: its own, and that of the contact which absorbs it.
    region_count, contact_count = len(unresolved), len(contacts)
    parent, degree = np.arange(region_count), np.zeros(region_count, np.int64)
    buckets = np.full(1 << (4 * region_count).bit_length(), -1)
    links, heap = np.empty((contact_count, 3), np.int64), np.empty((2 * contact_count, 3))
    head = np.full(region_count, -1)
    _merge_weakest(contacts, pixels, unresolved, threshold, parent, degree, head, links, buckets, heap)
    while not np.array_equal(parent, grandparent := parent[parent]):
        parent = grandparent
    rows = np.flatnonzero(contacts[:, LENGTH])
    is_pending = np.zeros(contact_count, bool)
    is_pending[rows] = unresolved[contacts[rows, FIRST]] & unresolved[contacts[rows, SECOND]]
    return parent, is_pending


@compile_in_place_kernel
def _merge_weakest(
    contacts: np.ndarray,
    pixels: np.ndarray,
    unresolved: np.ndarray,
    threshold: float,
    parent: np.ndarray,
    degree: np.ndarray,
    head: np.ndarray,
    links: np.ndarray,
    buckets: np.ndarray,
    heap: np.ndarray,
) -> None:
    """Each region has a linked list of ends from ``head``. End 2k + side is followed by ``links[k, side]``."""
    for k in range(len(contacts)):
        if _register_contact(contacts, k, buckets, links) == k:
            for side in range(2):
                region = contacts[k, side]
                links[k, side], head[region] = head[region], 2 * k + side
                degree[region] += 1
    size = widen_integer(0)
    for k in range(len(contacts)):
        if contacts[k, LENGTH]:
            size = _push_contact(heap, size, contacts, pixels, k, threshold)

    while size:
        weight, side_index, k = heap[0, 0], heap[0, 1], int(heap[0, 2])
        size = _pop_contact(heap, size)
        if not contacts[k, LENGTH]:
            continue
        if weight != _compute_weight(contacts, pixels, k) or side_index != contacts[k, SIDE_INDEX]:
            size = _push_contact(heap, size, contacts, pixels, k, threshold)
            continue
        retained, absorbed = contacts[k, FIRST], contacts[k, SECOND]
        if unresolved[retained] or unresolved[absorbed]:
            unresolved[retained] = unresolved[absorbed] = True
            continue
        if degree[retained] < degree[absorbed]:
            retained, absorbed = absorbed, retained
        _unregister_contact(contacts, k, buckets, links)
        parent[absorbed], contacts[k, LENGTH] = retained, 0
        pixels[retained] += pixels[absorbed]
        end = head[absorbed]
        while end >= 0:
            moved, side = end >> 1, end & 1
            next_end = links[moved, side]
            if contacts[moved, LENGTH]:
                _unregister_contact(contacts, moved, buckets, links)
                contacts[moved, side] = retained
                owner = _register_contact(contacts, moved, buckets, links)
                if owner == moved:
                    links[moved, side], head[retained] = head[retained], end
                    degree[retained] += 1
                else:
                    size = _push_contact(heap, size, contacts, pixels, owner, threshold)
            end = next_end


@compile_helper
def _compute_weight(contacts: np.ndarray, pixels: np.ndarray, k: int) -> float:
    smaller = min(pixels[contacts[k, FIRST]], pixels[contacts[k, SECOND]])
    return contacts[k, SCORE] / contacts[k, LENGTH] / (1 + SMALL_PENALTY * SMALL_PX / (SMALL_PX + smaller))


@compile_helper
def _push_contact(
    heap: np.ndarray, size: int, contacts: np.ndarray, pixels: np.ndarray, k: int, threshold: float
) -> int:
    """Add contact ``k`` to the binary heap of (weight, side index, k) if it is weak enough. Return the new size."""
    weight, side_index, slot = _compute_weight(contacts, pixels, k), float(contacts[k, SIDE_INDEX]), size
    if weight >= threshold:
        return size
    while slot and not _precedes(heap, (slot - 1) >> 1, weight, side_index):
        _copy_entry(heap, (slot - 1) >> 1, slot)
        slot = (slot - 1) >> 1
    heap[slot, 0], heap[slot, 1], heap[slot, 2] = weight, side_index, k
    return size + 1


@compile_helper
def _pop_contact(heap: np.ndarray, size: int) -> int:
    last, slot = size - 1, widen_integer(0)
    while 2 * slot + 1 < last:
        child = 2 * slot + 1
        if child + 1 < last and _precedes(heap, child + 1, heap[child, 0], heap[child, 1]):
            child += 1
        if not _precedes(heap, child, heap[last, 0], heap[last, 1]):
            break
        _copy_entry(heap, child, slot)
        slot = child
    _copy_entry(heap, last, slot)
    return last


@compile_helper
def _precedes(heap: np.ndarray, slot: int, weight: float, side_index: float) -> bool:
    return heap[slot, 0] < weight or (heap[slot, 0] == weight and heap[slot, 1] < side_index)


@compile_helper
def _copy_entry(heap: np.ndarray, source: int, target: int) -> None:
    heap[target, 0], heap[target, 1], heap[target, 2] = heap[source, 0], heap[source, 1], heap[source, 2]


@compile_helper
def _find_bucket(contacts: np.ndarray, k: int, buckets: np.ndarray) -> int:
    first, second = contacts[k, FIRST], contacts[k, SECOND]
    return (3 * (first + second) + 40_503 * abs(first - second)) & (len(buckets) - 1)


@compile_helper
def _register_contact(contacts: np.ndarray, k: int, buckets: np.ndarray, links: np.ndarray) -> int:
    """Record contact ``k`` in the hash table, or add it to the one that joins the same regions. Return that row."""
    first, second, bucket = contacts[k, FIRST], contacts[k, SECOND], _find_bucket(contacts, k, buckets)
    owner = buckets[bucket]
    while owner >= 0:
        other = contacts[owner, FIRST]
        if other + contacts[owner, SECOND] == first + second and (other - first) * (other - second) == 0:
            contacts[owner, SCORE] += contacts[k, SCORE]
            contacts[owner, LENGTH] += contacts[k, LENGTH]
            contacts[owner, SIDE_INDEX] = min(contacts[owner, SIDE_INDEX], contacts[k, SIDE_INDEX])
            contacts[k, LENGTH] = 0
            return owner
        owner = links[owner, _NEXT_IN_BUCKET]
    links[k, _NEXT_IN_BUCKET], buckets[bucket] = buckets[bucket], k
    return k


@compile_helper
def _unregister_contact(contacts: np.ndarray, k: int, buckets: np.ndarray, links: np.ndarray) -> None:
    bucket = _find_bucket(contacts, k, buckets)
    previous = buckets[bucket]
    if previous == k:
        buckets[bucket] = links[k, _NEXT_IN_BUCKET]
        return
    while links[previous, _NEXT_IN_BUCKET] != k:
        previous = links[previous, _NEXT_IN_BUCKET]
    links[previous, _NEXT_IN_BUCKET] = links[k, _NEXT_IN_BUCKET]


@compile_kernel
def label_components(pairs: np.ndarray, count: int) -> np.ndarray:
    """Return, for each of ``count`` regions, the lowest index that ``pairs`` connect it to."""
    parent = np.arange(count)
    for k in range(len(pairs)):
        first, second = pairs[k, 0], pairs[k, 1]
        while parent[first] != first:
            parent[first] = parent[parent[first]]
            first = parent[first]
        while parent[second] != second:
            parent[second] = parent[parent[second]]
            second = parent[second]
        parent[max(first, second)] = min(first, second)
    for region in range(count):
        parent[region] = parent[parent[region]]
    return parent
