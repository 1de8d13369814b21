"""Partition a chunk into watershed basins, whose edges follow every ridge of boundary probability.

Each operation reads at most `HALO` pixels away and uses exact arithmetic, so its result for a pixel does not
depend on the chunk.
"""

import cv2
import numpy as np

from fieldseg.core.probabilities import QUANTIZED_NODATA, QUANTIZED_ONE
from fieldseg.polygons.jit import compile_helper, compile_in_place_kernel, widen_integer

HALO = 16

# The columns of a contact: one pixel side between two regions, or the sum of many.
FIRST, SECOND, SCORE, LENGTH, SIDE_INDEX = range(5)

_NARROW_KERNEL = np.array([1, 2, 1], np.float32)
_WIDE_KERNEL = np.array([1, 3, 6, 9, 11, 12, 11, 9, 6, 3, 1], np.float32)
_MEDIUM_KERNEL = np.array([1, 4, 6, 4, 1], np.float32)
# The minimum line strength where the dominant class changes between field and background.
_CLASS_CHANGE = 100
# A line's baseline is this fraction of the greater of the minima within this radius on its two sides.
_BASELINE_FRACTION, _BASELINE_RADIUS_PX = 0.6, 5
# The square root scores a weak line along a whole contact higher than a strong line along a part of it.
_SCORE_TABLE = np.rint(np.sqrt(np.arange(QUANTIZED_ONE + 1) * QUANTIZED_ONE)).astype(np.int64)
_MAX_DIVERGENCE_PX = 4
_SQUARE = np.ones((3, 3), np.uint8)
_ANGLES = np.arange(12) * np.pi / 12
# For each direction, three steps that start beyond a gap of two pixels.
_RAYS = np.rint(
    np.stack([np.sin(_ANGLES), np.cos(_ANGLES)], axis=1)[:, None] * np.array([2.4, 3.4, 4.4])[:, None]
).astype(np.int64)


def fill_nodata_gaps(layers: np.ndarray) -> np.ndarray:
    """Fill nodata gaps up to two pixels wide in (layer, y, x) bytes, and return the valid-data mask."""
    valid = layers[0] != QUANTIZED_NODATA
    if valid.all():
        return valid
    layers *= valid
    closed = cv2.morphologyEx(valid.view(np.uint8), cv2.MORPH_CLOSE, _SQUARE).view(bool)
    if (holes := closed & ~valid).any():
        for layer in layers:
            np.copyto(layer, cv2.dilate(layer, _SQUARE), where=holes)
    layers[0] = np.minimum(layers[0], QUANTIZED_ONE - layers[1])
    return closed


def compute_line_strength(field: np.ndarray, boundary: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Return the boundary probability, plus any step from field to background that it does not mark."""
    background = (QUANTIZED_ONE - field - boundary) * valid
    step = np.zeros(field.shape, np.int16)
    for dx, dy in ((1, 0), (0, 1)):
        rise = cv2.Sobel(field, cv2.CV_16S, dx, dy, ksize=5)
        fall = -cv2.Sobel(background, cv2.CV_16S, dx, dy, ksize=5)
        step += np.maximum(np.maximum(np.minimum(rise, fall), -np.maximum(rise, fall)), 0)
    # A full step gives 48 times its height under this kernel.
    step //= 64
    field_margin = cv2.sepFilter2D(field.astype(np.float32) - background, -1, _MEDIUM_KERNEL, _MEDIUM_KERNEL)
    change = cv2.bitwise_and(
        cv2.dilate((field_margin > 0).view(np.uint8), _SQUARE), cv2.dilate((field_margin < 0).view(np.uint8), _SQUARE)
    )
    unmarked_step = np.maximum(step, change * np.int16(_CLASS_CHANGE)) - cv2.dilate(boundary, _SQUARE, iterations=2)
    return np.minimum(boundary + np.maximum(unmarked_step, 0), QUANTIZED_ONE).astype(np.uint8)


def compute_descent(lines: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Return, for each pixel, the flat index of its lowest neighbour, or its own."""
    narrow = cv2.sepFilter2D(lines, cv2.CV_32F, _NARROW_KERNEL, _NARROW_KERNEL).astype(np.int32)
    # The wide term slopes flat areas away from the lines, and raises a ridge across their gaps.
    wide = cv2.sepFilter2D(lines, cv2.CV_32F, _WIDE_KERNEL, _WIDE_KERNEL).astype(np.int32)
    elevation, lowest = np.where(valid, narrow * 1296 + wide, np.int32(2**31 - 1)), np.full(lines.shape, -1, np.int32)
    _find_lowest_neighbours(elevation.ravel(), valid, lowest)
    return lowest


@compile_in_place_kernel
def _find_lowest_neighbours(flat: np.ndarray, valid: np.ndarray, lowest: np.ndarray) -> None:
    height, width = valid.shape
    for row in range(1, height - 1):
        for column in range(1, width - 1):
            if valid[row, column]:
                current = row * width + column
                # Candidates come in raster order, so a tie goes to the earliest pixel.
                best = current - width
                for other in (current - 1, current, current + 1, current + width):
                    if flat[other] < flat[best]:
                        best = other
                lowest[row, column] = best


def label_basins(lowest: np.ndarray) -> tuple[np.ndarray, int]:
    """Number the pixels inside the halo by their local minimum. Others are -1."""
    labels, inside = np.full(lowest.shape, -1, np.int32), np.zeros(lowest.shape, bool)
    inside[HALO:-HALO, HALO:-HALO] = True
    return labels, _follow_descent(lowest.ravel(), inside.ravel(), labels.ravel())


@compile_in_place_kernel
def _follow_descent(below: np.ndarray, within: np.ndarray, labels: np.ndarray) -> int:
    count = 0
    for start in range(len(labels)):
        if not within[start] or below[start] < 0:
            continue
        end = start
        while labels[end] < 0 and below[end] != end and within[below[end]]:
            end = below[end]
        if labels[end] < 0:
            labels[end] = count
            count += 1
        pixel = start
        while labels[pixel] < 0:
            labels[pixel] = labels[end]
            pixel = below[pixel]
    return count


def bridge_gaps(lines: np.ndarray) -> np.ndarray:
    """Return each pixel's strength, or that of a line which continues on both sides of it, if greater."""
    flat, bridged = lines.ravel(), lines.copy()
    # Flat offsets wrap around at the sides, which affects only the halo.
    offsets = np.abs(_RAYS @ [lines.shape[1], 1])
    start, stop = offsets.max(), len(flat) - offsets.max()
    inner, minimum = bridged.ravel()[start:stop], np.empty(stop - start, np.uint8)
    for ray in offsets.tolist():
        minimum.fill(QUANTIZED_ONE)
        for offset in (*ray, *(-offset for offset in ray)):
            np.minimum(minimum, flat[start + offset : stop + offset], out=minimum)
        np.maximum(inner, minimum, out=inner)
    return bridged


@compile_helper
def compute_side_score(lines: np.ndarray, bridged: np.ndarray, row: int, column: int, dy: int, dx: int) -> int:
    """Return the boundary score between a pixel and the next, from the line's height above its baseline."""
    crest = widen_integer(max(bridged[row, column], bridged[row + dy, column + dx]))
    before = after = QUANTIZED_ONE
    for step in range(_BASELINE_RADIUS_PX):
        before = min(before, lines[row - step * dy, column - step * dx])
        after = min(after, lines[row + (step + 1) * dy, column + (step + 1) * dx])
    # Penalize a contact on the slope of another line.
    maximum = crest
    for y in range(row - 1 + dy, row + 2):
        for x in range(column - 1 + dx, column + 2):
            maximum = max(maximum, lines[y, x])
    return _SCORE_TABLE[max(crest - (maximum - crest) - int(_BASELINE_FRACTION * max(before, after)), 0)]


@compile_helper
def _measure_divergence(below: np.ndarray, width: int, first: int, second: int) -> int:
    """Return the distance between two pixels after three descent steps. It is large only across a ridge."""
    for _ in range(3):
        first, second = below[first], below[second]
    return min(max(abs(first // width - second // width), abs(first % width - second % width)), _MAX_DIVERGENCE_PX)


def list_contacts(
    labels: np.ndarray, lowest: np.ndarray, lines: np.ndarray, origin: int, raster_width: int
) -> np.ndarray:
    """Return each pixel side between two basins, or between a basin and the next chunk right or below.

    Across a seam, ``SECOND`` is -1, and ``SCORE`` is -1 if the basin
    drains across it. ``SIDE_INDEX`` numbers the sides of the whole raster; ``origin`` is the raster's
    index of this array's first pixel.
    """
    contacts = np.empty((count_label_changes(labels), 5), np.int64)
    return contacts[: _fill_contacts(labels, lowest.ravel(), lines, bridge_gaps(lines), origin, raster_width, contacts)]


def count_label_changes(labels: np.ndarray) -> int:
    """Return the number of pixel sides between different labels."""
    return int(np.count_nonzero(labels[:-1] != labels[1:]) + np.count_nonzero(labels[:, :-1] != labels[:, 1:]))


@compile_in_place_kernel
def _fill_contacts(
    labels: np.ndarray,
    below: np.ndarray,
    lines: np.ndarray,
    bridged: np.ndarray,
    origin: int,
    raster_width: int,
    contacts: np.ndarray,
) -> int:
    height, width = labels.shape
    count = 0
    for row in range(HALO, height - HALO):
        for column in range(HALO, width - HALO):
            current = labels[row, column]
            for down in range(2):
                y, x = row + down, column + 1 - down
                pixel, neighbour = row * width + column, y * width + x
                if current < 0 or labels[y, x] == current or below[neighbour] < 0:
                    continue
                if below[pixel] == neighbour or below[neighbour] == pixel:
                    score = -1
                else:
                    score = compute_side_score(lines, bridged, row, column, down, 1 - down)
                    if score:
                        score *= _measure_divergence(below, width, pixel, neighbour)
                        score //= _MAX_DIVERGENCE_PX
                contacts[count, FIRST], contacts[count, SECOND] = current, labels[y, x]
                contacts[count, SCORE], contacts[count, LENGTH] = score, 1
                contacts[count, SIDE_INDEX] = 2 * (origin + row * raster_width + column) + down
                count += 1
    return count
