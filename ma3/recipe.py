"""The training configuration, defined once for the command line, the model card and the Python API."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Self

from ma3.errors import OptionError
lazy from ma3.chips import Chips

# The authors' value for miniImageNet, converted to a sum over the six matrix elements.
_PENALTY = 1.67


def _create_field[T](
    default: T, help_text: str, *, choices: tuple[str, ...] = (), limits: tuple[float, float] | None = None
) -> T:
    """Return a dataclass field with its help text and either its valid values or its inclusive range."""
    return dataclasses.field(default=default, metadata={"help": help_text, "choices": choices, "limits": limits})


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Training configuration. Each attribute is also an option of ``ma3 train``, whose help lists its values.

    Attributes:
        learner: Few-shot algorithm that `train` builds.
        backbone: Embedding network that `train` builds.
        width: Number of channels in the backbone's layers.
        augment: Augmentation of the training episodes.
        penalty: Weight λ of the identity regularization of the adversaries ``affine`` and ``bounded``.
        budget: RMS of the ``budgeted`` adversary's offsets, as a fraction of each random parameter's bound.
        band_gain: Maximum relative change of each band of one chip.
        season_shift: Maximum shift in time of one chip, in dates.
        dates: Number of dates that are stacked in the bands, date by date.
        episodes: Number of training episodes.
        tasks: Number of episodes per optimizer step.
        ways: Number of classes per episode, or all classes if the dataset has fewer.
        shots: Number of support chips per class.
        queries: Number of query chips per class.
        learning_rate: The learner's peak learning rate.
        inner_steps: Number of MAML inner-loop steps.
        inner_rate: MAML inner-loop learning rate.
        precision: Floating-point precision of the learner's forward pass.
        seed: Random seed for initialization, episodes and augmentation.

    Raises:
        Ma3Error: A value has the wrong type or is out of range.
    """

    learner: str = _create_field(
        "auto",
        "Few-shot algorithm. gaussian is ProtoNet with class covariances, matching-fce has full-context embeddings, "
        "and fomaml is first-order MAML. auto is gaussian with the field backbone, and otherwise protonet.",
        choices=("auto", "protonet", "gaussian", "matching", "matching-fce", "maml", "fomaml"),
    )
    backbone: str = _create_field(
        "auto",
        "Embedding network. auto is field for chips with masks, and otherwise conv4.",
        choices=("auto", "conv4", "field"),
    )
    width: int = _create_field(64, "Number of channels in the backbone's layers.", limits=(1, 1024))
    augment: str = _create_field(
        "auto",
        "Augmentation. random-all perturbs each support and query chip, random-classes also each class as a whole, "
        "and budgeted adds an adversary to that. affine and bounded are the paper's adversaries of the support set, "
        "and random is its baseline. auto is affine if a "
        "penalty is set, and otherwise budgeted for time series, random-all for chips with masks, and random-classes "
        "for other images.",
        choices=("auto", "random-classes", "budgeted", "random-all", "affine", "bounded", "random", "none"),
    )
    penalty: float | None = _create_field(
        None, f"Weight λ of the identity regularization of affine and bounded.  [default: {_PENALTY}]", limits=(0, 1e6)
    )
    budget: float = _create_field(
        0.25, "RMS of the budgeted adversary's offsets, as a fraction of the random range.", limits=(0, 10)
    )
    band_gain: float = _create_field(
        0.0,
        "Maximum relative change of each band of one chip, in random-all and the modes that extend it.",
        limits=(0, 0.5),
    )
    season_shift: float = _create_field(
        0.5, "Maximum shift of one time series in those modes, in dates.", limits=(0, 100)
    )
    dates: int = _create_field(1, "Number of dates that are stacked in the bands, date by date.", limits=(1, 1000))
    episodes: int = _create_field(2000, "Number of training episodes.", limits=(0, 10**8))
    tasks: int = _create_field(1, "Number of episodes per optimizer step.", limits=(1, 256))
    ways: int = _create_field(20, "Number of classes per episode, or all if DATA has fewer.", limits=(2, 1000))
    shots: int = _create_field(1, "Number of support chips per class.", limits=(1, 1000))
    queries: int = _create_field(5, "Number of query chips per class.", limits=(1, 1000))
    learning_rate: float = _create_field(0.003, "Peak learning rate of the learner (Adam).", limits=(1e-8, 1))
    inner_steps: int = _create_field(3, "Number of MAML inner-loop steps.", limits=(1, 100))
    inner_rate: float = _create_field(0.1, "MAML inner-loop learning rate.", limits=(1e-8, 100))
    precision: str = _create_field(
        "auto",
        "Training precision. auto is bf16 on hardware with native bf16 instructions, and otherwise fp32.",
        choices=("auto", "fp32", "bf16"),
    )
    seed: int = _create_field(0, "Random seed. The same seed produces the same model.", limits=(0, 2**32))

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, choices, limits = getattr(self, field.name), field.metadata["choices"], field.metadata["limits"]
            if value is None and field.default is None:
                continue
            if choices and value not in choices:
                raise OptionError(field.name, f"must be one of {', '.join(choices)}, got {value!r}.")
            if limits and (isinstance(value, str | None) or not limits[0] <= value <= limits[1]):
                raise OptionError(field.name, f"must be a number from {limits[0]:g} to {limits[1]:g}, got {value!r}.")

    def resolve_defaults(self, chips: Chips) -> Self:
        """Return a copy with explicit ``augment`` and ``penalty``, so that a saved model is independent of defaults."""
        if self.penalty is not None:
            default_augment = "affine"
        elif chips.images.shape[2] == 1:
            default_augment = "budgeted"
        else:
            default_augment = "random-classes" if chips.masks is None else "random-all"
        return dataclasses.replace(
            self,
            augment=default_augment if self.augment == "auto" else self.augment,
            penalty=_PENALTY if self.penalty is None else self.penalty,
        )

    @property
    def steps(self) -> int:
        """Number of optimizer steps."""
        return math.ceil(self.episodes / self.tasks)
