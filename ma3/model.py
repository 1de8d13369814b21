"""Build, train, save and load a model. The ma3/1 format is a directory with safetensors weights and a JSON card."""

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from ma3.atomic_write import check_overwrite, create_backup_label, ensure_writable_directory, write_files_atomically
from ma3.augmentation import Augmenter
from ma3.backbones import Conv4, FieldNet
from ma3.chips import Chips, Scaling
from ma3.episode_augmentation import build_augmenter
from ma3.errors import Ma3Error
from ma3.learners.base import Learner
from ma3.learners.maml import MAML
from ma3.learners.matching import MatchingNet
from ma3.learners.prototypes import GaussianProtoNet, ProtoNet
from ma3.recipe import Recipe
from ma3.training import fit

FORMAT = "ma3/1"
CARD_FILE, WEIGHTS_FILE = "card.json", "model.safetensors"


@dataclass(frozen=True)
class Card:
    """A model's metadata. The attribute names are the keys of ``card.json``.

    Attributes:
        recipe: Training configuration.
        shape: Band count, height and width of a chip.
        masked: Whether the chips have masks.
        overhead: Whether the chips are overhead imagery.
        scaling: Per-band standardization of the training chips.
        classes: Names of the training classes.
        data: File name of the training dataset.
    """

    recipe: Recipe
    shape: tuple[int, ...]
    masked: bool
    overhead: bool
    scaling: Scaling
    classes: tuple[str, ...]
    data: str


@dataclass(frozen=True)
class Model:
    """A trained learner with its metadata.

    Attributes:
        card: Training configuration and input requirements.
        learner: The classifier, for `predict` and `evaluate`.
        augmenter: The augmenter that it was trained with, if any.
    """

    card: Card
    learner: Learner
    augmenter: Augmenter | None

    def prepare_chips(self, chips: Chips) -> Chips:
        """Return ``chips`` with the scaling of the training data.

        Raises:
            Ma3Error: The band count, the chip size or the presence of masks differs from the training data.
        """
        expected_layout = _describe_layout(self.card.shape, masked=self.card.masked)
        actual_layout = _describe_layout(chips.images.shape[1:], masked=chips.masks is not None)
        if actual_layout != expected_layout:
            raise Ma3Error(f"The model reads {expected_layout}, but {chips.name} has {actual_layout}.")
        return chips.scaled(self.card.scaling)


def _describe_layout(shape: Sequence[int], *, masked: bool) -> str:
    band_count, height, width = shape
    return f"{band_count} bands of {height} × {width} px {'with' if masked else 'without'} masks"


def _collect_modules(model: Model) -> nn.ModuleDict:
    """Return the module whose state dict is the content of ``model.safetensors``."""
    return nn.ModuleDict({"learner": model.learner, "augmenter": model.augmenter or nn.Identity()})


def _build_learner(card: Card) -> Learner:
    recipe, channel_count = card.recipe, card.shape[0] + card.masked
    if recipe.backbone == "field" and not card.masked:
        raise Ma3Error(f"The field backbone requires masks, but {card.data} has none.")
    use_field_backbone = card.masked and recipe.backbone != "conv4"
    backbone = FieldNet(card.shape[0], recipe.width) if use_field_backbone else Conv4(channel_count, recipe.width)
    feature_count = backbone.eval()(torch.zeros(1, channel_count, *card.shape[1:])).shape[1]
    if recipe.learner == "gaussian" or (recipe.learner == "auto" and use_field_backbone):
        return GaussianProtoNet(backbone)
    if recipe.learner in ("auto", "protonet"):
        return ProtoNet(backbone)
    if recipe.learner.startswith("matching"):
        return MatchingNet(backbone, feature_count if recipe.learner == "matching-fce" else None)
    first_order = recipe.learner == "fomaml"
    return MAML(backbone, feature_count, steps=recipe.inner_steps, rate=recipe.inner_rate, first_order=first_order)


def calibrate(learner: nn.Module, chips: Chips, unlabelled: Chips | None = None) -> None:
    """Fit the whitening of a `FieldNet` backbone in place. Other backbones are not modified.

    Args:
        learner: A `Learner`, on the CPU.
        chips: Scaled, labelled chips.
        unlabelled: Chips from the same imagery, which regularize the whitening when ``chips`` is small. Their labels
            and scaling are ignored.
    """
    if isinstance(learner.backbone, FieldNet):
        learner.backbone.calibrate(chips, unlabelled and unlabelled.scaled(chips.scaling))


def train(
    chips: Chips,
    recipe: Recipe,
    output: str | os.PathLike[str] | None = None,
    *,
    unlabelled: Chips | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Model:
    """Build the learner that ``recipe`` specifies, and train it on all classes of ``chips``.

    Args:
        chips: Training chips. They are standardized with their own statistics unless they have a scaling.
        recipe: Training configuration.
        output: Directory for the model and its checkpoint. A call with the same arguments resumes an interrupted
            run. If None, nothing is written.
        unlabelled: As for `calibrate`.
        overwrite: Replace an existing model in ``output``. If it was edited, or its files are not ma3's, they are
            moved to a subdirectory ``edited-TIME``.
        progress: Show a progress bar if standard error is a terminal.

    Returns:
        The trained model.

    Raises:
        Ma3Error: ``chips`` is incompatible with ``recipe``, ``output`` contains a model or cannot be written, or
            the loss is not finite.
    """
    chips, recipe = chips.scaled(), recipe.resolve_defaults(chips)
    assert chips.scaling
    card = Card(
        recipe=recipe,
        shape=chips.images.shape[1:],
        masked=chips.masks is not None,
        overhead=chips.overhead,
        scaling=chips.scaling,
        classes=chips.classes,
        data=Path(chips.name).name,
    )
    with torch.random.fork_rng():
        torch.manual_seed(recipe.seed)
        learner = _build_learner(card)
    calibrate(learner, chips, unlabelled)
    if output is None:
        return Model(card, learner, fit(learner, chips, recipe, progress=progress))
    output_directory = Path(output).expanduser()
    ensure_writable_directory(output_directory)
    check_overwrite([output_directory / WEIGHTS_FILE, output_directory / CARD_FILE], overwrite)
    run_fingerprint = hashlib.sha256(f"{FORMAT} {recipe} {chips.fingerprint}".encode()).hexdigest()[:16]
    checkpoint_path = output_directory / f"checkpoint-{run_fingerprint}.pt"
    model = Model(card, learner, fit(learner, chips, recipe, checkpoint=checkpoint_path, progress=progress))
    _save_model(model, output_directory)
    with contextlib.suppress(OSError):
        checkpoint_path.unlink()
    return model


def _serialize_weights(tensors: dict[str, torch.Tensor], card_json: bytes) -> bytes:
    """Return the weights file. Its metadata has a digest of both files, by which `_is_unmodified` detects edits."""
    digest = hashlib.sha256(card_json + safetensors.torch.save(tensors)).hexdigest()
    return safetensors.torch.save(tensors, {"sha256": digest})


def _is_unmodified(directory: Path) -> bool:
    try:
        weights, card_json = (directory / WEIGHTS_FILE).read_bytes(), (directory / CARD_FILE).read_bytes()
        return weights == _serialize_weights(safetensors.torch.load(weights), card_json)
    except OSError, ValueError, LookupError, RuntimeError, safetensors.SafetensorError:
        return False


def _save_model(model: Model, directory: Path) -> None:
    tensors = {name: tensor.contiguous() for name, tensor in _collect_modules(model).state_dict().items()}
    card_json = json.dumps({"format": FORMAT, **dataclasses.asdict(model.card)}, indent=1).encode()
    contents = {directory / WEIGHTS_FILE: _serialize_weights(tensors, card_json), directory / CARD_FILE: card_json}
    retained_paths = [] if _is_unmodified(directory) else [path for path in contents if path.exists()]
    backup_directory = directory / create_backup_label()
    write_files_atomically(contents, {path: backup_directory / path.name for path in retained_paths})


def load_model(source: str | os.PathLike[str]) -> Model:
    """Load a model that `train` saved. No code in its files is executed.

    Args:
        source: Directory that contains ``card.json`` and ``model.safetensors``.

    Returns:
        The model, on the CPU and in evaluation mode.

    Raises:
        Ma3Error: A file is missing or corrupt, or its format is not ``ma3/1``.
    """
    directory = Path(source).expanduser()
    try:
        card = _read_card(directory / CARD_FILE)
        augmenter = build_augmenter(
            card.recipe, card.shape[0], card.scaling, masked=card.masked, overhead=card.overhead
        )
        model = Model(card, _build_learner(card), augmenter)
        _collect_modules(model).eval().load_state_dict(safetensors.torch.load_file(directory / WEIGHTS_FILE))
    except (OSError, ValueError, TypeError, LookupError, RuntimeError, safetensors.SafetensorError) as error:
        raise Ma3Error(f"{directory} is not a valid ma3 model: {error}") from error
    return model


def _read_card(path: Path) -> Card:
    values = dict(json.loads(path.read_bytes()))
    if (stored_format := values.pop("format", None)) != FORMAT:
        raise Ma3Error(f"expected format {FORMAT!r} in {path.name}, got {stored_format!r}")
    values.update(
        recipe=Recipe(**values["recipe"]),
        scaling=Scaling(*map(tuple, values["scaling"])),
        shape=tuple(values["shape"]),
        classes=tuple(values["classes"]),
    )
    return Card(**values)
