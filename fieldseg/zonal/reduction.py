"""Gather the pixels of nearby fields on each date, and reduce them to statistics."""

import math

import numpy as np
import shapely

from fieldseg.core.windows import ChunkGrid, Window
from fieldseg.imagery.stack import Stack
from fieldseg.polygons.jit import compile_in_place_kernel, compile_kernel
from fieldseg.zonal.rasterization import PixelRuns, rasterize_polygons
from fieldseg.zonal.variables import INDICES, MOMENT_STATISTICS, Variables, parse_percentile

_MAX_WINDOW_SIZE_PX = 2048


def compute_statistics(
    stack: Stack, date_groups: list[list[int]], polygons: np.ndarray, variables: Variables, *, keep_edges: bool
) -> np.ndarray:
    """Return (polygon, date, column): the clear fraction, the clear pixel count, and ``variables.column_names``.

    Args:
        stack: The prepared imagery.
        date_groups: The time indices of each date. A pixel comes from the first in which it is clear.
        polygons: Valid polygons in pixel coordinates.
        variables: The bands, indices and statistics.
        keep_edges: As for `rasterize_polygons`.
    """
    pixel_runs = rasterize_polygons(polygons, keep_edges=keep_edges)
    windows, offsets = _plan_windows(stack, polygons, pixel_runs), pixel_runs.offsets
    results = np.full((len(polygons), len(date_groups), 2 + len(variables.column_names)), np.nan)
    results[..., :2] = 0
    has_data = [stack.find_layers_with_data(window) for window in windows]
    values = np.empty((len(stack.bands), offsets[-1]), np.float32)
    for date_index, group in enumerate(date_groups):
        reads = [
            (w, time) for w, is_present in zip(windows, has_data, strict=True) for time in group if is_present[time]
        ]
        if not reads:
            continue
        values.fill(np.nan)
        for window, time_index in reads:
            pixels = np.ascontiguousarray(stack.read(window, time_index), np.float32)
            _gather_pixels(pixels, window.top, window.left, pixel_runs.runs, values)
        clear_counts = np.add.reduceat(~np.isnan(values[0]), offsets[:-1], dtype=np.int64)
        columns = [clear_counts / np.diff(offsets), clear_counts]
        for band_values in values:
            columns += _reduce_variable(band_values, offsets, variables.statistics)
        for name, band_indices in variables.index_bands.items():
            index_values = INDICES[name].formula(*(values[band_index] for band_index in band_indices))
            columns += _reduce_variable(index_values, offsets, variables.statistics)
        results[:, date_index] = np.column_stack(columns)
    return results


def _plan_windows(stack: Stack, polygons: np.ndarray, pixel_runs: PixelRuns) -> list[Window]:
    """Return disjoint windows of bounded size that cover the pixels within the grid."""
    rows, starts, stops = pixel_runs.runs.T
    chunk_grid = ChunkGrid(stack.grid.height, stack.grid.width, _MAX_WINDOW_SIZE_PX)
    extent = Window(int(rows.min()), int(starts.min()), int(rows.max()) + 1, int(stops.max()))
    windows = [extent.intersect_with(chunk_grid.extent)]
    if math.prod(windows[0].shape) > _MAX_WINDOW_SIZE_PX**2:
        part_windows = (Window.from_bounds(*bounds) for bounds in shapely.bounds(shapely.get_parts(polygons)).tolist())
        keys = sorted({key for window in part_windows for key in chunk_grid.iter_intersecting(window)})
        windows = [chunk_grid.get_window(key).intersect_with(extent) for key in keys]
    return [window for window in windows if 0 not in window.shape]


def _reduce_variable(values: np.ndarray, offsets: np.ndarray, statistics: tuple[str, ...]) -> list[np.ndarray]:
    moments = _compute_moments(values, offsets, "std" in statistics)
    columns = dict(zip(MOMENT_STATISTICS, moments, strict=True))
    if names := [name for name in statistics if name not in MOMENT_STATISTICS]:
        quantiles = np.array(list(map(parse_percentile, names))) / 100
        columns.update(zip(names, _compute_quantiles(values, offsets, quantiles), strict=True))
    return [columns[name] for name in statistics]


@compile_in_place_kernel
def _gather_pixels(pixels: np.ndarray, top: int, left: int, runs: np.ndarray, values: np.ndarray) -> None:
    """Copy ``pixels`` (band, y, x), whose corner is at ``top`` and ``left``, into the NaNs of ``values``."""
    for band in range(len(pixels)):
        offset = 0
        for index in range(len(runs)):
            row, start, stop = runs[index, 0] - top, runs[index, 1] - left, runs[index, 2] - left
            if 0 <= row < pixels.shape[1]:
                # Indices that count from 0 need no check for a negative value, so the loop is vectorized.
                source = pixels[band, row, max(start, 0) : max(stop, 0)]
                target = values[band, offset - min(start, 0) :]
                for column in range(len(source)):
                    target[column] = source[column] if math.isnan(target[column]) else target[column]
            offset += stop - start


@compile_kernel
def _compute_moments(values: np.ndarray, offsets: np.ndarray, needs_deviation: bool) -> np.ndarray:
    """Return (2, segment): the mean and the population standard deviation of each segment, ignoring NaN."""
    moments = np.empty((2, len(offsets) - 1))
    for segment in range(len(offsets) - 1):
        count = total = squared_error = 0.0
        for value in values[offsets[segment] : offsets[segment + 1]]:
            if not math.isnan(value):
                count += 1
                total += value
        if needs_deviation:
            for value in values[offsets[segment] : offsets[segment + 1]]:
                if not math.isnan(value):
                    squared_error += (value - total / count) ** 2
        moments[0, segment], moments[1, segment] = total / count, math.sqrt(squared_error / count)
    return moments


def _compute_quantiles(values: np.ndarray, offsets: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Return (quantile, segment), interpolated linearly and ignoring NaN."""
    # NumPy's vectorized sort is faster than Numba's, even with one call per segment. It puts NaN last.
    sorted_values = values.copy()
    for segment in np.split(sorted_values, offsets[1:-1]):
        segment.sort()
    counts = np.add.reduceat(~np.isnan(values), offsets[:-1], dtype=np.int64)
    positions = quantiles[:, None] * (counts - 1).clip(min=0)
    lower, upper = (
        sorted_values[offsets[:-1] + rank.astype(int)] for rank in (np.floor(positions), np.ceil(positions))
    )
    return np.asarray(lower + (upper - lower) * (positions % 1))
