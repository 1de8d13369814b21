"""The loss of one training step: supervised, or with a teacher network."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from fieldseg.inference.d4 import D4
from fieldseg.training.sampling import BatchSampler
from fieldseg.training.scene import BACKGROUND, BOUNDARY, FIELD, UNKNOWN

Forward = Callable[[torch.Tensor], torch.Tensor]
"""Maps inputs to float32 logits."""
StepLoss = Callable[[Forward, int], torch.Tensor]
"""The loss of a network at a step. It depends on nothing else, so training resumes exactly."""

BOUNDARY_WEIGHT = 2.0
MAX_SHIFT_PX = 32
_DICE_WEIGHT = 0.3
# Relative to the cross entropy against the teacher.
_LABEL_WEIGHT, _CONSISTENCY_WEIGHT = 0.5, 2.0
# A second crop costs as much as a new sample, and teaches less.
_PAIRED_FRACTION = 0.25


def compute_partial_label_loss(
    logits: torch.Tensor,
    labels: torch.Tensor,
    boundary_weight: float = BOUNDARY_WEIGHT,
    omission_rate: torch.Tensor | float = 0.0,
) -> torch.Tensor:
    """Cross entropy of each pixel's set of allowed classes, plus Dice loss on the boundary class.

    A background label has the likelihood ``omission_rate`` under the other two classes.
    """
    background, field, boundary = logits.softmax(dim=1).unbind(1)
    likelihood = background * (labels & BACKGROUND > 0) + field * (labels & FIELD > 0)
    likelihood = likelihood + boundary * (labels & BOUNDARY > 0)
    likelihood = likelihood + (1 - likelihood) * ((labels == BACKGROUND) * omission_rate)
    on_boundary = (labels == BOUNDARY).float()
    weight = (labels != UNKNOWN) * (1 + (boundary_weight - 1) * on_boundary)
    cross_entropy = -(weight * (likelihood + 1e-7).log()).sum() / weight.sum().clamp(min=1)
    predicted = boundary * (on_boundary + (labels & BOUNDARY == 0))
    dice = (2 * (predicted * on_boundary).sum() + 1) / (predicted.sum() + on_boundary.sum() + 1)
    return cross_entropy + _DICE_WEIGHT * (1 - dice)


def create_supervised_loss(sampler: BatchSampler, boundary_weight: float = BOUNDARY_WEIGHT) -> StepLoss:
    def compute_loss(forward: Forward, step: int) -> torch.Tensor:
        batch = sampler.sample_batch(step)
        return compute_partial_label_loss(forward(batch.inputs), batch.labels, boundary_weight, batch.omission_rate)

    return compute_loss


def create_distillation_loss(sampler: BatchSampler, teachers: Sequence[Forward], boundary_weight: float) -> StepLoss:
    """Fit the teachers and the labels, and penalize the disagreement between two shifted crops of some samples.

    Each step has a random teacher, TTA transform and offset, so the student learns the mean over all three.
    The crops are `MAX_SHIFT_PX` smaller than the sampler's.
    """

    def compute_loss(forward: Forward, step: int) -> torch.Tensor:
        batch, rng = sampler.sample_batch(step, with_teacher_inputs=True), np.random.default_rng([4, step])
        assert batch.teacher_inputs is not None
        transform, teacher = D4[rng.integers(len(D4))], teachers[int(rng.integers(len(teachers)))]
        with torch.no_grad():
            targets = transform.inverse.apply(teacher(transform.apply(batch.teacher_inputs))).softmax(dim=1)
        size, offsets = batch.labels.shape[-1] - MAX_SHIFT_PX, rng.integers(MAX_SHIFT_PX + 1, size=(2, 2)).tolist()

        pair_count = math.ceil(len(targets) * _PAIRED_FRACTION)

        def crop_twice(tensor: torch.Tensor) -> torch.Tensor:
            parts = zip((tensor, tensor[:pair_count]), offsets, strict=True)
            return torch.cat([part[..., top : top + size, left : left + size] for part, (top, left) in parts])

        logits = forward(crop_twice(batch.inputs))
        log_probabilities = logits.log_softmax(dim=1)
        teacher_loss = -(crop_twice(targets) * log_probabilities).sum(dim=1).mean()
        omission_rate = torch.cat([batch.omission_rate, batch.omission_rate[:pair_count]])
        label_loss = compute_partial_label_loss(logits, crop_twice(batch.labels), boundary_weight, omission_rate)
        first, second = (
            part[:pair_count, :, MAX_SHIFT_PX - top : size - top, MAX_SHIFT_PX - left : size - left].exp()
            for part, (top, left) in zip(log_probabilities.split(len(targets)), offsets, strict=True)
        )
        consistency_loss = (first - second).square().sum(dim=1).mean()
        return teacher_loss + _LABEL_WEIGHT * label_loss + _CONSISTENCY_WEIGHT * consistency_loss

    return compute_loss
