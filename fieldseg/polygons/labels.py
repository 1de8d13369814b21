"""Read label rasters across chunks, and fill their erased regions."""

from collections.abc import Mapping

import numpy as np

from fieldseg.core.windows import GridKey, Window
from fieldseg.polygons.jit import compile_in_place_kernel
from fieldseg.polygons.plan import ERASED, NODATA, NOT_FIELD, OUTSIDE, VectorizationPlan

FILL_STEPS = 8


def read_labels(plan: VectorizationPlan, name: str, window: Window, tables: Mapping[GridKey, np.ndarray]) -> np.ndarray:
    """Return ``window`` of the index raster ``name``, with each chunk's indexes looked up in ``tables``."""
    labels = np.full(window.shape, OUTSIDE, next((table.dtype for table in tables.values()), np.dtype(np.int64)))
    labels[window.intersect_with(plan.chunks.extent).get_slices_in(window)] = NODATA
    for key, table in tables.items():
        chunk_window = plan.chunks.get_window(key)
        part = chunk_window.intersect_with(window)
        indexes = plan.scratch.map_array(name, key)[part.get_slices_in(chunk_window)]
        labels[part.get_slices_in(window)] = np.append(table, table.dtype.type(NODATA)).take(indexes)
    return labels


def read_layer(plan: VectorizationPlan, name: str, window: Window) -> np.ndarray:
    """Return ``window`` of the byte raster ``name``, with 0 where no chunk has saved it."""
    values = np.zeros(window.shape, np.uint8)
    for key in plan.chunks.iter_intersecting(window):
        if plan.scratch.has_arrays(name, key):
            chunk_window = plan.chunks.get_window(key)
            part = chunk_window.intersect_with(window)
            values[part.get_slices_in(window)] = plan.scratch.map_array(name, key)[part.get_slices_in(chunk_window)]
    return values


def fill_erased(labels: np.ndarray) -> None:
    """Grow the neighbours into the erased regions from all sides, so that they meet in the middle."""
    is_erased = labels == ERASED
    is_erased[[0, -1]] = is_erased[:, [0, -1]] = False
    flat, erased = labels.ravel(), np.flatnonzero(is_erased)
    for _ in range(FILL_STEPS):
        majority = np.full(len(erased), ERASED, labels.dtype)
        _find_majority_neighbours(flat, labels.shape[1], erased, majority)
        flat[erased] = majority
        erased = erased[majority == ERASED]
    flat[erased] = NOT_FIELD


@compile_in_place_kernel
def _find_majority_neighbours(labels: np.ndarray, width: int, pixels: np.ndarray, majority: np.ndarray) -> None:
    for index in range(len(pixels)):
        pixel, max_votes = pixels[index], 0
        neighbours = labels[pixel - width], labels[pixel - 1], labels[pixel + 1], labels[pixel + width]
        for label in neighbours:
            votes = 0
            for other in neighbours:
                votes += other == label
            if label >= 0 and votes > max_votes:
                majority[index], max_votes = label, votes
