"""The overlapping windows that the network predicts, and their weighted blending."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from odc.geo.geobox import GeoBox

from fieldseg.core.windows import GridKey, Window

# The CRS origin is often at a half, a third or a quarter of a pixel, where rounding must not depend on the last bit.
_ROUNDING_BIAS = 0.1234


@dataclass(frozen=True)
class WindowGrid:
    """The windows of an unbounded lattice that intersect a raster. One starts every ``size - overlap`` pixels.

    Keys count from the first window that intersects the raster, so they are never negative.
    """

    height: int
    width: int
    size: int
    overlap: int
    anchor: tuple[int, int] = (0, 0)
    """The row and column, which may be outside the raster, at which one window starts."""

    @classmethod
    def from_geobox(cls, grid: GeoBox, size: int, overlap: int) -> WindowGrid:
        """Anchor the windows at the origin of the CRS, so that they do not depend on the raster's extent."""
        column, row = (math.floor(value + _ROUNDING_BIAS) for value in ~grid.transform @ (0, 0))
        return cls(grid.height, grid.width, size, overlap, (row, column))

    @property
    def stride(self) -> int:
        return self.size - self.overlap

    @property
    def extent(self) -> Window:
        return Window(0, 0, self.height, self.width)

    def group_by_chunk(self, keys: Iterable[GridKey], chunk_size: int) -> dict[GridKey, list[GridKey]]:
        """Group ``keys`` into squares of about ``chunk_size`` pixels, in row-major order."""
        groups = defaultdict(list)
        for key in keys:
            groups[key[0] * self.stride // chunk_size, key[1] * self.stride // chunk_size].append(key)
        return dict(sorted(groups.items()))

    def get_full_window(self, key: GridKey) -> Window:
        """Return the window of ``size`` pixels a side, which may extend beyond the raster."""
        top, left = (self._get_first_start(axis) + key[axis] * self.stride for axis in (0, 1))
        return Window(top, left, top + self.size, left + self.size)

    def get_window(self, key: GridKey) -> Window:
        """Return the part of the window that is inside the raster."""
        return self.get_full_window(key).intersect_with(self.extent)

    def iter_intersecting(self, region: Window) -> Iterator[GridKey]:
        top, left, bottom, right = region = region.intersect_with(self.extent)
        if 0 not in region.shape:
            yield from itertools.product(self._find_index_range(0, top, bottom), self._find_index_range(1, left, right))

    def _get_first_start(self, axis: int) -> int:
        return (self.anchor[axis] + self.size - 1) % self.stride - self.size + 1

    def _find_index_range(self, axis: int, start: int, stop: int) -> range:
        first_start = self._get_first_start(axis)
        return range((start - first_start - self.size) // self.stride + 1, -((first_start - stop) // self.stride))

    def compute_weights(self) -> np.ndarray:
        """Return the blending weights along one axis: a raised cosine over each overlap."""
        from_edge = np.minimum(np.arange(self.size), np.arange(self.size)[::-1]) + 0.5
        return (np.sin(np.minimum(from_edge / max(self.overlap, 0.5), 1) * np.pi / 2) ** 2).astype(np.float32)


def stitch_predictions(
    windows: WindowGrid, region: Window, predictions: Mapping[GridKey, np.ndarray], layer_count: int, nodata: int
) -> np.ndarray:
    """Return the weighted mean over ``region`` of (layer, y, x) integer predictions, NaN where all are ``nodata``.

    Windows are added in a fixed order, so a pixel's value does not depend on the region.
    """
    total = np.zeros((layer_count, *region.shape), np.float32)
    weight_sum = np.zeros(region.shape, np.float32)
    weights = windows.compute_weights()
    for key in sorted(predictions):
        window = windows.get_window(key)
        overlap = window.intersect_with(region)
        values = predictions[key][:, *overlap.get_slices_in(window)]
        rows, columns = overlap.get_slices_in(windows.get_full_window(key))
        weight = weights[rows, None] * weights[columns] * (values[0] != nodata)
        total[(slice(None), *overlap.get_slices_in(region))] += values * weight
        weight_sum[overlap.get_slices_in(region)] += weight
    with np.errstate(invalid="ignore"):
        return np.divide(total, weight_sum, out=total)
