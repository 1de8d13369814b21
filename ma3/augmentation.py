"""Warps, and the paper's augmenters of the support set: an adversarial spatial transformer and its random baseline."""

import math
from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional

SKIP_PROBABILITY = 0.5
# Maximum rotation in radians, relative change of scale, and x and y translation as a fraction of the longer side.
_SIMILARITY_BOUNDS = (math.pi, 0.1, 0.1, 0.1)
_MAX_UPRIGHT_ROTATION = math.radians(15)


def build_similarity_matrices(parameters: Tensor) -> Tensor:
    """Return affine matrices (chip, 2, 3) for ``parameters`` (chip, 4).

    The parameters are rotation, scale, and x and y translation, each from -1 to 1 as a fraction of its bound.
    """
    rotation, scale, x_shift, y_shift = (parameters * parameters.new_tensor(_SIMILARITY_BOUNDS)).unbind(1)
    cosine, sine = (1 + scale) * rotation.cos(), (1 + scale) * rotation.sin()
    # A side has length 2 in normalized grid coordinates.
    return torch.stack([cosine, -sine, 2 * x_shift, sine, cosine, 2 * y_shift], dim=1).view(-1, 2, 3)


def compute_identity_loss(matrices: Tensor) -> Tensor:
    """Return the identity regularization ‖A − I‖² of each matrix A in ``matrices`` (chip, 2, 3)."""
    return (matrices - torch.eye(2, 3, device=matrices.device)).square().sum(dim=(1, 2))


def warp_chips(chips: Tensor, matrices: Tensor, *, masked: bool) -> Tensor:
    """Resample chips bilinearly.

    Args:
        chips: Pixel values (chip, channel, y, x).
        matrices: Affine maps (chip, 2, 3) from output to input coordinates. The longer side spans -1 to 1 and both
            axes have the same scale, so a rotation does not shear a non-square chip.
        masked: Whether the last channel is a mask. If so, the padding is zero, since replicating the border would
            extend the mask.

    Returns:
        The warped chips, with the shape of ``chips``.
    """
    height, width = chips.shape[-2:]
    axis_scales = chips.new_tensor([width, height, max(height, width)]) / max(height, width)
    normalized_matrices = matrices * axis_scales / axis_scales[:2, None]
    grid = functional.affine_grid(normalized_matrices, list(chips.shape), align_corners=False)
    return functional.grid_sample(chips, grid, padding_mode="zeros" if masked else "border", align_corners=False)


def get_random_bound_fractions(*, overhead: bool) -> Tensor:
    """Return the range of each random parameter of `build_similarity_matrices`."""
    return torch.tensor([1 if overhead else _MAX_UPRIGHT_ROTATION / math.pi, 1, 1, 1])


def build_parameter_network(channel_count: int, parameter_count: int) -> nn.Sequential:
    """Return a network from chips to transform parameters, whose initial output is zero."""
    output_layer = nn.Linear(32, parameter_count)
    nn.init.zeros_(output_layer.weight)
    nn.init.zeros_(output_layer.bias)
    # The layer indices are tensor keys in the ma3/1 format.
    return nn.Sequential(
        nn.Conv2d(channel_count, 16, 3, stride=2, padding=1),
        nn.LeakyReLU(0.1),
        nn.Conv2d(16, 16, 3, stride=2, padding=1),
        nn.LeakyReLU(0.1),
        nn.AdaptiveAvgPool2d(4),
        nn.Flatten(),
        nn.Linear(256, 32),
        nn.LeakyReLU(0.1),
        output_layer,
    )


class Augmenter(nn.Module):
    """Transforms each chip with probability 0.5 in training mode. Subclasses implement `transform_chips`.

    Args:
        masked: Whether the last channel of a chip is a mask.
    """

    includes_queries = False
    """Whether training applies it to the query set as well as to the support set."""

    def __init__(self, *, masked: bool) -> None:
        super().__init__()
        self.masked = masked

    def transform_chips(self, chips: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return all ``chips`` (chip, channel, y, x) transformed, and the identity loss. Sample from ``generator``."""
        raise NotImplementedError

    def forward(
        self, inputs: Tensor, generator: torch.Generator, labels: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the augmented ``inputs`` (task, chip, channel, y, x), and the transformed chips' mean identity loss.

        ``labels`` (task, chip) are for an augmenter that transforms whole classes.
        """
        chips = inputs.flatten(end_dim=-4)
        indices = (torch.rand(len(chips), generator=generator) >= SKIP_PROBABILITY).nonzero()[:, 0].to(chips.device)
        if not (self.training and len(indices)):
            return inputs, inputs.new_zeros(())
        transformed_chips, identity_loss = self.transform_chips(chips[indices], generator)
        return chips.index_copy(0, indices, transformed_chips).view_as(inputs), identity_loss


class RandomAffine(Augmenter):
    """The paper's baseline: similarity transforms, uniform within the bounds of the bounded adversary.

    Args:
        masked: Whether the last channel of a chip is a mask.
        overhead: Whether the classes are rotation-invariant. If not, the rotation is limited to 15°.
    """

    def __init__(self, *, masked: bool, overhead: bool) -> None:
        super().__init__(masked=masked)
        self.bound_fractions = get_random_bound_fractions(overhead=overhead)

    @override
    def transform_chips(self, chips: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        parameters = (2 * torch.rand(len(chips), 4, generator=generator) - 1) * self.bound_fractions
        matrices = build_similarity_matrices(parameters).to(chips.device)
        return warp_chips(chips, matrices, masked=self.masked), chips.new_zeros(())


class Adversary(Augmenter):
    """The paper's spatial transformer network, initialized to the identity transform.

    Args:
        channels: Number of input channels, including the mask.
        masked: Whether the last channel of a chip is a mask.
        bounded: Predict four bounded similarity parameters instead of six unconstrained affine parameters.
    """

    def __init__(self, channels: int, *, masked: bool, bounded: bool = False) -> None:
        super().__init__(masked=masked)
        self.bounded = bounded
        # The attribute name is a tensor key in the ma3/1 format.
        self.network = build_parameter_network(channels, 4 if bounded else 6)

    def compute_matrices(self, chips: Tensor) -> Tensor:
        """Return affine matrices (chip, 2, 3) for ``chips`` (chip, channel, y, x)."""
        parameters = self.network(chips)
        if self.bounded:
            return build_similarity_matrices(parameters.tanh())
        return torch.eye(2, 3, device=chips.device) + parameters.view(-1, 2, 3)

    @override
    def transform_chips(self, chips: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        matrices = self.compute_matrices(chips)
        return warp_chips(chips, matrices, masked=self.masked), compute_identity_loss(matrices).mean()
