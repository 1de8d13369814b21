"""Boundary pixel F1 on the NASA Harvest Rwanda chips with 1, 2, 4 and 8 TTA transforms of the same weights.

    python -m benchmarks.rwanda_views CHIPS OUTPUT [STEPS [MODEL]]

CHIPS has a directory for each chip, with one GeoTIFF for each month and ``boundary.tif``. OUTPUT receives the chips
as arrays and the checkpoints, from which a run resumes. The weights inherit the imagery's non-commercial licence.
"""

import dataclasses
import sys
from pathlib import Path

import numpy as np
import torch
lazy import rasterio

from fieldseg.execution.progress import enable_progress
from fieldseg.inference.d4 import D4
from fieldseg.inference.torch_backend import TorchBackend
from fieldseg.model import Model, load_model
from fieldseg.model.network import adapt_input_layer, load_network
from fieldseg.simulation.noise import compute_distance
from fieldseg.training.loop import train_network
from fieldseg.training.losses import create_supervised_loss
from fieldseg.training.sampling import BatchSampler
from fieldseg.training.scene import BACKGROUND, FIELD, Scene
from fieldseg.training.warping import upload_scene
from ma3.devices import select_device

FOLD_COUNT = 3
TRANSFORM_COUNTS = (1, 2, 4, 8)
THRESHOLDS = np.arange(0.1, 0.8, 0.025)
BANDS = ("blue", "green", "red", "nir")


def load_chips(chip_directory: Path, output_directory: Path) -> tuple[np.ndarray, np.ndarray]:
    """Pixels (chip, month and band, y, x) and boundary masks (chip, y, x), from west to east."""
    cache = output_directory / "chips.npz"
    if not cache.exists():
        chips = []
        for path in chip_directory.glob("*/boundary.tif"):
            months = []
            for month in sorted(path.parent.glob("2021-*.tif")):
                with rasterio.open(month) as dataset:
                    months.append(dataset.read())
            with rasterio.open(path) as dataset:
                chips.append((dataset.bounds[:2], np.concatenate(months), dataset.read(1) > 0))
        _, pixels, boundaries = zip(*sorted(chips, key=lambda chip: chip[0]), strict=True)
        output_directory.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(cache, pixels=pixels, boundaries=boundaries)
    with np.load(cache) as arrays:
        return arrays["pixels"] / np.float32(10_000), arrays["boundaries"]


def run_fold(
    fold: int, pixels: np.ndarray, boundaries: np.ndarray, output_directory: Path, steps: int, base: Model
) -> np.ndarray:
    """Fine-tune ``base`` on the other folds, and return the terms of F1 on this fold's chips.

    The axes are chip, transform count, threshold, and numerator or denominator.
    """
    held_out, device = np.array_split(range(len(pixels)), FOLD_COUNT)[fold], select_device()
    card = dataclasses.replace(base.card, bands=BANDS, dates=pixels.shape[1] // len(BANDS))
    scenes = []
    for index in np.setdiff1d(range(len(pixels)), held_out):
        cover = np.full(boundaries[index].shape, FIELD | BACKGROUND, np.uint8)
        distance, centres = compute_distance(boundaries[index]) + 0.3, np.argwhere(cover)[::17]
        scene = Scene(pixels[index].transpose(1, 2, 0), cover, distance, (0.85, 1.25), 0, sample_centres=centres)
        scenes.append(upload_scene(scene, device))
    sources = [(lambda _, rng: scenes[rng.integers(len(scenes))], 1.0)]
    sampler = BatchSampler(sources, card, seed=fold, batch_size=12, crop_size=192, device=device)
    torch.manual_seed(fold)
    network = train_network(
        adapt_input_layer(load_network(base), base.card, card),
        create_supervised_loss(sampler),
        steps=steps,
        learning_rate=1e-3,
        checkpoint=output_directory / f"fold-{fold}-{steps}-{base.sha256[:8]}.pt",
    )
    backend, terms = TorchBackend(network, card, device.type), []
    for window, expected in zip(pixels[held_out], boundaries[held_out], strict=True):
        probabilities = np.array([backend.predict(window, D4[:count])[0][2] for count in TRANSFORM_COUNTS])
        predicted = probabilities[:, None] > THRESHOLDS[:, None, None]
        terms.append(np.stack([2 * (predicted & expected).sum((2, 3)), predicted.sum((2, 3)) + expected.sum()], -1))
    return np.array(terms)


def compute_f1(terms: np.ndarray) -> np.ndarray:
    return terms[..., 0] / terms[..., 1]


def print_results(folds: list[np.ndarray]) -> None:
    """Each fold is scored at the threshold that is best for the other folds with one transform."""
    total = sum(terms.sum(axis=0) for terms in folds)
    chips = np.concatenate([terms[:, :, compute_f1(total - terms.sum(axis=0))[0].argmax()] for terms in folds])
    resampled = compute_f1(chips[np.random.default_rng(0).integers(len(chips), size=(2000, len(chips)))].sum(axis=1))
    for count, score, samples in zip(TRANSFORM_COUNTS, compute_f1(chips.sum(axis=0)), resampled.T, strict=True):
        interval, gain = (
            np.percentile(values, [2.5, 97.5]).round(3) for values in (samples, samples - resampled[:, 0])
        )
        print(f"{count} transforms: F1 {score:.3f} {interval}, gain over one transform {gain}")


def main(chip_directory: str, output_directory: str, steps: str = "800", model: str | None = None) -> None:
    pixels, boundaries = load_chips(Path(chip_directory), Path(output_directory))
    base = load_model(model)
    with enable_progress():
        folds = [
            run_fold(fold, pixels, boundaries, Path(output_directory), int(steps), base) for fold in range(FOLD_COUNT)
        ]
    print_results(folds)


if __name__ == "__main__":
    main(*sys.argv[1:])
