"""Augmenters of both the support set and the query set: of each chip, and of each class as a whole."""

from typing import NamedTuple, override

import torch
from torch import Tensor
from torch.nn import functional

from ma3.augmentation import (
    SKIP_PROBABILITY,
    Adversary,
    Augmenter,
    RandomAffine,
    build_parameter_network,
    build_similarity_matrices,
    get_random_bound_fractions,
    warp_chips,
)
from ma3.chips import Scaling
from ma3.errors import OptionError
from ma3.recipe import Recipe

# The columns of a perturbation's parameters. The first of the similarity's is the rotation.
_SIMILARITY, _STRAIN, _SHIFT, _GAINS = slice(0, 4), slice(4, 6), 6, slice(7, None)
_MAX_CHIP_STRAIN, _MAX_CLASS_STRAIN = 0.15, 0.3
# Up to 45°, since datasets such as Omniglot already have each 90° rotation as a class.
_CLASS_SIMILARITY_FRACTIONS = (0.25, 0, 0, 0)
_MAX_CLASS_GAIN, _MAX_CLASS_SEASON_FRACTION = 0.1, 0.1


class Perturbation(NamedTuple):
    """The transforms of some chips."""

    matrices: Tensor
    """(chip, 2, 3), as for `warp_chips`."""
    gains: Tensor
    """(chip, band)."""
    shifts: Tensor
    """(chip), in dates."""


def shift_season(values: Tensor, shifts: Tensor) -> Tensor:
    """Resample ``values`` (chip, date, ...) linearly at each date plus ``shifts`` (chip), replicating both ends."""
    dates = torch.arange(values.shape[1], device=values.device)
    positions = (dates + shifts[:, None]).clamp(0, len(dates) - 1)
    weights = (1 - (positions[:, :, None] - dates).abs()).relu()
    return (weights @ values.flatten(2)).view_as(values)


def _build_matrices(parameters: Tensor, bound_fractions: Tensor, max_strain: float) -> Tensor:
    stretch, shear = max_strain * parameters[:, _STRAIN].T
    strains = torch.stack([1 + stretch, shear, shear, 1 - stretch], dim=1).view(-1, 2, 2)
    return strains @ build_similarity_matrices(parameters[:, _SIMILARITY] * bound_fractions.to(parameters.device))


def _sample_mask(count: int, probability: float, generator: torch.Generator, device: torch.device) -> Tensor:
    return (torch.rand(count, 1, generator=generator) < probability).to(device)


class EpisodeAugmenter(Augmenter):
    """Perturbs support and query chips at random.

    A perturbation is a similarity transform, a stretch and a shear, a shift of the season, and a gain for each band.
    Each parameter is uniform from -1 to 1, as a fraction of its bound.
    A chip of height 1 is a time series, and is not warped.

    Args:
        recipe: Its ``band_gain``, ``season_shift`` and ``dates`` define the perturbation.
        band_count: Number of image bands over all dates, excluding the mask.
        scaling: Standardization of the chips. A gain applies to the original values.
        masked: Whether the last channel of a chip is a mask.
        overhead: Whether the classes are rotation-invariant. If not, the rotation is limited to 15°.
    """

    includes_queries = True

    def __init__(
        self, recipe: Recipe, band_count: int, scaling: Scaling | None, *, masked: bool, overhead: bool
    ) -> None:
        super().__init__(masked=masked)
        if band_count % recipe.dates:
            raise OptionError("dates", f"must divide the number of bands, {band_count}, got {recipe.dates}.")
        self.recipe, self.band_count = recipe, band_count
        self.scaling = torch.tensor(scaling or ([0.0] * band_count, [1.0] * band_count))[..., None, None]
        self.bound_fractions = get_random_bound_fractions(overhead=overhead)
        self.parameter_count = _GAINS.start + band_count // recipe.dates

    @override
    def transform_chips(self, chips: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        perturbation = self._build_perturbation(self._sample_parameters(len(chips), generator, chips.device))
        return self._apply_perturbation(chips, perturbation), chips.new_zeros(())

    def _sample_parameters(self, count: int, generator: torch.Generator, device: torch.device) -> Tensor:
        return (2 * torch.rand(count, self.parameter_count, generator=generator) - 1).to(device)

    def _build_perturbation(self, parameters: Tensor) -> Perturbation:
        return Perturbation(
            _build_matrices(parameters, self.bound_fractions, _MAX_CHIP_STRAIN),
            1 + self.recipe.band_gain * parameters[:, _GAINS],
            self.recipe.season_shift * parameters[:, _SHIFT],
        )

    def _apply_perturbation(self, chips: Tensor, perturbation: Perturbation) -> Tensor:
        is_series, (mean, deviation) = chips.shape[2] == 1, self.scaling.to(chips.device)
        values = (chips[:, : self.band_count] * deviation + mean).unflatten(1, (self.recipe.dates, -1))
        values = values * perturbation.gains[:, None, :, None, None]
        if is_series or self.recipe.dates > 1:
            date_axis = 4 if is_series else 1
            values = shift_season(values.movedim(date_axis, 1).contiguous(), perturbation.shifts).movedim(1, date_axis)
        chips = torch.cat([(values.flatten(1, 2) - mean) / deviation, chips[:, self.band_count :]], dim=1)
        return chips if is_series else warp_chips(chips, perturbation.matrices, masked=self.masked)


class ClassAugmenter(EpisodeAugmenter):
    """Also gives all chips of each class in an episode one large perturbation, which makes it a new class.

    Fields and time series get band gains and a shift of the season. Other images get a reflection, a rotation and
    a strain. If ``recipe.augment`` is ``budgeted``, an adversary adds offsets to each class's parameters.
    The arguments are those of `EpisodeAugmenter`.
    """

    def __init__(
        self, recipe: Recipe, band_count: int, scaling: Scaling | None, *, masked: bool, overhead: bool
    ) -> None:
        super().__init__(recipe, band_count, scaling, masked=masked, overhead=overhead)
        is_adversarial = recipe.augment == "budgeted"
        self.network = build_parameter_network(band_count + masked, self.parameter_count) if is_adversarial else None

    @override
    def forward(
        self, inputs: Tensor, generator: torch.Generator, labels: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        if labels is None or not self.training:
            return super().forward(inputs, generator)
        chips, device = inputs.flatten(0, 1), inputs.device
        task_offsets = labels.shape[1] * torch.arange(len(labels), device=device)[:, None]
        membership = functional.one_hot((labels + task_offsets).flatten().unique(return_inverse=True)[1]).float()
        chip_count, class_count = membership.shape
        is_perturbed = _sample_mask(chip_count, 1 - SKIP_PROBABILITY, generator, device)
        chip_perturbation = self._build_perturbation(
            self._sample_parameters(chip_count, generator, device) * is_perturbed
        )
        parameters = self._sample_parameters(class_count, generator, device)
        is_warped, is_reflected = (
            membership @ _sample_mask(class_count, 0.5, generator, device).float() for _ in range(2)
        )

        def perturb_chips(class_parameters: Tensor) -> Tensor:
            (matrices, gains, shifts), values = chip_perturbation, membership @ class_parameters
            if self.masked or chips.shape[2] == 1:
                date_count = chips.shape[3] if chips.shape[2] == 1 else self.recipe.dates
                gains = gains * (1 + _MAX_CLASS_GAIN * values[:, _GAINS])
                shifts = shifts + _MAX_CLASS_SEASON_FRACTION * date_count * values[:, _SHIFT]
            else:
                warps = _build_matrices(
                    values * is_warped, torch.tensor(_CLASS_SIMILARITY_FRACTIONS), _MAX_CLASS_STRAIN
                )
                signs = functional.pad(1 - 2 * is_reflected, (0, 1), value=1)
                matrices = warps[:, :, :2] * signs[:, None] @ matrices
            return self._apply_perturbation(chips, Perturbation(matrices, gains, shifts))

        outputs = perturb_chips(parameters)
        if self.network:
            outputs = perturb_chips(parameters + self.compute_offsets(outputs[membership.argmax(dim=0)]))
        return outputs.view_as(inputs), inputs.new_zeros(())

    def compute_offsets(self, class_chips: Tensor) -> Tensor:
        """Return the adversary's offsets (class, parameter), given one perturbed chip of each class.

        Each parameter has mean 0 and an RMS of up to the budget.
        """
        assert self.network
        offsets = self.network(class_chips)
        # Without centring, the adversary converges to one transform for all classes, which adds no variety.
        offsets = offsets - offsets.mean(dim=0)
        return self.recipe.budget * offsets * (offsets.square().mean(dim=0) + 1e-5).rsqrt()


def build_augmenter(
    recipe: Recipe, band_count: int, scaling: Scaling | None, *, masked: bool, overhead: bool
) -> Augmenter | None:
    """Build the untrained augmenter that ``recipe.augment`` specifies.

    Args:
        recipe: Training configuration, from `Recipe.resolve_defaults`.
        band_count: Number of image bands, excluding the mask.
        scaling: Standardization of the chips.
        masked: Whether the chips have masks.
        overhead: Whether the classes are rotation-invariant.

    Returns:
        The augmenter, or None if ``recipe.augment`` is ``none`` or ``recipe.episodes`` is 0.
    """
    if recipe.augment == "none" or not recipe.episodes:
        return None
    if recipe.augment == "random":
        return RandomAffine(masked=masked, overhead=overhead)
    if recipe.augment in ("random-all", "random-classes", "budgeted"):
        augmenter_type = EpisodeAugmenter if recipe.augment == "random-all" else ClassAugmenter
        return augmenter_type(recipe, band_count, scaling, masked=masked, overhead=overhead)
    return Adversary(band_count + masked, masked=masked, bounded=recipe.augment == "bounded")
