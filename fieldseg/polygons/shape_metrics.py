"""Area, perimeter and shape of fields."""

import math

import numpy as np
import pyproj
import shapely
from affine import Affine

from fieldseg.core import geodesy
from fieldseg.polygons.jit import compile_in_place_kernel
from fieldseg.polygons.simplify import measure_segment_distance

# The search stops when no cell can hold a circle that is larger by this fraction.
_RADIUS_TOLERANCE = 0.01
_MAX_STACK_SIZE = 256


def measure_fields(polygons: np.ndarray, transform: Affine, crs: pyproj.CRS) -> dict[str, np.ndarray]:
    """Return the size and shape columns of ``polygons``, which are in pixel coordinates."""
    shapes = geodesy.project_to_local_metres(polygons, transform, crs)
    area, perimeter = shapely.area(shapes), shapely.length(shapes)
    return {
        "area_ha": np.round(area / 1e4, 6),
        "perimeter_m": np.round(perimeter, 2),
        "inscribed_diameter_m": np.round(2 * compute_inscribed_radii(shapes), 1),
        "compactness": np.round(4 * np.pi * area / perimeter**2, 3),
    }


def compute_inscribed_radii(polygons: np.ndarray) -> np.ndarray:
    """Return the radius of the largest circle in each polygon. GEOS takes longer for this than all other steps."""
    rings, ring_polygons = shapely.get_rings(polygons, return_index=True)
    points, point_rings = shapely.get_coordinates(rings, return_index=True)
    segments = np.flatnonzero(point_rings[:-1] == point_rings[1:])
    offsets = np.searchsorted(ring_polygons[point_rings[segments]], np.arange(len(polygons) + 1))
    # A lower bound of the radius prunes the search: area / perimeter holds for any polygon without holes.
    radii = np.zeros(len(polygons))
    min_radii = shapely.area(polygons) / shapely.length(polygons) * (shapely.get_num_interior_rings(polygons) == 0)
    _search_radii(points, segments, offsets, shapely.bounds(polygons), min_radii, np.empty((_MAX_STACK_SIZE, 3)), radii)
    return radii


@compile_in_place_kernel
def _search_radii(
    points: np.ndarray,
    segments: np.ndarray,
    offsets: np.ndarray,
    bounds: np.ndarray,
    min_radii: np.ndarray,
    stack: np.ndarray,
    radii: np.ndarray,
) -> None:
    """Branch and bound over a quadtree, depth first, with a decreasing tolerance. A cell is x, y and half its side."""
    for polygon in range(len(radii)):
        left, bottom, right, top = bounds[polygon, 0], bounds[polygon, 1], bounds[polygon, 2], bounds[polygon, 3]
        radius, extent = min_radii[polygon], max(right - left, top - bottom)
        for tolerance in (25 * _RADIUS_TOLERANCE, _RADIUS_TOLERANCE):
            stack[0, 0], stack[0, 1], stack[0, 2], size = (left + right) / 2, (bottom + top) / 2, extent / 2, 1
            while size:
                size -= 1
                x, y, half_side = stack[size, 0], stack[size, 1], stack[size, 2]
                distance, is_inside = extent, False
                for row in range(offsets[polygon], offsets[polygon + 1]):
                    i = segments[row]
                    distance = min(distance, measure_segment_distance(x, y, points, i, i + 1))
                    if (points[i, 1] > y) != (points[i + 1, 1] > y):
                        slope = (points[i + 1, 0] - points[i, 0]) / (points[i + 1, 1] - points[i, 1])
                        is_inside ^= x < points[i, 0] + (y - points[i, 1]) * slope
                distance = distance if is_inside else -distance
                radius = max(radius, distance)
                if distance + half_side * math.sqrt(2) > radius * (1 + tolerance) + extent * 1e-3:
                    for quadrant in range(4):
                        stack[size, 0] = x + half_side * ((quadrant & 1) - 0.5)
                        stack[size, 1] = y + half_side * ((quadrant >> 1) - 0.5)
                        stack[size, 2] = half_side / 2
                        size += 1
        radii[polygon] = radius
