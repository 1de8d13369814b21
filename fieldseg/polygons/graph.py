"""The region adjacency graph of a window, assembled from the parts that the chunks measured."""

from dataclasses import dataclass

import numpy as np

from fieldseg.core.windows import Window
from fieldseg.polygons.jit import compile_in_place_kernel
from fieldseg.polygons.measurement import EDGE_COLUMNS, LENGTH, MEASURED
from fieldseg.polygons.plan import NODATA, NOT_FIELD, VectorizationPlan


@dataclass(frozen=True)
class RegionGraph:
    """Regions in ascending order of their keys, and the edges between them in ascending order of their ends."""

    keys: np.ndarray
    sums: np.ndarray
    """The columns of `fieldseg.polygons.regions`."""
    moments: np.ndarray
    perimeters: np.ndarray
    """For each region, the sum of all its edges, including those with background and nodata."""
    exposures: np.ndarray
    """For each region, the length of its edges with background and with nodata."""
    interiors: np.ndarray
    """For each region, the sum of the edges that merging has removed from it."""
    is_uncertain: np.ndarray
    """Whether a region may depend on pixels outside the window."""
    ends: np.ndarray
    """(edge, 2) region indexes, the greater first."""
    edges: np.ndarray

    def contract_regions(self, roots: np.ndarray) -> tuple[RegionGraph, np.ndarray]:
        """Merge each region into ``roots``, the lowest index of its group. Also return each region's new index."""
        is_root = roots == np.arange(len(roots))
        indexes, count = (np.cumsum(is_root) - 1)[roots], int(is_root.sum())
        ends = indexes[self.ends]
        is_removed = ends[:, 0] == ends[:, 1]
        removed = sum_rows(self.edges, np.where(is_removed, ends[:, 0], -1), count)
        graph = RegionGraph(
            self.keys[is_root],
            sum_rows(self.sums, indexes, count),
            sum_rows(self.moments, indexes, count),
            sum_rows(self.perimeters, indexes, count) - 2 * removed,
            sum_rows(self.exposures, indexes, count),
            sum_rows(self.interiors, indexes, count) + removed,
            np.bincount(indexes, self.is_uncertain, count) > 0,
            *_combine_edges(ends, self.edges, ~is_removed, count),
        )
        return graph, indexes

    def dilate_mask(self, mask: np.ndarray) -> np.ndarray:
        """Return the regions of ``mask`` and their neighbours."""
        dilated = mask.copy()
        dilated[self.ends[mask[self.ends[:, 0]] | mask[self.ends[:, 1]]]] = True
        return dilated


def load_graph(plan: VectorizationPlan, window: Window) -> RegionGraph:
    """Load the regions that intersect ``window``. Those that reach its outermost pixels are uncertain."""
    parts = []
    for key in plan.chunks.iter_intersecting(window):
        if plan.scratch.has_arrays(MEASURED, key):
            keys, sums, moments, bounds, labels, edges = plan.scratch.load_arrays(MEASURED, key)
            rows = ((bounds[:, :2] < window[2:]) & (bounds[:, 2:] > window[:2])).all(axis=1)
            edge_rows = rows[np.searchsorted(keys, labels[:, 0])]
            parts.append((keys[rows], sums[rows], moments[rows], bounds[rows], labels[edge_rows], edges[edge_rows]))
    keys, sums, moments, bounds, labels, edges = map(np.concatenate, zip(*parts, strict=True))
    del parts
    keys, first_rows, indexes = np.unique(keys, return_index=True, return_inverse=True)
    count = len(keys)
    is_truncated = ((bounds[:, :2] <= window[:2]) | (bounds[:, 2:] >= window[2:])).any(axis=1)
    ends = np.searchsorted(keys, labels)
    is_internal = keys[ends[:, 1]] == labels[:, 1]
    exposures = edges[:, LENGTH, None] * (labels[:, 1, None] == [NOT_FIELD, NODATA])
    return RegionGraph(
        keys,
        sums[first_rows],
        sum_rows(moments, indexes, count),
        sum_rows(edges, ends[:, 0].copy(), count) + sum_rows(edges, np.where(is_internal, ends[:, 1], -1), count),
        sum_rows(exposures, ends[:, 0].copy(), count),
        np.zeros((count, EDGE_COLUMNS), np.int64),
        np.bincount(indexes, is_truncated, count) > 0,
        *_combine_edges(ends, edges, is_internal, count),
    )


def _combine_edges(ends: np.ndarray, edges: np.ndarray, mask: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct ends among the edges of ``mask``, and the sum of the edges that have them."""
    codes = np.maximum(ends[:, 0], ends[:, 1]) * count + np.minimum(ends[:, 0], ends[:, 1])
    indexes = np.full(len(ends), -1)
    codes, indexes[mask] = np.unique(codes[mask], return_inverse=True)
    return np.column_stack(np.divmod(codes, max(count, 1))), sum_rows(edges, indexes, len(codes))


def sum_rows(table: np.ndarray, indexes: np.ndarray, count: int) -> np.ndarray:
    """Return ``count`` rows, each the sum of the rows of ``table`` with its index. Negative indexes are skipped."""
    totals = np.zeros((count, table.shape[1]), np.int64)
    _add_rows(np.ascontiguousarray(table), indexes, totals)
    return totals


@compile_in_place_kernel
def _add_rows(table: np.ndarray, indexes: np.ndarray, totals: np.ndarray) -> None:
    for row in range(len(table)):
        if indexes[row] >= 0:
            for column in range(table.shape[1]):
                totals[indexes[row], column] += table[row, column]
