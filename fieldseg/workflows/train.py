"""Train or fine-tune a model on a user's imagery and labels."""

import dataclasses
import hashlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fieldseg.core import geodesy
from fieldseg.core.constants import RGB
from fieldseg.core.diagnostics import WarningNotes, collect_warnings
from fieldseg.core.types import ImageryInputs, PathLike, VectorInput
from fieldseg.core.windows import GridKey
from fieldseg.errors import AssumptionWarning, FieldsegWarning, InputError, ModelError, Option, OptionError, OutputError
from fieldseg.imagery.bands import parse_bands
from fieldseg.imagery.raster import close_files
from fieldseg.imagery.read_plan import plan_reading
from fieldseg.inference.d4 import D4
from fieldseg.inference.scene import check_model_compatibility
from fieldseg.inference.temporal_aggregation import predict_window
from fieldseg.inference.torch_backend import TorchBackend
from fieldseg.model import Card, load_model
from fieldseg.model.card import CARD_FILE, WEIGHTS_FILE
from fieldseg.model.network import adapt_input_layer, build_network, load_network, save_model
from fieldseg.options.settings import Settings
from fieldseg.storage.outputs import check_writable, stage_outputs, translate_write_errors
from fieldseg.training.labels import TrainingLabels
from fieldseg.training.loop import train_network
from fieldseg.training.losses import BOUNDARY_WEIGHT, create_supervised_loss
from fieldseg.training.sampling import BatchSampler, create_simulated_source
from fieldseg.training.scene import BACKGROUND, FIELD, UNKNOWN, Scene
from fieldseg.training.tiles import Tiles, split_by_location
from fieldseg.vectors.readers import describe_source
from ma3.devices import select_device

_BATCH_SIZE, _CROP_PX = 12, 128
_NEW_MODEL_DEFAULTS = {"steps": 2000, "learning_rate": 2e-3}
_FINE_TUNING_DEFAULTS = {"steps": 200, "learning_rate": 6e-4}
# Training on a few corrected fields lowers the probability of weak boundaries, unless they have more weight.
_CORRECTED_BOUNDARY_WEIGHT = 5.0
# Simulated samples stop the model from forgetting whatever the labels do not show.
_SIMULATED_FRACTION = 0.25
_MAX_VALIDATION_TILES = 24


@dataclass(frozen=True)
class TrainingSummary(WarningNotes):
    directory: Path
    seconds: float
    scores: dict[str, float]
    warnings: tuple[FieldsegWarning, ...]

    def __str__(self) -> str:
        scores = self.scores
        lines = [
            f"Trained for {scores['steps']:,} steps on {scores['training_tiles']} tiles ({self.seconds:.0f} s).",
            *self.notes,
        ]
        if scores["validation_tiles"]:
            before = f", from {scores['boundary_f1_before']:.3f}" if "boundary_f1_before" in scores else ""
            lines.append(
                f"Boundary pixel F1 on {scores['validation_tiles']} held-out tiles: "
                f"{scores['boundary_f1']:.3f}{before}."
            )
        else:
            lines.append("No tile was held out, so there is no validation score.")
        return "\n".join([*lines, f"Wrote {self.directory}. Use it with --model."])


def train_model(
    inputs: ImageryInputs, labels: VectorInput | Sequence[VectorInput], output: PathLike, settings: Settings
) -> TrainingSummary:
    start_time = time.monotonic()
    sources = list(labels) if isinstance(labels, Sequence) and not isinstance(labels, str) else [labels]
    directory = Path(output).expanduser().resolve()
    if directory.is_file():
        raise OutputError(f"{output} is a file. A model is a directory.")
    for name in (CARD_FILE, WEIGHTS_FILE):
        check_writable(directory / name, overwrite=settings.execution.overwrite)
    base = None if settings.training.start_from is None else load_model(settings.training.start_from)
    if base and base.weights.parent.resolve() == directory:
        raise OutputError(f"{output} is the model to start from, and would be lost. Choose another output.")
    card = _create_card(directory.name, base.card if base else None, settings)

    with collect_warnings() as collected_warnings:
        read_plan = plan_reading(
            inputs, settings.imagery, settings.region.aoi, pixel_range=card.pixel_size, bands=card.bands
        )
        stack = read_plan.stack
        units: dict[str, str] = {item.name: item.units for item in stack.items}
        check_model_compatibility(card, list(stack.bands), units, len(set(stack.days)))
        stack = stack.prepare_copy(None, align=not settings.imagery.no_align)
        training_labels = TrainingLabels(sources, stack.grid, complete=settings.training.complete)
    warnings = list(collected_warnings)
    # The simulator generates one date of red, green and blue.
    uses_simulation = card.bands == RGB and card.dates == 1
    area = None if read_plan.aoi is None else geodesy.transform_to_pixels(read_plan.aoi, stack.grid.transform)
    tiles = Tiles(
        stack,
        training_labels,
        card,
        between_lines=FIELD | BACKGROUND * (uses_simulation or base is not None),
        area=area,
    )
    if not tiles.keys:
        raise InputError(
            f"No label in {describe_source(sources[0])} lies on clear imagery. Check its CRS, and the dates."
        )
    training, validation = split_by_location(tiles.keys, settings.training.validation)

    def sample_labelled_scene(_: int, rng: np.random.Generator) -> Scene:
        scenes = tiles.get_scenes(training[rng.integers(len(training))])
        return scenes[rng.integers(len(scenes))]

    weighted_sources = [(sample_labelled_scene, 1 - _SIMULATED_FRACTION)] + [
        (create_simulated_source(settings.random.seed, landscapes_per_step=0.25), _SIMULATED_FRACTION)
    ] * uses_simulation
    defaults = _FINE_TUNING_DEFAULTS if base else _NEW_MODEL_DEFAULTS
    steps = settings.training.steps or int(defaults["steps"])
    scores: dict[str, float] = {"steps": steps, "training_tiles": len(training), "validation_tiles": len(validation)}
    torch.manual_seed(settings.random.seed)
    network = adapt_input_layer(load_network(base), base.card, card) if base else _build_pretrained_network(card)
    if base and validation:
        scores["boundary_f1_before"] = _compute_boundary_f1(network, tiles, validation)
    checkpoint = (
        directory
        / f"checkpoint-{_compute_fingerprint(settings, card, base.sha256 if base else None, tiles, training)}.pt"
    )
    with (
        stage_outputs(
            [directory / WEIGHTS_FILE, directory / CARD_FILE], overwrite=settings.execution.overwrite
        ) as temporary_paths,
    ):
        sampler = BatchSampler(
            weighted_sources,
            card,
            seed=settings.random.seed,
            batch_size=_BATCH_SIZE,
            crop_size=_CROP_PX,
            device=select_device(),
        )
        boundary_weight = _CORRECTED_BOUNDARY_WEIGHT if base and not settings.training.complete else BOUNDARY_WEIGHT
        network = train_network(
            network,
            create_supervised_loss(sampler, boundary_weight),
            steps=steps,
            learning_rate=settings.training.learning_rate or defaults["learning_rate"],
            checkpoint=checkpoint,
        )
        if validation:
            scores["boundary_f1"] = _compute_boundary_f1(network, tiles, validation)
        names = ", ".join(os.path.basename(describe_source(source)) for source in sources[:5])
        card = dataclasses.replace(
            card,
            scores=scores,
            training_data=(*card.training_data, f"{len(stack.items)} items, labelled by {names}"),
            pixel_size=card.pixel_size if base else (read_plan.resolution / 1.25, read_plan.resolution * 1.25),
        )
        with translate_write_errors(directory / WEIGHTS_FILE):
            temporary_directory = temporary_paths[directory / CARD_FILE].parent
            save_model(network, card, temporary_directory)
            for name in (WEIGHTS_FILE, CARD_FILE):
                (temporary_directory / name).replace(temporary_paths[directory / name])
    checkpoint.unlink(missing_ok=True)
    close_files()
    if len(training_labels.fields) or len(training_labels.not_fields):
        counts = f"Labels: {len(training_labels.fields)} fields and {len(training_labels.not_fields)} not-fields."
        warnings.append(
            AssumptionWarning(f"{counts} All other land is non-cropland.")
            if settings.training.complete
            else AssumptionWarning(
                t"{counts} Other land was ignored; pass {Option('complete', True)} if every field is labelled."
            )
        )
    return TrainingSummary(directory, time.monotonic() - start_time, scores, tuple(warnings))


def _create_card(name: str, base: Card | None, settings: Settings) -> Card:
    if base and settings.training.encoder:
        raise OptionError(t"{Option('encoder')} is for a new model; a model from {Option('start_from')} keeps its own.")
    if base:
        card = dataclasses.replace(base, licence=f"Derived from {base.name} ({base.licence})")
    else:
        default = load_model().card
        shape: dict[str, Any] = {"encoder_depth": default.encoder_depth, "decoder_channels": default.decoder_channels}
        card = Card(
            name=name,
            encoder=settings.training.encoder or default.encoder,
            **({} if settings.training.encoder else shape),
        )
    bands = parse_bands(settings.training.model_bands) or card.bands
    return dataclasses.replace(card, name=name, bands=bands, dates=settings.training.stack or card.dates)


def _build_pretrained_network(card: Card) -> torch.nn.Module:
    try:
        return build_network(card, pretrained=True)
    except Exception as error:  # Any of SMP, timm and the hub can be the one that fails.
        raise ModelError(
            t"The encoder {card.encoder} is unknown, or its weights could not be downloaded ({error!r:.150}). "
            t"To train offline, pass {Option('start_from', 'default')}."
        ) from error


def _compute_fingerprint(
    settings: Settings, card: Card, base: str | None, tiles: Tiles, training: list[GridKey]
) -> str:
    """Hash everything that a checkpoint depends on."""
    numbers = settings.training.steps, settings.training.learning_rate, settings.random.seed, settings.training.complete
    digest = hashlib.sha256(repr((numbers, card, base, training)).encode())
    for key in training:
        for scene in tiles.get_scenes(key):
            digest.update(scene.cover.tobytes() + scene.line_distance.tobytes() + scene.pixels[::8, ::8].tobytes())
    return digest.hexdigest()[:16]


def _compute_boundary_f1(network: torch.nn.Module, tiles: Tiles, keys: list[GridKey]) -> float:
    """Return the F1 over the labelled pixels, with all eight TTA transforms."""
    backend = TorchBackend(network, tiles.card, next(network.parameters()).device.type)
    true_positives = total = 0
    for key in keys[:: -(-len(keys) // _MAX_VALIDATION_TILES)]:
        window, scene = tiles.chunks.get_window(key), tiles.get_scenes(key)[0]
        layers = predict_window(tiles.list_observations(window), window.shape, lambda: backend, tiles.card, D4, 1)
        assert layers is not None
        expected = (scene.line_distance < 1) & np.isfinite(layers[1])
        predicted = (layers[1] > 0.5) & (expected | (scene.cover != UNKNOWN))
        true_positives, total = (
            true_positives + int((predicted & expected).sum()),
            total + int(predicted.sum() + expected.sum()),
        )
    return round(2 * true_positives / max(total, 1), 4)
