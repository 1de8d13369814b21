"""Train an ensemble of an ma3 network and kernel classifiers on the examples, and cross-validate it."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

import ma3
from fieldseg.core.types import PathLike
from fieldseg.crops.chips import FieldChips
from fieldseg.crops.imputation import GaussianImputer
from fieldseg.crops.kernel_ensemble import FeatureExtractor, FieldSpectra, KernelEnsemble
from fieldseg.crops.novelty import NoveltyDetector
from fieldseg.errors import ModelError
from fieldseg.execution.progress import Stage, create_progress_bar

_FOLD_COUNT = 5
_EPISODE_COUNT = 100
_MAX_SHOTS = 5
_MAX_SUPPORT_PER_CROP = 200
_MAX_SUPPORT = 2000
_NETWORK_WEIGHT = 1 / 3
_NETWORK_TEMPERATURE = 2
_TEMPERATURE_GRID = np.geomspace(0.25, 4, 25)
# torch's seed is global to the process, and a batch runs several scenes in threads.
_training_lock = threading.Lock()


@contextlib.contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Use one thread within the block. With more, this small network is ten times slower on a loaded machine."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


@dataclass(frozen=True)
class _Ensemble:
    """The parts of a classifier that depend on the labels."""

    learner: torch.nn.Module
    support: ma3.Chips
    kernel_ensemble: KernelEnsemble

    def predict_probabilities(self, chips: ma3.Chips, features: list[np.ndarray]) -> np.ndarray:
        query = chips.scaled(self.support.scaling).build_tensor(np.arange(len(chips.labels))[None])
        support = self.support.build_tensor(np.arange(len(self.support.labels))[None])
        labels = torch.from_numpy(self.support.labels)[None]
        network_probabilities = ma3.predict(self.learner, support, labels, query, d4=True)[0].numpy()
        network_term = _NETWORK_WEIGHT * _apply_temperature(network_probabilities, _NETWORK_TEMPERATURE)
        return network_term + (1 - _NETWORK_WEIGHT) * self.kernel_ensemble.predict_probabilities(features)


@dataclass(frozen=True)
class Classifier:
    band_count: int
    imputer: GaussianImputer
    extractor: FeatureExtractor
    ensemble: _Ensemble
    novelty_detector: NoveltyDetector
    temperature: float

    def classify_fields(self, fields: FieldChips) -> tuple[np.ndarray, np.ndarray]:
        """Return probabilities (field, crop), and whether each field resembles none of the examples."""
        chips, spectra = _prepare_inputs(fields, self.imputer, self.band_count)
        probabilities = self.ensemble.predict_probabilities(chips, self.extractor.extract_features(spectra))
        is_novel = self.novelty_detector.detect_novel_fields(spectra.means)
        return _apply_temperature(probabilities, self.temperature), is_novel


def train_classifier(
    fields: FieldChips,
    labels: np.ndarray,
    unlabelled: FieldChips,
    bands: Sequence[str],
    model_directory: PathLike | None,
    seed: int,
) -> tuple[Classifier, np.ndarray]:
    """Return the classifier and its cross-validated confusion matrix.

    Args:
        fields: The examples.
        labels: Their crop indices, from 0.
        unlabelled: A sample of all fields.
        bands: The band names of one date.
        model_directory: A model of ``ma3 train`` to initialize the network from.
        seed: Random seed.
    """
    imputer = GaussianImputer.from_chips(*FieldChips.concatenate_parts([fields, unlabelled]))
    examples, spectra = _prepare_inputs(fields, imputer, len(bands))
    unlabelled_chips, unlabelled_spectra = _prepare_inputs(unlabelled, imputer, len(bands))
    class_sizes, has_more_unlabelled = np.bincount(labels), len(unlabelled.masks) > len(labels)
    examples = dataclasses.replace(examples, labels=labels, classes=tuple(map(str, range(len(class_sizes)))))
    examples = examples.scaled(unlabelled_chips.scaled().scaling if has_more_unlabelled else None)
    extractor = FeatureExtractor(unlabelled_spectra, bands)
    ranks = _sample_within_class_ranks(labels, seed)
    is_support = ranks < min(_MAX_SUPPORT_PER_CROP, _MAX_SUPPORT // len(class_sizes))
    # A crop's only example is never held out.
    folds = np.where(class_sizes[labels] > 1, ranks % _FOLD_COUNT, -1)
    validation_probabilities = np.zeros((len(labels), len(class_sizes)), np.float32)
    fold_indices = np.unique(folds[folds >= 0])

    def extract_features(selection: np.ndarray) -> list[np.ndarray]:
        return extractor.extract_features(FieldSpectra(*(array[selection] for array in spectra)))

    def fit_ensemble(is_training: np.ndarray) -> _Ensemble:
        learner = _train_learner(examples.select_subset(is_training), unlabelled_chips, model_directory, seed)
        selection = is_training & is_support
        kernel_ensemble = KernelEnsemble.from_examples(extract_features(selection), labels[selection], len(class_sizes))
        return _Ensemble(learner, examples.select_subset(selection), kernel_ensemble)

    with _training_lock, create_progress_bar(Stage("train_classifier", "Training"), len(fold_indices) + 1) as bar:
        for fold in fold_indices:
            is_held_out = folds == fold
            validation_probabilities[is_held_out] = fit_ensemble(~is_held_out).predict_probabilities(
                examples.select_subset(is_held_out), extract_features(is_held_out)
            )
            bar.update()
        ensemble = fit_ensemble(np.ones(len(labels), bool))
    validation_probabilities, target_labels = validation_probabilities[folds >= 0], labels[folds >= 0]
    confusion = np.zeros((len(class_sizes),) * 2, int)
    np.add.at(confusion, (target_labels, validation_probabilities.argmax(axis=1)), 1)
    temperature = _fit_temperature(validation_probabilities, target_labels)
    novelty_detector = NoveltyDetector(spectra.means[is_support])
    return Classifier(len(bands), imputer, extractor, ensemble, novelty_detector, temperature), confusion


def _sample_within_class_ranks(labels: np.ndarray, seed: int) -> np.ndarray:
    """Return each example's index in a random permutation of its class."""
    ranks, order = np.zeros(len(labels), int), np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    ranks[order] = np.concatenate([np.arange(size) for size in np.bincount(labels)])
    return ranks


def _prepare_inputs(fields: FieldChips, imputer: GaussianImputer, band_count: int) -> tuple[ma3.Chips, FieldSpectra]:
    images = imputer.impute_dates(*fields)
    chips = ma3.Chips(images, np.zeros(len(images), int), ("",), fields.masks, overhead=True)
    return chips, FieldSpectra.from_chips(images, fields.masks, band_count)


def _train_learner(
    examples: ma3.Chips, unlabelled: ma3.Chips, model_directory: PathLike | None, seed: int
) -> torch.nn.Module:
    class_sizes = np.bincount(examples.labels)
    # An episode requires two crops that each have a support chip and a query chip.
    eligible_sizes = class_sizes[class_sizes > 1]
    shots = min(int(np.median(eligible_sizes)) // 2, _MAX_SHOTS) if len(eligible_sizes) > 1 else 0

    def configure_episodes(recipe: ma3.Recipe) -> ma3.Recipe:
        episode_count = _EPISODE_COUNT if shots else 0
        return dataclasses.replace(recipe, episodes=episode_count, shots=shots or 1, queries=3, seed=seed)

    if model_directory is None:
        learner = ma3.train(examples, configure_episodes(ma3.Recipe()), unlabelled=unlabelled).learner
    else:
        try:
            model = ma3.load_model(model_directory)
            model.prepare_chips(dataclasses.replace(examples, name="the imagery, with all its dates,"))
        except ma3.Ma3Error as error:
            raise ModelError(f"{model_directory} cannot be used. {error}") from error
        learner = model.learner
        # The scaling is this imagery's instead of the model card's, because sensors differ in their units.
        ma3.calibrate(learner, examples, unlabelled)
        ma3.fit(learner, examples, configure_episodes(model.card.recipe))
    return learner.cpu()


def _apply_temperature(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    powers = (probabilities + np.float32(1e-30)).astype(float) ** (1 / temperature)
    return (powers / powers.sum(axis=1, keepdims=True)).astype(np.float32)


def _fit_temperature(validation_probabilities: np.ndarray, target_labels: np.ndarray) -> float:
    """Return the maximum a posteriori temperature, under a log-normal prior that dominates with few examples."""

    def compute_loss(temperature: float) -> float:
        probabilities = _apply_temperature(validation_probabilities, temperature)
        likelihoods = probabilities[np.arange(len(target_labels)), target_labels]
        return float(3 * np.log(temperature) ** 2 - np.log(likelihoods + 1e-3).sum())

    return float(min(_TEMPERATURE_GRID, key=compute_loss))
