"""Build the read plan of a run from its inputs. Only headers and a few sample windows are read."""

import dataclasses
import datetime
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyproj
import shapely
lazy import pystac
lazy import xarray

from fieldseg.core import geodesy
from fieldseg.core.diagnostics import emit_warning, get_collected_warnings
from fieldseg.core.geodesy import get_crs
from fieldseg.core.reflectance import ReflectanceCube
from fieldseg.core.types import AoiInput, ImageryInputs, VectorInput
from fieldseg.errors import (
    AssumptionWarning,
    InputError,
    NothingToMapError,
    Option,
    OptionError,
)
from fieldseg.imagery import limits
from fieldseg.imagery.bands import parse_bands
from fieldseg.imagery.date_range import filter_by_date_range
from fieldseg.imagery.deliveries.items import find_items, is_own_raster
from fieldseg.imagery.discovery.listing import SEARCH_DRIVERS, FileEntry, list_entries
from fieldseg.imagery.discovery.names import is_image, parse_name
from fieldseg.imagery.grid import measure_grid_pixel_size, plan_grid, select_anchor_item
from fieldseg.imagery.item import Item
from fieldseg.imagery.raster import FileRaster
from fieldseg.imagery.stack import Stack
from fieldseg.options.imagery import ImageryOptions
from fieldseg.options.inference import InferenceOptions
from fieldseg.vectors.aoi import read_aoi_on_grid
from fieldseg.vectors.readers import describe_source, read_polygons
lazy from fieldseg.imagery.catalogues.sources import download_imagery
lazy from fieldseg.imagery.catalogues.stac import convert_stac_items, read_stac_document
lazy from fieldseg.imagery.deliveries.arrays import create_array_items

# The maximum distance by which a retained field can extend beyond the AOI.
MAX_AOI_MARGIN_M = 10_000
_API_PATH = re.compile(r"/(search|items(/[^/]+)?)/?$")


@dataclass(frozen=True)
class ReadPlan:
    stack: Stack
    source_crs: pyproj.CRS
    aoi: shapely.Geometry | None
    """In the grid's CRS."""

    @property
    def resolution(self) -> float:
        grid = self.stack.grid
        return float(grid.transform.a * get_crs(grid).axis_info[0].unit_conversion_factor)

    @property
    def files(self) -> list[FileEntry]:
        rasters = (raster for item in self.stack.items for raster in item.rasters)
        return list(dict.fromkeys(raster.entry for raster in rasters if isinstance(raster, FileRaster)))

    @property
    def local_paths(self) -> list[str]:
        return [entry.location for entry in self.files if not entry.is_remote]

    @property
    def reflectance(self) -> ReflectanceCube:
        stack = self.stack
        return ReflectanceCube(
            source=stack,
            grid=stack.grid,
            bands=stack.bands,
            item_names=tuple(item.name for item in stack.items),
            dates=tuple(item.date for item in stack.items),
            units=tuple(item.units for item in stack.items),
            priority=tuple(stack.priority.tolist()),
            source_crs=self.source_crs,
        )

    def get_chunk_shape(self, chunk_size: int) -> tuple[int, int]:
        """Return the rows and columns of a Dask chunk of about ``chunk_size`` squared pixels."""
        if any(item.raster.is_striped for item in self.stack.items):
            # A strip is decoded whole, so full-width chunks are the cheapest.
            return max(chunk_size**2 // self.stack.grid.width, 128), self.stack.grid.width
        return chunk_size, chunk_size

    def prepare_stack(self, directory: Path | None, *, align: bool) -> ReadPlan:
        """Return a plan whose archives are extracted into ``directory``, and whose dates are co-registered."""
        return dataclasses.replace(self, stack=self.stack.prepare_copy(directory, align=align))


def plan_reading(
    inputs: ImageryInputs | Iterable[FileEntry] | None,
    options: ImageryOptions,
    aoi: AoiInput | None,
    *,
    pixel_range: tuple[float, float],
    bands: tuple[str, ...] | None,
    max_dates: int = InferenceOptions.max_dates,
    search_area: VectorInput | None = None,
) -> ReadPlan:
    """Plan to read ``bands``, or the bands common to all items, at a pixel size within ``pixel_range`` metres.

    ``options.source`` adds ``max_dates`` clear observations of ``aoi``, or without one, of the fields ``search_area``.
    """
    area = aoi if aoi is not None or search_area is None or not options.source else read_polygons(search_area)
    items = find_observations(inputs, options, bands, area, max_dates)
    return build_read_plan(items, options, aoi, pixel_range, bands)


def find_observations(
    inputs: ImageryInputs | Iterable[FileEntry] | None,
    options: ImageryOptions,
    bands: tuple[str, ...] | None,
    search_area: AoiInput | None = None,
    max_dates: int = InferenceOptions.max_dates,
) -> list[Item]:
    """Return the items within the date range, in an order that is independent of the order of ``inputs``."""
    input_list = _list_inputs(inputs)
    if not input_list and options.source is None:
        raise OptionError(t"There is no input. Pass at least one, or set {Option('source')}.")
    items = filter_by_date_range(_collect_items(input_list, options, bands), options.dates) if input_list else []
    if options.source is not None:
        items += _collect_items(download_imagery(options, search_area, bands, max_dates), options, bands)
    items.sort(key=lambda item: (item.date or datetime.date.max, item.position, item.name, item.raster.label))
    if options.keep_clouds:
        items = [dataclasses.replace(item, cloud_mask=None) for item in items]
    return items


def build_read_plan(
    items: list[Item],
    options: ImageryOptions,
    aoi: AoiInput | None,
    pixel_range: tuple[float, float],
    bands: tuple[str, ...] | None,
) -> ReadPlan:
    bands = bands or tuple(name for name in items[0].bands if all(name in item.bands for item in items))
    for item in items:
        if missing_bands := [name for name in bands if name not in item.bands]:
            raise InputError(
                f"{item.raster.label} has too few bands: it has {', '.join(item.bands)} (from {item.band_source}), "
                f"and lacks {', '.join(missing_bands)}."
            )
    stack = Stack.from_items(items, bands, plan_grid(items, pixel_range, options.resolution))
    covered = shapely.union_all(stack.footprints)
    aoi_geometry = read_aoi_on_grid(aoi, stack.grid)
    if aoi_geometry is not None:
        aoi_in_pixels = geodesy.transform_to_pixels(aoi_geometry, stack.grid.transform)
        covered &= aoi_in_pixels
        if covered.area == 0:
            raise NothingToMapError(
                f"The area of interest, {describe_source(aoi)}, does not overlap {items[0].raster.label}."
            )
        margin_px = MAX_AOI_MARGIN_M / measure_grid_pixel_size(stack.grid).min()
        stack = dataclasses.replace(stack, selected=shapely.dwithin(stack.footprints, aoi_in_pixels, margin_px))
    if covered.area > limits.MAX_MAPPED_PX:
        raise InputError(
            t"{items[0].raster.label}{' and the other inputs' * (len(items) > 1)}: {covered.area / 1e9:,.0f} billion "
            t"pixels to map, and the limit is {limits.MAX_MAPPED_PX // 10**9} billion. "
            t"Map it in parts with {Option('aoi')}."
        )
    for names in dict.fromkeys(tuple(item.bands) for item in items if item.band_source == "assumed"):
        emit_warning(
            AssumptionWarning(
                t"Assumed that the unnamed bands are {', '.join(names)}. If they are not, set {Option('bands')}."
            )
        )
    return ReadPlan(stack, get_crs(select_anchor_item(items).raster.grid), aoi_geometry)


def find_outputs_among_inputs(inputs: Sequence[object], output_paths: Iterable[Path]) -> list[Path]:
    """Return the ``output_paths`` that are files of ``inputs``, used or not, except fieldseg's own rasters."""
    existing = [path for path in output_paths if path.is_file() and path.suffix.lower() in SEARCH_DRIVERS]
    entries = list_entries([path for path in inputs if isinstance(path, str | os.PathLike)]) if existing else []
    local = [entry for entry in entries if not (entry.is_remote or entry.member)]
    return [path for path in existing for entry in local if path.samefile(entry.location) and not is_own_raster(entry)]


def _is_stac_document(entry: FileEntry) -> bool:
    is_api_url = entry.is_remote and entry.suffix not in SEARCH_DRIVERS and _API_PATH.search(entry.label)
    return not entry.is_discovered and bool(entry.suffix in (".json", ".geojson") or is_api_url)


def _list_inputs(inputs: object) -> list[object]:
    # Paths and lists are tested first, so that they do not import xarray.
    if isinstance(inputs, str | os.PathLike) or not isinstance(inputs, Iterable):
        return [] if inputs is None else [inputs]
    is_array = not isinstance(inputs, list | tuple) and isinstance(inputs, xarray.DataArray | xarray.Dataset)
    return [inputs] if is_array else list(inputs)


def _collect_items(inputs: Sequence[object], options: ImageryOptions, bands: tuple[str, ...] | None) -> list[Item]:
    if len(inputs) > limits.MAX_FILES:
        raise InputError(f"There are {len(inputs):,} inputs, and the limit is {limits.MAX_FILES:,}.")
    band_names = parse_bands(options.bands)
    paths, arrays, stac_items = [], [], []
    for value in inputs:
        if isinstance(value, str | os.PathLike | FileEntry):
            paths.append(value)
        elif isinstance(value, xarray.DataArray | xarray.Dataset):
            arrays.append(value)
        elif isinstance(value, pystac.Item):
            stac_items.append(value)
        else:
            raise InputError(f"An input is a {type(value).__name__}; pass paths, URLs, STAC items or xarray objects.")
    entries = list_entries(paths)
    files = [entry for entry in entries if not _is_stac_document(entry)]
    items = find_items(files, band_names, keep_clouds=options.keep_clouds, nodata=options.nodata)
    items += [item for array in arrays for item in create_array_items(array, band_names, nodata=options.nodata)]
    # A delivery's own STAC files describe images that are already among the inputs.
    delivered_ids = {parse_name(entry).item for entry in entries if entry.suffix in SEARCH_DRIVERS}
    for entry in filter(_is_stac_document, entries):
        if entry.path.stem.lower() not in delivered_ids:
            stac_items += read_stac_document(entry)
    if stac_items:
        items += convert_stac_items(stac_items, options, bands)
    if not items:
        labels = [(path if isinstance(path, FileEntry) else FileEntry(os.fspath(path))).label for path in paths[:3]]
        images = list(filter(is_image, entries))
        error_type = NothingToMapError if images and all(map(is_own_raster, images)) else InputError
        warnings = map(str, get_collected_warnings()[:3])
        raise error_type(" ".join([f"No imagery was found in {', '.join(labels)}.", *warnings]))
    return items
