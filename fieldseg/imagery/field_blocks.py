"""Read a stack field by field: group its items by date, and partition the fields into spatial blocks on disk."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import shapely

from fieldseg.core import geodesy
from fieldseg.core.windows import GridKey
from fieldseg.errors import InputError
from fieldseg.imagery.stack import Stack
from fieldseg.storage.chunk_store import ChunkStore
from fieldseg.vectors.field_layer import FieldLayer
from fieldseg.vectors.packing import pack_geometries, unpack_geometries

NATIVE_PIXEL_RANGE_M = (0.1, 100.0)
"""A ``pixel_range`` within which the imagery retains its own pixel size."""


def group_items_by_date(stack: Stack) -> list[list[int]]:
    """Return the time indices of each date, clearest item first. Adjacent undated items are one date.

    Raises:
        InputError: The items have different radiometric units, so their values are not comparable.
    """
    if len(names_by_units := {item.units: item.name for item in stack.items}) > 1:
        descriptions = " and ".join(f"{name} is {units}" for units, name in names_by_units.items())
        raise InputError(f"Pixel values must be comparable, but {descriptions}. Use one product type.")
    groups: list[list[int]] = []
    for time_index in range(len(stack.items)):
        if group := next((group for group in groups if _is_same_date(stack, time_index, group)), None):
            group.append(time_index)
        else:
            groups.append([time_index])
    return [sorted(group, key=stack.priority.__getitem__) for group in groups]


def _is_same_date(stack: Stack, time_index: int, group: list[int]) -> bool:
    item, first_item, footprints = stack.items[time_index], stack.items[group[0]], stack.footprints
    if (item.date, item.position) != (first_item.date, first_item.position):
        return False
    if item.date is not None:
        return True
    overlap_area = shapely.area(shapely.intersection(footprints[time_index], footprints[group])).max()
    return bool(overlap_area < footprints[time_index].area / 2)


def iter_pixel_polygons(layer: FieldLayer, stack: Stack) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield row numbers of ``layer``, and their polygons in pixel coordinates of the stack's grid."""
    for polygons in layer.iter_polygons():
        projected = polygons.to_crs(geodesy.get_crs(stack.grid)).to_numpy()
        is_finite = np.isfinite(shapely.bounds(projected)).all(axis=1)
        rows = polygons.index.to_numpy()[is_finite]
        yield rows, geodesy.transform_to_pixels(projected[is_finite], stack.grid.transform)


@dataclass(frozen=True)
class FieldBlocks:
    """The fields that intersect the imagery, by the block that contains the top left corner of each one's bounds."""

    store: ChunkStore

    def write_blocks(self, layer: FieldLayer, stack: Stack, block_shape: tuple[int, int]) -> dict[GridKey, list[str]]:
        """Store the polygons of ``layer``, and return the names of the parts of each block of ``block_shape`` pixels.

        Raises:
            InputError: No polygon intersects the imagery.
        """
        part_names, footprint_tree = defaultdict(list), shapely.STRtree(stack.footprints)
        for batch_index, (rows, polygons) in enumerate(iter_pixel_polygons(layer, stack)):
            indices = np.unique(footprint_tree.query(polygons, "intersects")[0])
            # Fields then extend beyond two sides of a block, not four, so fewer of a file's tiles are decoded twice.
            keys = (shapely.bounds(polygons[indices])[:, 1::-1].clip(0) // block_shape).astype(int)
            for key in map(tuple, np.unique(keys, axis=0).tolist()):
                selected = indices[(keys == key).all(axis=1)]
                self.store.save_arrays(f"fields{batch_index}", key, rows[selected], pack_geometries(polygons[selected]))
                part_names[key].append(f"fields{batch_index}")
        if not part_names:
            raise InputError(f"No field of {layer.name} intersects {stack.items[0].raster.label}. Check its CRS.")
        return dict(sorted(part_names.items()))

    def read_block(self, key: GridKey, part_names: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return row numbers and pixel polygons, from top to bottom, so that consecutive slices barely overlap."""
        parts = [self.store.load_arrays(name, key) for name in part_names]
        rows = np.concatenate([rows for rows, _ in parts])
        polygons = np.concatenate([unpack_geometries(packed) for _, packed in parts])
        order = np.argsort(shapely.bounds(polygons)[:, 1], kind="stable")
        return rows[order], polygons[order]
