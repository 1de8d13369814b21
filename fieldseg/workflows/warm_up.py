"""Compile the polygon stage's kernels, or load them from their cache, while the network runs."""

import contextlib
import contextvars
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyproj
from affine import Affine
from odc.geo.geobox import GeoBox

from fieldseg.core.probabilities import ProbabilityRaster
from fieldseg.core.sources import RasterSource
from fieldseg.core.windows import Window
from fieldseg.execution.tasks import cancellation_event, get_current_client
from fieldseg.options.polygons import PolygonOptions
lazy from fieldseg.polygons import map_fields
lazy from fieldseg.polygons.jit import announce_compilation

_SIDE_PX, _FIELD_SIDE_PX = 64, 24
_is_started = threading.Event()


@contextlib.contextmanager
def warm_up_polygons() -> Iterator[None]:
    """Vectorize a small raster in a thread during the block, once in a process that runs its own tasks."""
    if _is_started.is_set() or get_current_client():
        yield
        return
    _is_started.set()
    cancellation = threading.Event()
    # In an empty context, progress is disabled.
    thread = threading.Thread(target=contextvars.Context().run, args=(_vectorize_sample, cancellation))
    thread.start()
    try:
        yield
        with announce_compilation():
            thread.join()
    finally:
        cancellation.set()


class _SampleSource(RasterSource):
    shape = (3, _SIDE_PX, _SIDE_PX)

    def read(self, window: Window, /, *leading: int) -> np.ndarray:
        boundary = (np.mgrid[window.slices] % _FIELD_SIDE_PX < 2).any(axis=0).astype(np.float32)
        return np.stack([0 * boundary, 1 - boundary, boundary])


def _vectorize_sample(cancellation: threading.Event) -> None:
    cancellation_event.set(cancellation)
    crs = pyproj.CRS("EPSG:32633")
    probabilities = ProbabilityRaster(
        source=_SampleSource(),
        grid=GeoBox((_SIDE_PX, _SIDE_PX), Affine(5, 0, 500_000, 0, -5, 5_000_000), crs),
        source_crs=crs,
    )
    # The run itself repeats and reports any failure.
    with contextlib.suppress(Exception, KeyboardInterrupt), tempfile.TemporaryDirectory() as directory:
        map_fields(probabilities, Path(directory), PolygonOptions(), _SIDE_PX)
