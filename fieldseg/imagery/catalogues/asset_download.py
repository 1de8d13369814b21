"""Copy the windows of a remote raster that intersect an area into a local GeoTIFF."""

import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Callable
from pathlib import Path

import geopandas
import numpy as np
import rasterio
import rasterio.cache
import rasterio.windows
import requests
import shapely
from odc.geo.geobox import GeoBox
from rasterio.enums import MaskFlags
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader

from fieldseg.core import geodesy
from fieldseg.core.redaction import redact_text
from fieldseg.core.windows import Window
from fieldseg.errors import InputError, ReadError
from fieldseg.imagery import limits
from fieldseg.imagery.catalogues.download_directory import write_download
from fieldseg.imagery.catalogues.stac_api import TIMEOUT_S, TokenSigner
from fieldseg.storage.http import redact_url
from fieldseg.vectors.crs import reproject_to_grid

# GDAL requests the tiles of one read concurrently.
_READ_SIZE_PX = 2048
_RETRY_DELAYS_S = (0.2, 0.5, 1, 2, 4, 8)
_CREATION_OPTIONS = {"driver": "GTiff", "tiled": True, "compress": "zstd", "zstd_level": 1, "bigtiff": "if_safer"}
_GDAL_OPTIONS = {
    "GDAL_CACHEMAX": 384 * 2**20,
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_INGESTED_BYTES_AT_OPEN": 2**15,
    # GDAL ignores Retry-After.
    "GDAL_HTTP_MAX_RETRY": 0,
    "GDAL_HTTP_CONNECTTIMEOUT": 20,
    "GDAL_HTTP_LOW_SPEED_TIME": 30,
    "GDAL_HTTP_LOW_SPEED_LIMIT": 100,
}


# The assets of all dates share a few grids, and only the first thread computes the windows of each.
_windows_lock = threading.Lock()


class UnavailableAssetError(ReadError):
    """An asset that the catalogue lists does not exist, or is outside the area."""


class _RemoteRaster(contextlib.AbstractContextManager):
    """A dataset that is signed when it is opened, and reopened after an error."""

    def __init__(self, url: str, session: requests.Session, signer: TokenSigner | None) -> None:
        self._url, self._session, self._signer = url, session, signer
        self._dataset: DatasetReader | None = None
        self._signed_url = self._rejected_url = ""

    def __exit__(self, *_: object) -> None:
        if self._dataset is not None:
            self._dataset.close()
        self._dataset = None
        if self._signed_url:
            # GDAL caches failures too, and a retry would fail without a request.
            rasterio.cache.invalidate(self._signed_url)

    def call_with_dataset[R](self, function: Callable[[DatasetReader], R]) -> R:
        for delay_s in _RETRY_DELAYS_S:
            try:
                if self._dataset is None:
                    self._signed_url = (
                        self._signer.sign_url(self._url, self._rejected_url) if self._signer else self._url
                    )
                    # Other drivers can refer to further files.
                    driver = "JP2OpenJPEG" if redact_url(self._url).lower().endswith(".jp2") else "GTiff"
                    self._dataset = rasterio.open(self._signed_url, driver=driver)
                # GDAL only warns about the tags of a truncated header.
                if not self._dataset.crs:
                    raise RasterioError("it has no CRS")
                return function(self._dataset)
            except RasterioError as error:
                cause = redact_text(str(error.__cause__ or error)).rstrip(".")
                self.__exit__()
            time.sleep(delay_s)
            status_code = self._wait_for_server()
            if status_code in (401, 403) and self._signer:
                self._rejected_url, cause = self._signed_url, f"HTTP {status_code}"
            elif status_code >= 400:
                error_type = UnavailableAssetError if status_code == 404 else ReadError
                raise error_type(f"{redact_url(self._url)} could not be fetched: HTTP {status_code}.")
        raise ReadError(f"{redact_url(self._url)} could not be fetched: {cause}.")

    def _wait_for_server(self) -> int:
        """Request one byte under the retry policy, which honours Retry-After, and return the final status."""
        if not self._url.startswith(("http://", "https://")):
            return 0
        try:
            headers = {"Range": "bytes=0-0"}
            with self._session.get(self._signed_url, headers=headers, timeout=TIMEOUT_S, stream=True) as response:
                return response.status_code
        except requests.RequestException as error:
            cause = type(error).__name__
        raise ReadError(f"{redact_url(self._url)} could not be fetched: {cause}.")


def download_windows(
    url: str, path: Path, outline: shapely.Geometry, session: requests.Session, signer: TokenSigner | None
) -> None:
    """Write the stored values of ``url`` around ``outline`` (degrees) to ``path``, on the same pixel lattice."""
    with rasterio.Env(**_GDAL_OPTIONS), _RemoteRaster(url, session, signer) as remote:
        source = remote.call_with_dataset(lambda dataset: dataset)
        if source.count > limits.MAX_BANDS or max(source.shape) > limits.MAX_SIDE_PX:
            raise InputError(f"{redact_url(url)} exceeds the limits on bands or pixels.")
        grid = GeoBox(source.shape, source.transform, source.crs)
        with _windows_lock:
            windows = _find_windows(outline, grid)
        if not windows:
            raise UnavailableAssetError(f"{redact_url(url)} does not overlap the area of interest.")
        extent = Window(*np.min(windows, axis=0)[:2].tolist(), *np.max(windows, axis=0)[2:].tolist())
        profile = {name: source.profile[name] for name in ("count", "dtype", "crs", "nodata")}
        profile |= {"height": extent.shape[0], "width": extent.shape[1], "transform": grid[extent.slices].transform}
        with (
            write_download(path) as temporary_path,
            rasterio.open(temporary_path, "w", **profile, **_CREATION_OPTIONS) as target,
        ):
            for name in ("colorinterp", "descriptions", "scales", "offsets"):
                setattr(target, name, getattr(source, name))
            target.update_tags(**source.tags())
            for window in windows:
                values = remote.call_with_dataset(functools.partial(_read_window, window))
                target.write(values, window=rasterio.windows.Window.from_slices(*window.get_slices_in(extent)))


def _read_window(window: Window, dataset: DatasetReader) -> np.ndarray:
    region = rasterio.windows.Window.from_slices(*window.slices)
    values = dataset.read(window=region)
    if dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]:
        values[:, dataset.read_masks(1, window=region) == 0] = dataset.nodata or 0
    return values


@functools.lru_cache(64)
def _find_windows(outline: shapely.Geometry, grid: GeoBox) -> list[Window]:
    """Return the bounds of ``outline`` within each cell of `_READ_SIZE_PX` that it intersects."""
    projected = shapely.union_all(reproject_to_grid(geopandas.GeoSeries([outline], crs=4326), grid))
    region = geodesy.transform_to_pixels(projected, grid.transform) & shapely.box(0, 0, grid.width, grid.height)
    if not region.area:
        return []
    left, top, right, bottom = (int(bound) // _READ_SIZE_PX for bound in region.bounds)
    cells = np.array(list(itertools.product(range(left, right + 1), range(top, bottom + 1)))) * _READ_SIZE_PX
    parts = shapely.intersection(region, shapely.box(*cells.T, *(cells + _READ_SIZE_PX).T))
    extent = Window(0, 0, *grid.shape)
    return [Window.from_bounds(*part.bounds).intersect_with(extent) for part in parts if part.area]
