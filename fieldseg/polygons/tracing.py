"""Trace the arcs between a chunk's final labels, and distribute each to the chunks that need it."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fieldseg.core.probabilities import QUANTIZED_ONE
from fieldseg.core.windows import GridKey, Window
from fieldseg.polygons import arcs as columns
from fieldseg.polygons.agglomeration import FIELDS
from fieldseg.polygons.arcs import (
    END,
    ID,
    LEFT,
    RIGHT,
    START,
    SUBPIXELS,
    Arcs,
    concatenate_arcs,
    is_complete,
    join_arcs,
)
from fieldseg.polygons.basins import count_label_changes
from fieldseg.polygons.conflicts import get_max_displacement
from fieldseg.polygons.jit import compile_helper, compile_in_place_kernel
from fieldseg.polygons.labels import read_labels, read_layer
from fieldseg.polygons.margins import NOMINAL_MASS_PX
from fieldseg.polygons.measurement import PROFILE_RADIUS_PX, measure_profile
from fieldseg.polygons.plan import NOT_FIELD, OUTSIDE, VectorizationPlan

CROSSING = "crossing"
_HALO = PROFILE_RADIUS_PX + 2
# A point stays strictly between two pixel centres, so traced arcs never touch one another.
_MAX_SHIFT = SUBPIXELS // 2 - 1


def trace_chunk(plan: VectorizationPlan, key: GridKey, _: None) -> Arcs:
    """Save the arcs that only this chunk needs, and return the others, some of them in pieces."""
    window = plan.chunks.get_window(key)
    padded_window = window.expand_by(_HALO)
    fields = {
        other: plan.scratch.load_arrays(FIELDS, other)
        for other in plan.chunks.iter_intersecting(padded_window)
        if plan.scratch.has_arrays(FIELDS, other)
    }
    tables = {other: np.append(NOT_FIELD, arrays[0]) for other, arrays in fields.items()}
    labels, lines = read_labels(plan, "filled", padded_window, tables), read_layer(plan, "lines", padded_window)
    # A chunk traces the top and left side of its pixels, and the last chunks the raster's edge too.
    rows = window.shape[0] + (window.bottom == plan.chunks.height)
    across = window.shape[1] + (window.right == plan.chunks.width)
    arcs = join_arcs(
        Arcs(*_list_pixel_sides(labels, lines, rows, across, padded_window.top, padded_window.left, plan.chunks.width))
    )
    _subtract_reference_mass(arcs.table, fields.values())

    left, top, right, bottom = arcs.compute_bounds().T
    inner = window.expand_by(-get_max_displacement(plan) - 1)
    own = is_complete(arcs.table) & (left >= inner.left) & (top >= inner.top)
    own &= (right < inner.right) & (bottom < inner.bottom)
    for side in (LEFT, RIGHT):
        own &= (arcs.table[:, side] <= 0) | (plan.get_field_owners(arcs.table[:, side]) == key).all(axis=1)
    plan.scratch.save_arrays("own", key, *arcs.select_rows(np.flatnonzero(own)))
    return arcs.select_rows(np.flatnonzero(~own))


def _subtract_reference_mass(table: np.ndarray, fields: Iterable[list[np.ndarray]]) -> None:
    """Make each arc's mass relative to the mean of its fields' boundaries, or to `NOMINAL_MASS_PX` if greater."""
    mass_by_key = np.concatenate([[[NOT_FIELD], [0]], *([labels, mass] for labels, _, mass, _ in fields)], axis=1)
    keys, masses = mass_by_key[:, np.argsort(mass_by_key[0])]
    left, right = masses[np.searchsorted(keys, table[:, [LEFT, RIGHT]].T)]
    reference = np.where(table[:, RIGHT] > 0, (left + right) // 2, left)
    reference = np.maximum(reference, int(NOMINAL_MASS_PX * QUANTIZED_ONE))
    table[:, columns.EXCESS_MASS] -= reference * table[:, columns.SIDES] * (table[:, LEFT] > 0)


@dataclass(frozen=True)
class OwningChunks:
    """The chunks that store each shared arc, and any shared arc at each junction."""

    arcs: dict[int, frozenset[GridKey]]
    junctions: dict[int, frozenset[GridKey]]


def share_arcs(plan: VectorizationPlan, keys: Iterable[GridKey]) -> OwningChunks:
    """Join the arcs that cross seams, save each for the chunks that need it, and return those chunks."""
    arcs = concatenate_arcs([Arcs(*plan.scratch.load_arrays(CROSSING, key)) for key in sorted(keys)])
    whole = is_complete(arcs.table)
    arcs = concatenate_arcs(
        [arcs.select_rows(np.flatnonzero(whole)), join_arcs(arcs.select_rows(np.flatnonzero(~whole)))]
    )
    owners = [plan.get_arc_owners(arcs.table[:, ID])]
    for side in (LEFT, RIGHT):
        fields = arcs.table[:, side]
        owners.append(np.where(fields[:, None] > 0, plan.get_field_owners(fields), owners[0]))
    margin = get_max_displacement(plan)
    owning_chunks = OwningChunks({}, {})
    # Most arcs have the same few owning chunks, and can share one set.
    interned = functools.cache(lambda keys: keys)
    rows_by_chunk = defaultdict(list)
    for row, (left, top, right, bottom) in enumerate(arcs.compute_bounds().tolist()):
        near = plan.chunks.iter_intersecting(Window(top, left, bottom + 1, right + 1).expand_by(margin))
        chunk_keys = interned(frozenset([*near, *(tuple(owner[row].tolist()) for owner in owners)]))
        owning_chunks.arcs[int(arcs.table[row, ID])] = chunk_keys
        for junction in arcs.table[row, START : END + 1].tolist():
            owning_chunks.junctions[junction] = interned(chunk_keys.union(owning_chunks.junctions.get(junction, ())))
        for key in chunk_keys:
            rows_by_chunk[key].append(row)
    offsets = arcs.offsets
    for key, rows in rows_by_chunk.items():
        plan.scratch.save_arrays("shared", key, *arcs.select_rows(np.array(rows), offsets))
    return owning_chunks


@compile_helper
def _measure_crest_shift(labels: np.ndarray, lines: np.ndarray, y: int, x: int, dy: int, dx: int) -> int:
    """Return the offset of the line's crest from the side between pixels (y - dy, x - dx) and (y, x)."""
    before, after = labels[y - dy, x - dx], labels[y, x]
    if before == after or min(before, after, labels[y - 2 * dy, x - 2 * dx], labels[y + dy, x + dx]) < 0:
        return 0
    rise = np.int64(lines[y, x]) - np.int64(lines[y - 2 * dy, x - 2 * dx])
    fall = np.int64(lines[y - dy, x - dx]) - np.int64(lines[y + dy, x + dx])
    if rise + fall <= 0:
        return 0
    return max(-_MAX_SHIFT, min(_MAX_SHIFT, round(SUBPIXELS * (rise / (rise + fall) - 0.5))))


@compile_helper
def _is_junction(labels: np.ndarray, y: int, x: int) -> bool:
    a, b, c, d = labels[y - 1, x - 1], labels[y - 1, x], labels[y, x], labels[y, x - 1]
    raster_corner = (a == OUTSIDE) + (b == OUTSIDE) + (c == OUTSIDE) + (d == OUTSIDE) == 3
    return (a != b) + (b != c) + (c != d) + (d != a) > 2 or raster_corner


@compile_helper
def _measure_junction_shift(labels: np.ndarray, lines: np.ndarray, y: int, x: int, dy: int, dx: int) -> int:
    """Return the mean shift of the sides that meet at a corner and cross the direction (dy, dx)."""
    sides = (labels[y, x] != labels[y - dy, x - dx]) + (labels[y - dx, x - dy] != labels[y - 1, x - 1])
    total = _measure_crest_shift(labels, lines, y, x, dy, dx) + _measure_crest_shift(
        labels, lines, y - dx, x - dy, dy, dx
    )
    on_frame = min(labels[y, x], labels[y - 1, x - 1]) == OUTSIDE
    return 0 if on_frame else round(total / max(sides, 1))


def _list_pixel_sides(
    labels: np.ndarray, lines: np.ndarray, rows: int, across: int, top: int, left: int, raster_width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel side between two labels as an arc piece: its crest and any junction at its ends."""
    max_count = count_label_changes(labels)
    table, points = np.empty((max_count, columns.COLUMNS), np.int64), np.empty((3 * max_count, 2), np.int32)
    count, point_count = _fill_pixel_sides(labels, lines, rows, across, top, left, raster_width, table, points)
    return table[:count], points[:point_count]


@compile_in_place_kernel
def _fill_pixel_sides(
    labels: np.ndarray,
    lines: np.ndarray,
    rows: int,
    across: int,
    top: int,
    left: int,
    raster_width: int,
    table: np.ndarray,
    points: np.ndarray,
) -> tuple[int, int]:
    count = filled = 0
    for y in range(_HALO, _HALO + rows):
        for x in range(_HALO, _HALO + across):
            for dx in range(2):
                dy = 1 - dx
                label, other = labels[y, x], labels[y - dy, x - dx]
                if label == other or max(label, other) < 0:
                    continue
                # With y down, left of an eastward side is above it, and of a southward side is east.
                forward = int((other > label) == (dy == 1))
                piece, begin = table[count], filled
                for end in range(2):
                    far = int(end == forward)
                    corner_y, corner_x = y + dx * far, x + dy * far
                    piece[columns.START + end] = (top + corner_y) * (raster_width + 1) + left + corner_x
                    piece[columns.FROM_JUNCTION + end] = _is_junction(labels, corner_y, corner_x)
                    if piece[columns.FROM_JUNCTION + end]:
                        for axis in range(2):
                            corner = top + corner_y if axis else left + corner_x
                            shift = _measure_junction_shift(labels, lines, corner_y, corner_x, axis, 1 - axis)
                            points[filled, axis] = corner * SUBPIXELS + shift
                        filled += 1
                    if end == 0:
                        shift = _measure_crest_shift(labels, lines, y, x, dy, dx)
                        points[filled, 0] = (left + x) * SUBPIXELS + (shift if dx else SUBPIXELS // 2)
                        points[filled, 1] = (top + y) * SUBPIXELS + (shift if dy else SUBPIXELS // 2)
                        filled += 1
                piece[ID] = 2 * ((top + y) * (raster_width + 1) + left + x) + dx
                piece[LEFT], piece[RIGHT] = max(label, other), min(label, other)
                crest, _, _, _, _, mass = measure_profile(lines, y - dy, x - dx, dy, dx)
                piece[columns.STRENGTH], piece[columns.EXCESS_MASS] = crest * (piece[RIGHT] >= 0), mass
                piece[columns.SIDES], piece[columns.POINTS] = 1, filled - begin
                count += 1
    return count, filled
