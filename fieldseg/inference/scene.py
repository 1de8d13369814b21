"""Predict a whole scene on Dask, either lazily or into a chunk store."""

import functools
import math
import uuid
from dataclasses import dataclass, replace

import numpy as np
import shapely
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key
lazy import dask.array
lazy import xarray
lazy from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from fieldseg.core.allocator import raise_allocator_thresholds
from fieldseg.core.probabilities import ProbabilityRaster
from fieldseg.core.reflectance import ReflectanceCube
from fieldseg.core.sources import RasterSource
from fieldseg.core.windows import ChunkGrid, GridKey, Window
from fieldseg.errors import ModelError
from fieldseg.execution.progress import Stage
from fieldseg.execution.tasks import get_gpu_resources, get_thread_count, run_tasks
from fieldseg.inference.backend import Backend, BackendSpec
from fieldseg.inference.d4 import TTA_TRANSFORMS
from fieldseg.inference.loading import load_backend
from fieldseg.inference.temporal_aggregation import predict_window
from fieldseg.inference.windows import WindowGrid, stitch_predictions
from fieldseg.model import Card
from fieldseg.storage.chunk_store import ChunkStore
lazy from fieldseg.core.arrays import create_probability_array

_CLASSES, _DISAGREEMENT, _DATES = slice(0, 2), slice(2, 3), slice(3, 4)
_SCALES = np.array([65_000, 65_000, 65_000, 1], np.float32)[:, None, None]
_NODATA = 65_535
# About two minutes of a fast GPU. Compiling takes half a minute or more, and saves about a third.
_COMPILE_THRESHOLD_PX = 3e10
_MIN_TASKS_PER_THREAD = 4


@dataclass(frozen=True)
class InferencePlan:
    """The arguments from which a worker predicts any window."""

    imagery: ReflectanceCube
    windows: WindowGrid
    spec: BackendSpec
    tta: str
    max_dates: int


def check_model_compatibility(card: Card, bands: list[str], units: dict[str, str], day_count: int) -> None:
    """Raise `ModelError` if the model cannot read the imagery. ``units`` is keyed by item name."""
    if missing_bands := [band for band in card.bands if band not in bands]:
        raise ModelError(f"The model {card.name} needs {', '.join(missing_bands)}; the imagery has {', '.join(bands)}.")
    if day_count < card.dates and not card.dates_may_be_missing:
        raise ModelError(f"The model {card.name} needs {card.dates} dates; the imagery has {day_count}.")
    unit_problems = {
        "radiance": "is radiance, and its metadata XML is not beside it",
        "display": "is an 8-bit display product",
    }
    for item, unit in units.items():
        if card.normalisation == "reflectance" and unit in unit_problems:
            raise ModelError(f"The model {card.name} needs reflectance, but {item} {unit_problems[unit]}.")


def plan_inference(imagery: ReflectanceCube, spec: BackendSpec, tta: str, max_dates: int) -> InferencePlan:
    card = spec.model.card
    units = dict(zip(imagery.item_names, imagery.units, strict=True))
    check_model_compatibility(card, list(imagery.bands), units, len(set(imagery.days)))
    windows = WindowGrid.from_geobox(imagery.grid, card.window, card.overlap)
    return InferencePlan(imagery=imagery, windows=windows, spec=spec, tta=tta, max_dates=max_dates)


def _load_plan_backend(plan: InferencePlan) -> Backend:
    return load_backend(plan.spec, get_thread_count())


def _predict_quantized(plan: InferencePlan, key: GridKey) -> np.ndarray | None:
    """Return a window's field, boundary, disagreement and date count as uint16, or None if it is all nodata."""
    raise_allocator_thresholds()
    card, imagery = plan.spec.model.card, plan.imagery
    window, full_window = plan.windows.get_window(key), plan.windows.get_full_window(key)
    slices, has_data = window.get_slices_in(full_window), imagery.source.find_layers_with_data(window)
    band_indexes = [imagery.bands.index(band) for band in card.bands]

    def read_bands(time: int) -> np.ndarray:
        values = imagery.source.read(window, time)
        if band_indexes != list(range(len(values))):
            values = values[band_indexes]
        if window == full_window:
            return values
        # The raster's edge is then like any nodata, which is cropped at multiples of the network's stride.
        pixels = np.full((len(band_indexes), *full_window.shape), np.nan, np.float32)
        pixels[:, *slices] = values
        return pixels

    observations = [
        (imagery.days[time], functools.partial(read_bands, time)) for time in imagery.time_order if has_data[time]
    ]
    backend = functools.partial(_load_plan_backend, plan)
    layers = predict_window(observations, full_window.shape, backend, card, TTA_TRANSFORMS[plan.tta], plan.max_dates)
    if layers is None:
        return None
    scaled = layers[:, *slices] * _SCALES
    scaled += np.float32(0.5)
    return np.fmin(scaled, _NODATA, out=scaled).astype(np.uint16)


def _stitch_layers(
    windows: WindowGrid, window: Window, predictions: dict[GridKey, np.ndarray], layers: slice
) -> np.ndarray:
    selected = {key: prediction[layers] for key, prediction in predictions.items()}
    values = stitch_predictions(windows, window, selected, layers.stop - layers.start, _NODATA)
    # Rounding keeps a constant prediction exactly constant across the overlaps.
    np.rint(values, out=values)
    values /= _SCALES[layers]
    if layers == _CLASSES:
        return np.concatenate([np.maximum(1 - values.sum(axis=0, keepdims=True), 0), values])
    return values[0]


def predict_region(plan: InferencePlan, window: Window) -> np.ndarray:
    """Return the (class, y, x) probabilities of ``window``, computed in the calling thread."""
    keys = list(plan.windows.iter_intersecting(window))
    return _stitch_block(plan.windows, window, _CLASSES, keys, *(_predict_quantized(plan, key) for key in keys))


def _get_auxiliary_layers(plan: InferencePlan) -> dict[str, slice]:
    return {"clear_dates": _DATES} | ({} if plan.tta == "none" else {"tta_disagreement": _DISAGREEMENT})


def predict_lazily(plan: InferencePlan, chunk_size: int) -> xarray.DataArray:
    """Return a Dask-backed array with one task for each window, shared by the chunks that it intersects."""
    windows = plan.windows
    chunks = ChunkGrid(windows.height, windows.width, chunk_size)
    name, plan_key = f"predict-{uuid.uuid4().hex}", f"plan-{uuid.uuid4().hex}"
    keys = {
        key
        for key in windows.iter_intersecting(chunks.extent)
        if plan.imagery.source.may_have_data(windows.get_window(key))
    }
    tasks = {(name, *key): Task((name, *key), _predict_quantized, TaskRef(plan_key), key) for key in keys}
    resources = get_gpu_resources()
    network = MaterializedLayer(tasks, annotations={"resources": resources} if resources else None)

    def build_array(layers: slice) -> dask.array.Array:
        output, leading = f"stitch-{uuid.uuid4().hex}", (0,) * (layers == _CLASSES)
        blocks: dict[Key, Task] = {}
        for key in chunks.iter_intersecting(chunks.extent):
            window_keys = [other for other in windows.iter_intersecting(chunks.get_window(key)) if other in keys]
            inputs = (TaskRef((name, *other)) for other in window_keys)
            block: Key = (output, *leading, *key)
            blocks[block] = Task(block, _stitch_block, windows, chunks.get_window(key), layers, window_keys, *inputs)
        graph = HighLevelGraph(
            {plan_key: {plan_key: DataNode(plan_key, plan)}, name: network, output: blocks},
            {plan_key: set(), name: {plan_key}, output: {name}},
        )
        shape = (3,) * len(leading) + (windows.height, windows.width)
        sizes = dask.array.core.normalize_chunks((-1,) * len(leading) + (chunk_size,) * 2, shape)
        return dask.array.Array(graph, output, sizes, dtype=np.float32)

    auxiliary = {name: build_array(layers) for name, layers in _get_auxiliary_layers(plan).items()}
    return create_probability_array(build_array(_CLASSES), plan.imagery.grid, plan.imagery.source_crs, **auxiliary)


def _stitch_block(
    windows: WindowGrid, window: Window, layers: slice, keys: list[GridKey], *predictions: np.ndarray | None
) -> np.ndarray:
    valid_predictions = {
        key: prediction for key, prediction in zip(keys, predictions, strict=True) if prediction is not None
    }
    return _stitch_layers(windows, window, valid_predictions, layers)


class _StoredWindowSource(RasterSource):
    """The ``extent`` of a scene, stitched on demand from stored windows."""

    def __init__(
        self, windows: WindowGrid, store: ChunkStore, stored_keys: set[GridKey], extent: Window, layers: slice
    ) -> None:
        self.windows, self.store, self.stored_keys, self.extent, self.layers = (
            windows,
            store,
            stored_keys,
            extent,
            layers,
        )
        self.shape = (3, *extent.shape) if layers == _CLASSES else extent.shape

    def _translate_to_scene(self, window: Window) -> Window:
        return window.translate_by(self.extent.top, self.extent.left)

    def read(self, window: Window, *leading: int) -> np.ndarray:
        window = self._translate_to_scene(window)
        predictions = {
            key: self.store.map_array("window", key)
            for key in self.windows.iter_intersecting(window)
            if key in self.stored_keys
        }
        return _stitch_layers(self.windows, window, predictions, self.layers)

    def may_have_data(self, window: Window) -> bool:
        return not self.stored_keys.isdisjoint(self.windows.iter_intersecting(self._translate_to_scene(window)))


@dataclass(frozen=True)
class StoredPrediction:
    probabilities: ProbabilityRaster
    backends: frozenset[str]
    """The description of each back end that ran."""


def predict_to_store(
    plan: InferencePlan, store: ChunkStore, chunk_size: int, region: shapely.Geometry | None = None
) -> StoredPrediction:
    """Predict the windows that intersect ``region`` (in pixels) and are not in ``store``.

    Returns the probabilities over the bounds of ``region``, and the back ends that ran.
    """
    windows = plan.windows
    extent = windows.extent
    if region is not None:
        extent = Window.from_bounds(*region.bounds).intersect_with(extent)
        shapely.prepare(region)

    def is_required(key: GridKey) -> bool:
        top, left, bottom, right = window = windows.get_window(key)
        return plan.imagery.source.may_have_data(window) and (
            region is None or region.intersects(shapely.box(left, top, right, bottom))
        )

    keys = list(filter(is_required, windows.iter_intersecting(extent)))
    # A small job gets smaller tasks, so that every thread has several.
    max_task_side = windows.stride * max(math.isqrt(len(keys) // (_MIN_TASKS_PER_THREAD * get_thread_count())), 1)
    groups = windows.group_by_chunk(keys, min(chunk_size, max_task_side))
    pass_count = len(keys) * len(TTA_TRANSFORMS[plan.tta]) * min(plan.max_dates, len(set(plan.imagery.days)))
    plan = replace(plan, spec=replace(plan.spec, should_compile=pass_count * windows.size**2 > _COMPILE_THRESHOLD_PX))
    results = run_tasks(
        Stage("predict", "Predicting"), _save_windows, (plan, store), groups, resources=get_gpu_resources()
    )
    stored_keys = {key for keys, _ in results.values() for key in keys}

    probabilities = ProbabilityRaster(
        source=_StoredWindowSource(windows, store, stored_keys, extent, _CLASSES),
        grid=plan.imagery.grid[extent.slices],
        source_crs=plan.imagery.source_crs,
        auxiliary={
            name: _StoredWindowSource(windows, store, stored_keys, extent, layers)
            for name, layers in _get_auxiliary_layers(plan).items()
        },
    )
    return StoredPrediction(probabilities, frozenset(name for _, name in results.values() if name))


def _save_windows(
    context: tuple[InferencePlan, ChunkStore], _: GridKey, keys: list[GridKey]
) -> tuple[list[GridKey], str | None]:
    plan, store = context
    for key in keys:
        if not store.has_arrays("window", key) and (prediction := _predict_quantized(plan, key)) is not None:
            store.save_arrays("window", key, prediction)
    stored_keys = [key for key in keys if store.has_arrays("window", key)]
    return stored_keys, _load_plan_backend(plan).description if stored_keys else None
