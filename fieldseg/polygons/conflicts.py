"""Find the arcs whose simplified form changes the map's topology.

The map is unchanged if no two edges meet except at a shared vertex, no arc jumps over a junction
or an island, and no two arcs between the same junctions swap sides. Each test involves only arcs
that are close together, so the chunks together find the same conflicts at any chunk size.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from fieldseg.core.windows import GridKey
from fieldseg.polygons.arcs import END, FROM_JUNCTION, ID, START, SUBPIXELS, Arcs, load_arcs
from fieldseg.polygons.jit import compile_helper, compile_in_place_kernel, compile_kernel
from fieldseg.polygons.junctions import load_junctions
from fieldseg.polygons.plan import VectorizationPlan
from fieldseg.polygons.rings import compute_signed_areas
from fieldseg.polygons.simplify import AS_TRACED, MAX_CORNER_OFFSET_PX, measure_segment_distance, simplify_arcs

# Edges keep this far apart, so that they still do after reprojection.
_CLEARANCE_PX = 0.04
_BAND_PX = 64


def get_max_displacement(plan: VectorizationPlan) -> int:
    """Return the maximum distance, in pixels, that simplification can move an arc."""
    return math.ceil(max(plan.line_tolerances_px) + 2 * MAX_CORNER_OFFSET_PX)


@dataclass
class Fallbacks:
    """The simplification levels to which a chunk's arcs have fallen back, to keep the coverage valid."""

    levels: dict[int, int] = field(default_factory=dict)
    pinned: set[int] = field(default_factory=set)
    """The junctions at the ends of those arcs, which stay as traced."""


def load_simplified_arcs(
    plan: VectorizationPlan, key: GridKey, fallbacks: Fallbacks
) -> tuple[Arcs, np.ndarray, np.ndarray, np.ndarray]:
    """Return a chunk's arcs, their levels, their vertices and the offsets into those."""
    arcs = load_arcs(plan.scratch, key)
    levels = np.zeros(len(arcs.table), np.int64)
    levels[np.searchsorted(arcs.table[:, ID], list(fallbacks.levels))] = list(fallbacks.levels.values())
    vertices, starts, _ = simplify_arcs(plan, arcs, levels)
    numbers, ends = arcs.table[:, [START, END]], np.column_stack([starts[:-1], starts[1:] - 1])
    is_moved = (numbers >= 0) & ~np.isin(numbers, list(fallbacks.pinned))
    vertices[ends[is_moved]] = load_junctions(plan, arcs.table)[is_moved, :2]
    # Rounding leaves no slivers of floating-point error along the raster's edge.
    vertices = np.clip(np.round(vertices * 1024) / 1024, 0, (plan.chunks.width, plan.chunks.height))
    return arcs, levels, vertices, starts


def find_conflicting_arcs(plan: VectorizationPlan, key: GridKey, fallbacks: Fallbacks) -> list[np.ndarray]:
    """Return the id, start and end of each arc that must fall back by one level."""
    arcs, levels, vertices, starts = load_simplified_arcs(plan, key, fallbacks)
    if not len(levels):
        return [np.zeros((0, 3), np.int64)]
    table, traced, offsets = arcs.table, arcs.points / SUBPIXELS, arcs.offsets
    areas = np.stack([compute_signed_areas(traced, offsets), compute_signed_areas(vertices, starts)])
    closed = table[:, START] == table[:, END]
    in_conflict = closed & ((areas[1] / np.where(closed, areas[0], 1) < 0.5) | (np.diff(starts) < 4))

    # A node is a junction or a loop's first vertex. Other vertices belong to one arc.
    arc_of = np.repeat(np.arange(len(table)), np.diff(starts))
    node = np.arange(len(vertices)) - 2**62
    node[starts[:-1]], node[starts[1:] - 1] = table[:, START], table[:, END]
    edges = np.delete(np.arange(len(vertices)), starts[1:] - 1)
    low = np.minimum(vertices[edges], vertices[edges + 1])
    high = np.maximum(vertices[edges], vertices[edges + 1])

    margin = float(get_max_displacement(plan))
    window = plan.chunks.get_window(key)
    order = np.argsort(low[:, 0])
    order = order[(high[order, 0] >= window.left - margin) & (low[order, 0] <= window.right + margin)]
    for top in range(window.top, window.bottom, _BAND_PX):
        band = order[(high[order, 1] >= top - margin) & (low[order, 1] <= top + _BAND_PX + margin)]
        pairs = _find_near_pairs(edges[band], low[band], high[band], margin)
        _check_pairs(pairs, table, arc_of, node, vertices, starts, traced, offsets, areas, margin, in_conflict)
    return [table[in_conflict & (levels < AS_TRACED)][:, [ID, START, END]]]


@compile_kernel
def _find_near_pairs(edges: np.ndarray, low: np.ndarray, high: np.ndarray, margin: float) -> np.ndarray:
    """Return the pairs of edges whose bounds are within ``margin``, by a sweep over edges sorted by their left end."""
    pairs = []
    for a in range(len(edges)):
        for b in range(a + 1, len(edges)):
            if low[b, 0] > high[a, 0] + margin:
                break
            if low[b, 1] <= high[a, 1] + margin and low[a, 1] <= high[b, 1] + margin:
                pairs.append(edges[a])
                pairs.append(edges[b])
    return np.array(pairs)


@compile_helper
def _is_left_of(points: np.ndarray, edge: int, point: int) -> bool:
    dx, dy = points[edge + 1, 0] - points[edge, 0], points[edge + 1, 1] - points[edge, 1]
    return dx * (points[point, 1] - points[edge, 1]) > dy * (points[point, 0] - points[edge, 0])


@compile_helper
def _is_crossed_by_ray(x: float, y: float, first: np.ndarray, second: np.ndarray) -> bool:
    """Whether a ray from the point crosses the edge between two others."""
    if (first[1] > y) == (second[1] > y):
        return False
    return x < first[0] + (y - first[1]) * (second[0] - first[0]) / (second[1] - first[1])


@compile_helper
def _is_swept(x: float, y: float, before: np.ndarray, after: np.ndarray, loop: bool) -> bool:
    """Whether an arc swept over the point as it was simplified."""
    if loop:
        inside = _is_crossed_by_ray(x, y, before[-1], before[0])
    else:
        inside = _is_crossed_by_ray(x, y, before[0], after[0]) != _is_crossed_by_ray(x, y, before[-1], after[-1])
    for line in (before, after):
        for i in range(1, len(line)):
            inside ^= _is_crossed_by_ray(x, y, line[i - 1], line[i])
    return inside


@compile_in_place_kernel
def _check_pairs(
    pairs: np.ndarray,
    table: np.ndarray,
    arc_of: np.ndarray,
    node: np.ndarray,
    vertices: np.ndarray,
    starts: np.ndarray,
    traced: np.ndarray,
    offsets: np.ndarray,
    areas: np.ndarray,
    margin: float,
    in_conflict: np.ndarray,
) -> None:
    # Each pair is tested in both orders.
    for k in range(len(pairs)):
        edge, other = pairs[k], pairs[k ^ 1]
        a, b = arc_of[edge], arc_of[other]
        shared, conflict = 0, False
        for point in (other, other + 1):
            if node[point] == node[edge] or node[point] == node[edge + 1]:
                shared += 1
                continue
            x, y = vertices[point, 0], vertices[point, 1]
            distance = measure_segment_distance(x, y, vertices, edge, edge + 1)
            conflict |= distance < _CLEARANCE_PX
            is_node = point == starts[b] or point == starts[b + 1] - 1
            if is_node and distance < margin and node[point] != table[a, START] and node[point] != table[a, END]:
                before, after = traced[offsets[a] : offsets[a + 1]], vertices[starts[a] : starts[a + 1]]
                conflict |= _is_swept(x, y, before, after, table[a, FROM_JUNCTION] == 0)
        if not shared:
            straddled = _is_left_of(vertices, edge, other) != _is_left_of(vertices, edge, other + 1)
            conflict |= straddled and _is_left_of(vertices, other, edge) != _is_left_of(vertices, other, edge + 1)
        elif a != b and table[a, START] != table[a, END]:
            same = table[a, START] == table[b, START] and table[a, END] == table[b, END]
            if same or (table[a, START] == table[b, END] and table[a, END] == table[b, START]):
                sign = 1 if same else -1
                conflict |= (areas[0, a] - sign * areas[0, b]) * (areas[1, a] - sign * areas[1, b]) <= 0
        if conflict or shared == 2:
            in_conflict[a] = in_conflict[b] = True
