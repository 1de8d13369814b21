"""Replace a traced arc by a few straight edges.

Douglas-Peucker alone keeps traced points, so it cuts the corners that the network has rounded
and shrinks every curve. Here it only proposes the breaks. Each section then gets a least-squares
line, and vertices go where those lines meet. The ends are left where they were traced.
"""

import math

import numpy as np

from fieldseg.core.probabilities import QUANTIZED_ONE
from fieldseg.polygons.arcs import FROM_JUNCTION, RIGHT, SIDES, STRENGTH, SUBPIXELS, Arcs
from fieldseg.polygons.jit import compile_allocating_helper, compile_helper, compile_kernel, widen_integer
from fieldseg.polygons.plan import VectorizationPlan

# An arc that conflicts with another falls back to the next level. As traced, arcs never conflict.
FITTED, THINNED, CLOSE, AS_TRACED = range(4)
_CLOSE_TOLERANCE_PX = 0.3
# A sharp corner lies at most this far from the rounded one that was traced.
MAX_CORNER_OFFSET_PX = 3.0
_ROUNDING_POINTS = 3
_CHAMFER_PX = 14.0
_MAX_CURVE_NOISE_PX = 0.3


def simplify_arcs(plan: VectorizationPlan, arcs: Arcs, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the vertices of every arc in pixels, loops closed; each arc's offset into them; and its end lines.

    An end line is the x, y, direction and number of points of the first or last straight section.
    """
    strength = arcs.table[:, STRENGTH] / arcs.table[:, SIDES] / QUANTIZED_ONE
    tolerances = np.select(
        [levels >= CLOSE, (levels == THINNED) | (arcs.table[:, RIGHT] < 0)],
        [min(plan.tolerance_px, _CLOSE_TOLERANCE_PX), plan.tolerance_px],
        np.interp(strength, (0, 1), plan.line_tolerances_px),
    )
    return _simplify_lines(arcs.table, arcs.points / SUBPIXELS, arcs.offsets, levels, tolerances, plan.tolerance_px)


@compile_kernel
def _simplify_lines(
    table: np.ndarray,
    points: np.ndarray,
    offsets: np.ndarray,
    levels: np.ndarray,
    tolerances: np.ndarray,
    curve_tolerance: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    end_lines = np.zeros((len(table), 2, 5))
    vertices = np.empty((len(points) + len(table), 2))
    starts = np.zeros(len(table) + 1, np.int64)
    for arc in range(len(table)):
        loop, tolerance = not table[arc, FROM_JUNCTION], tolerances[arc]
        line = points[offsets[arc] : offsets[arc + 1]]
        if loop:
            line = _close_loop_mid_edge(line, tolerance)
        breaks = list(range(len(line))) if levels[arc] == AS_TRACED else _run_douglas_peucker(line, tolerance)
        if levels[arc] == FITTED:
            _move_breaks_to_corners(line, breaks)
            _join_straight(line, breaks, tolerance)
            _move_breaks_to_corners(line, breaks)
            _split_curved(line, breaks, curve_tolerance)
            _drop_chamfers(line, breaks)
        out = vertices[starts[arc] :]
        for k in range(len(breaks)):
            out[k, 0], out[k, 1] = line[breaks[k], 0], line[breaks[k], 1]
        if levels[arc] == FITTED:
            _locate_vertices(line, breaks, loop, curve_tolerance, out)
            for end in range(2):
                i, j = breaks[-2 * end], breaks[1 - 2 * end]
                fitted = end_lines[arc, end]
                fitted[0], fitted[1], fitted[2], fitted[3] = _fit_line(line, i, j)
                fitted[4] = j - i
        count = len(breaks)
        starts_mid_edge = loop and levels[arc] == FITTED and count > 4
        if (
            starts_mid_edge
            and measure_segment_distance(out[0, 0], out[0, 1], out, widen_integer(1), count - 2) < 0.3 * curve_tolerance
        ):
            count -= 1
            out[0, 0], out[0, 1] = out[count - 1, 0], out[count - 1, 1]
        starts[arc + 1] = starts[arc] + count
    return vertices[: starts[-1]], starts, end_lines


@compile_allocating_helper
def _close_loop(loop: np.ndarray, start: int) -> np.ndarray:
    closed = np.empty((len(loop) + 1, 2))
    for i in range(len(closed)):
        for axis in range(2):
            closed[i, axis] = loop[(start + i) % len(loop), axis]
    return closed


@compile_allocating_helper
def _close_loop_mid_edge(loop: np.ndarray, tolerance: float) -> np.ndarray:
    """Start in the middle of the longest edge, so that no corner is split between the two ends."""
    breaks = _run_douglas_peucker(_close_loop(loop, widen_integer(0)), tolerance)
    longest = 0
    for k in range(len(breaks) - 1):
        if breaks[k + 1] - breaks[k] > breaks[longest + 1] - breaks[longest]:
            longest = k
    return _close_loop(loop, (breaks[longest] + breaks[longest + 1]) // 2)


@compile_helper
def measure_segment_distance(x: float, y: float, points: np.ndarray, i: int, j: int) -> float:
    dx, dy = points[j, 0] - points[i, 0], points[j, 1] - points[i, 1]
    x, y = x - points[i, 0], y - points[i, 1]
    along = max(0.0, min(1.0, (x * dx + y * dy) / (dx * dx + dy * dy + 1e-18)))
    return math.sqrt((x - along * dx) ** 2 + (y - along * dy) ** 2)


@compile_helper
def _find_farthest_point(line: np.ndarray, i: int, j: int) -> tuple[int, float]:
    farthest_index, max_distance = i, 0.0
    for k in range(i + 1, j):
        distance = measure_segment_distance(line[k, 0], line[k, 1], line, i, j)
        if distance > max_distance:
            farthest_index, max_distance = k, distance
    return farthest_index, max_distance


@compile_allocating_helper
def _run_douglas_peucker(line: np.ndarray, tolerance: float) -> list[int]:
    breaks, pending = [0], [len(line) - 1]
    while pending:
        farthest_index, distance = _find_farthest_point(line, breaks[-1], pending[-1])
        if distance > tolerance:
            pending.append(farthest_index)
        else:
            breaks.append(pending.pop())
    return breaks


@compile_helper
def _trim_ends(i: int, j: int) -> tuple[int, int]:
    trim = min(_ROUNDING_POINTS, (j - i) // 4)
    return i + trim, j - trim


@compile_helper
def _fit_line(line: np.ndarray, i: int, j: int) -> tuple[float, float, float, float]:
    """Return a point and a unit direction for the section from ``i`` to ``j``, less its rounded ends."""
    i, j = _trim_ends(i, j)
    sx = sy = sxx = sxy = syy = 0.0
    for k in range(i, j + 1):
        x, y = line[k, 0] - line[i, 0], line[k, 1] - line[i, 1]
        sx, sy, sxx, sxy, syy = sx + x, sy + y, sxx + x * x, sxy + x * y, syy + y * y
    n = j - i + 1
    angle = 0.5 * math.atan2(2 * (sxy - sx * sy / n), sxx - syy - (sx * sx - sy * sy) / n)
    return line[i, 0] + sx / n, line[i, 1] + sy / n, math.cos(angle), math.sin(angle)


@compile_helper
def _measure_residuals(line: np.ndarray, i: int, j: int) -> tuple[float, float, float]:
    """Return a section's maximum distance from its line, its sagitta, and the RMS residual of that parabola."""
    x, y, dx, dy = _fit_line(line, i, j)
    i, j = _trim_ends(i, j)
    max_residual = squares = bow_product = bow_squares = 0.0
    for k in range(i, j + 1):
        residual = (line[k, 0] - x) * dy - (line[k, 1] - y) * dx
        bow = ((2 * k - i - j) / (j - i + 1)) ** 2 - 1 / 3
        max_residual, squares = max(max_residual, abs(residual)), squares + residual * residual
        bow_product, bow_squares = bow_product + bow * residual, bow_squares + bow * bow
    sagitta = bow_product / bow_squares
    return max_residual, abs(sagitta), math.sqrt(max(squares - sagitta * bow_product, 0.0) / (j - i + 1))


@compile_allocating_helper
def _move_breaks_to_corners(line: np.ndarray, breaks: list[int]) -> None:
    """Douglas-Peucker breaks anywhere along an edge that is parallel to the chord that it is testing."""
    for k in range(1, len(breaks) - 1):
        index, distance = _find_farthest_point(line, breaks[k - 1], breaks[k + 1])
        if distance:
            breaks[k] = index


@compile_allocating_helper
def _join_straight(line: np.ndarray, breaks: list[int], tolerance: float) -> None:
    """Drop the breaks that only a displaced end point caused."""
    k = 1
    while k < len(breaks) - 1:
        i, j = breaks[k - 1], breaks[k + 1]
        max_residual, sagitta, _ = _measure_residuals(line, i, j)
        if (
            max_residual < 0.85 * tolerance
            and sagitta < 0.55 * tolerance
            and _find_farthest_point(line, i, j)[1] < tolerance + 0.8
        ):
            breaks.pop(k)
        else:
            k += 1


@compile_helper
def _is_shallow_turn(line: np.ndarray, i: int, j: int, k: int, min_cosine: float) -> bool:
    before, after = _measure_chord(line, i, j), _measure_chord(line, j, k)
    cosine = (_measure_chord(line, i, k) ** 2 - before**2 - after**2) / (2 * before * after)
    return cosine > min_cosine and min(before, after) > 0.3 * max(before, after)


@compile_allocating_helper
def _split_curved(line: np.ndarray, breaks: list[int], tolerance: float) -> None:
    """Give more vertices to a smooth curve, such as a pivot's rim, than its tolerance demands."""
    k = 0
    while k < len(breaks) - 1:
        i, j = breaks[k], breaks[k + 1]
        _, sagitta, noise = _measure_residuals(line, i, j)
        is_curve = False
        if j - i >= 9 and sagitta > max(0.35 * tolerance, 1.6 * noise):
            # A step or a bump also has a sagitta, but a curve continues smoothly into the next section.
            for first in range(max(k - 1, 0), min(k + 1, len(breaks) - 2)):
                _, joint_sagitta, joint_noise = _measure_residuals(line, breaks[first], breaks[first + 2])
                is_curve |= joint_noise < _MAX_CURVE_NOISE_PX and joint_sagitta > 1.1 * sagitta
        if is_curve:
            breaks.insert(k + 1, (i + j) // 2)
        else:
            k += 1


@compile_helper
def _intersect_lines(line: np.ndarray, i: int, j: int, k: int, m: int) -> tuple[float, float, float]:
    """Return where the lines of sections i-j and k-m cross, and the sine of the angle between them."""
    x, y, dx, dy = _fit_line(line, i, j)
    u, v, du, dv = _fit_line(line, k, m)
    sine = dx * dv - dy * du
    along = ((u - x) * dv - (v - y) * du) / sine
    return x + along * dx, y + along * dy, abs(sine)


@compile_helper
def _measure_chord(line: np.ndarray, i: int, j: int) -> float:
    return math.hypot(line[j, 0] - line[i, 0], line[j, 1] - line[i, 1])


@compile_allocating_helper
def _drop_chamfers(line: np.ndarray, breaks: list[int]) -> None:
    """Collapse a short edge across the corner of two long ones."""
    k = 1
    while k < len(breaks) - 2:
        before, i, j, after = breaks[k - 1], breaks[k], breaks[k + 1], breaks[k + 2]
        short = _measure_chord(line, i, j)
        if short < _CHAMFER_PX and 2 * short < min(_measure_chord(line, before, i), _measure_chord(line, j, after)):
            x, y, sine = _intersect_lines(line, before, i, j, after)
            nearest, distance = i, math.inf
            for index in range(i, j + 1):
                if math.hypot(x - line[index, 0], y - line[index, 1]) < distance:
                    nearest, distance = index, math.hypot(x - line[index, 0], y - line[index, 1])
            if sine > 0.5 and distance < MAX_CORNER_OFFSET_PX:
                breaks[k] = nearest
                breaks.pop(k + 1)
        k += 1


@compile_allocating_helper
def _locate_vertices(line: np.ndarray, breaks: list[int], loop: bool, tolerance: float, out: np.ndarray) -> None:
    last = len(breaks) - 1
    for k in range(1, last + 1 if loop else last):
        before, current = breaks[k - 1], breaks[k]
        start, after = (current, breaks[k + 1]) if k < last else (0, breaks[1])
        x, y, sine = _intersect_lines(line, before, current, start, after)
        max_offset = (
            MAX_CORNER_OFFSET_PX if min(current - before, after - start) >= 6 else min(tolerance, MAX_CORNER_OFFSET_PX)
        )
        if k < last and _is_shallow_turn(line, before, current, after, 0.6):
            # On a tight curve, the lines meet well outside it.
            max_offset = min(max_offset, 0.6 * tolerance)
        if sine > 0.3 and math.hypot(x - line[current, 0], y - line[current, 1]) < max_offset:
            out[k, 0], out[k, 1] = x, y
            continue
        # Lines that are nearly parallel cross far away: move the break onto both instead.
        for i, j in ((before, current), (start, after)):
            x, y, dx, dy = _fit_line(line, i, j)
            residual = (line[current, 0] - x) * dy - (line[current, 1] - y) * dx
            residual = max(-MAX_CORNER_OFFSET_PX, min(MAX_CORNER_OFFSET_PX, residual))
            out[k, 0], out[k, 1] = out[k, 0] - residual * dy / 2, out[k, 1] + residual * dx / 2
    if loop:
        out[0, 0], out[0, 1] = out[last, 0], out[last, 1]
