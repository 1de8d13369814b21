"""Arcs: the sections of boundary between junctions. Each is stored once, for both its sides."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fieldseg.core.windows import GridKey
from fieldseg.polygons.jit import compile_allocating_helper, compile_kernel
from fieldseg.storage.chunk_store import ChunkStore

# The columns of `Arcs.table`. START and END number pixel corners. An arc runs so that its LEFT
# label is the greater. STRENGTH and EXCESS_MASS are summed over its pixel SIDES, and ID is the lowest of those.
ID, START, END, FROM_JUNCTION, TO_JUNCTION, LEFT, RIGHT, STRENGTH, EXCESS_MASS, SIDES, POINTS = range(11)
COLUMNS = 11
# Points are whole numbers of this fraction of a pixel, so that they are exact anywhere in a raster.
SUBPIXELS = 16


class Arcs(NamedTuple):
    table: np.ndarray
    points: np.ndarray
    """(n, 2) int32 x and y of every arc in turn. A loop without a junction is left unclosed."""

    @property
    def offsets(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self.table[:, POINTS])])

    def compute_bounds(self) -> np.ndarray:
        """Return (n, 4) left, top, right and bottom, in whole pixels."""
        starts = self.offsets[:-1]
        corners = [extreme.reduceat(self.points, starts) for extreme in (np.minimum, np.maximum)]
        return np.hstack(corners) // SUBPIXELS

    def select_rows(self, rows: np.ndarray, offsets: np.ndarray | None = None) -> Arcs:
        counts = self.table[rows, POINTS]
        starts = (self.offsets if offsets is None else offsets)[:-1][rows]
        return Arcs(self.table[rows], self.points.take(concatenate_ranges(starts, counts), axis=0))


def concatenate_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return ``arange(start, start + count)`` for each pair, concatenated."""
    return np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())


def concatenate_arcs(parts: Sequence[Arcs]) -> Arcs:
    return Arcs(np.concatenate([p.table for p in parts]), np.concatenate([p.points for p in parts]))


def load_arcs(scratch: ChunkStore, key: GridKey) -> Arcs:
    """Load the arcs that lie in or near a chunk, or that bound a field which starts in it."""
    arcs = concatenate_arcs(
        [Arcs(*scratch.load_arrays(name, key)) for name in ("own", "shared") if scratch.has_arrays(name, key)]
    )
    return arcs.select_rows(np.argsort(arcs.table[:, ID]))


def is_complete(table: np.ndarray) -> np.ndarray:
    ends_at_junctions = (table[:, FROM_JUNCTION] & table[:, TO_JUNCTION]).astype(bool)
    return ends_at_junctions | (table[:, START] == table[:, END])


def join_arcs(pieces: Arcs) -> Arcs:
    """Chain pieces end to start, as far as the junctions. Joins pixel sides, and later chunks."""
    table = pieces.table
    if not len(table):
        return pieces
    continuing = np.flatnonzero(table[:, FROM_JUNCTION] == 0)
    continuing = np.append(continuing[np.argsort(table[continuing, START], kind="stable")], -1)
    starts = table[continuing[:-1], START]
    indexes = np.searchsorted(starts, table[:, END])
    following = np.where(np.append(starts, -1)[indexes] == table[:, END], continuing[indexes], -1)
    return Arcs(*_chain_pieces(table, pieces.points, pieces.offsets, following))


@compile_kernel
def _chain_pieces(
    table: np.ndarray, points: np.ndarray, offsets: np.ndarray, following: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    preceded, used = np.zeros(len(table), np.bool_), np.zeros(len(table), np.bool_)
    for piece in following:
        if piece >= 0:
            preceded[piece] = True
    joined, ordered = np.empty_like(table), np.empty_like(points)
    arcs = filled = 0
    # Chains with a beginning come first; what remains is loops.
    for loops in range(2):
        for first in range(len(table)):
            if used[first] or (preceded[first] and not loops):
                continue
            arc, piece, begin = joined[arcs], first, filled
            for column in range(COLUMNS):
                arc[column] = table[first, column] if column < STRENGTH else 0
            while piece >= 0 and not used[piece]:
                used[piece] = True
                arc[ID] = min(arc[ID], table[piece, ID])
                arc[END], arc[TO_JUNCTION] = table[piece, END], table[piece, TO_JUNCTION]
                for column in range(STRENGTH, COLUMNS):
                    arc[column] += table[piece, column]
                for point in range(offsets[piece], offsets[piece + 1]):
                    ordered[filled, 0], ordered[filled, 1] = points[point, 0], points[point, 1]
                    filled += 1
                piece = following[piece]
            if loops:
                # Where a loop was entered depends on the chunking, so its start must not matter.
                arc[START] = arc[END] = -1 - arc[ID]
                _rotate_to_top_point(ordered[begin:filled])
            arcs += 1
    return joined[:arcs].copy(), ordered


@compile_allocating_helper
def _rotate_to_top_point(loop: np.ndarray) -> None:
    top = 0
    for i in range(len(loop)):
        if (loop[i, 1], loop[i, 0]) < (loop[top, 1], loop[top, 0]):
            top = i
    original = loop.copy()
    for i in range(len(loop)):
        for axis in range(2):
            loop[i, axis] = original[(top + i) % len(loop), axis]
