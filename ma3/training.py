"""Adversarial training: the learner minimizes the query loss, and the adversary maximizes it."""

import io
import math
import pickle
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import trange

from ma3.atomic_write import write_files_atomically
from ma3.augmentation import Augmenter
from ma3.chips import Chips
from ma3.devices import has_native_bf16, select_device
from ma3.episode_augmentation import build_augmenter
from ma3.episodes import Batch, EpisodeSampler, find_eligible_classes
from ma3.errors import Ma3Error
from ma3.recipe import Recipe

_ADVERSARY_LEARNING_RATE = 1e-3
_WARMUP_FRACTION = 0.03
_MAX_GRADIENT_NORM = 5.0
_CHECKPOINT_INTERVAL_STEPS = 200
_STEP_COUNT_KEY, _MODULES_KEY, _OPTIMIZER_KEY = "step_count", "modules", "optimizer"


def compute_query_loss(learner: nn.Module, batch: Batch) -> Tensor:
    """Return the mean cross-entropy of ``learner`` over the query chips of ``batch``."""
    logits = learner(batch.support, functional.one_hot(batch.support_labels).float(), batch.query)
    return functional.cross_entropy(logits.flatten(0, 1), batch.query_labels.flatten())


class AdversarialTrainer:
    """Updates the learner and the augmenter from one backward pass: the augmenter's parameter group maximizes.

    Args:
        learner: A `Learner`. It is put in training mode, and moved to the GPU if there is one.
        augmenter: The augmenter, or None for no augmentation.
        recipe: Training configuration.
    """

    def __init__(self, learner: nn.Module, augmenter: Augmenter | None, recipe: Recipe) -> None:
        self.learner, self.augmenter, self.recipe, self.device = learner, augmenter, recipe, select_device()
        self.modules = nn.ModuleList([learner, augmenter or nn.Identity()]).to(self.device).train()
        self.optimizer = torch.optim.Adam([{"params": list(learner.parameters())}], fused=True)
        self.optimizer.add_param_group({"params": list(self.modules[1].parameters()), "maximize": True})
        self.use_bf16 = recipe.precision == "bf16" or (recipe.precision == "auto" and has_native_bf16(self.device))

    def run_step(self, batch: Batch, step: int) -> float:
        """Run optimizer step number ``step``, counted from 0, on ``batch``. Return the query loss before the update."""
        recipe, identity_loss = self.recipe, 0.0
        if self.augmenter:
            seed = np.random.SeedSequence([recipe.seed, step]).generate_state(1).item()
            generator = torch.Generator().manual_seed(seed)
            if self.augmenter.includes_queries:
                labels = torch.cat([batch.support_labels, batch.query_labels], dim=1)
                chips, identity_loss = self.augmenter(torch.cat([batch.support, batch.query], dim=1), generator, labels)
                support, query = chips.tensor_split([batch.support.shape[1]], dim=1)
            else:
                (support, identity_loss), query = self.augmenter(batch.support, generator), batch.query
            batch = batch._replace(support=support, query=query)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.use_bf16):
            query_loss = compute_query_loss(self.learner, batch)
        self.optimizer.zero_grad()
        (query_loss - (recipe.penalty or 0) * identity_loss).backward()
        peak_learning_rates = recipe.learning_rate, _ADVERSARY_LEARNING_RATE
        for group, peak_learning_rate in zip(self.optimizer.param_groups, peak_learning_rates, strict=True):
            group["lr"] = peak_learning_rate * _compute_learning_rate_factor(step, recipe.steps)
            nn.utils.clip_grad_norm_(group["params"], _MAX_GRADIENT_NORM, foreach=bool(group["params"]))
        self.optimizer.step()
        return query_loss.item()

    def save_checkpoint(self, path: Path, step_count: int) -> None:
        """Write the state after ``step_count`` steps to ``path``. Raise `Ma3Error` if it cannot be written."""
        state = {
            _STEP_COUNT_KEY: step_count,
            _MODULES_KEY: self.modules.state_dict(),
            _OPTIMIZER_KEY: self.optimizer.state_dict(),
        }
        # Serialized in memory, because torch.save reports a full disk as a RuntimeError without the cause.
        torch.save(state, buffer := io.BytesIO())
        write_files_atomically({path: buffer.getvalue()})

    def load_checkpoint(self, path: Path) -> int:
        """Restore the state in ``path`` and return its step count. Raise `Ma3Error` if it cannot be read."""
        try:
            state = torch.load(path, map_location=self.device, weights_only=True)
            self.modules.load_state_dict(state[_MODULES_KEY])
            self.optimizer.load_state_dict(state[_OPTIMIZER_KEY])
            return int(state[_STEP_COUNT_KEY])
        except (OSError, EOFError, LookupError, RuntimeError, ValueError, pickle.UnpicklingError) as error:
            raise Ma3Error(f"{path} is corrupt or belongs to another model. Delete it to restart training.") from error


def _compute_learning_rate_factor(step: int, step_count: int) -> float:
    """Return the fraction of the peak learning rate at ``step``: linear warmup multiplied by cosine decay."""
    return min(1, (step + 1) / (_WARMUP_FRACTION * step_count)) * (1 + math.cos(math.pi * step / step_count)) / 2


def fit(
    learner: nn.Module, chips: Chips, recipe: Recipe, *, checkpoint: Path | None = None, progress: bool = False
) -> Augmenter | None:
    """Train an existing learner in place on all classes of ``chips``.

    Args:
        learner: A `Learner`. It is moved to the GPU if there is one, and ends in evaluation mode.
        chips: Scaled training chips.
        recipe: Training configuration. The attributes that describe the learner and the backbone are ignored.
        checkpoint: File that is written every 200 steps. Training resumes from it if it exists.
        progress: Show a progress bar if standard error is a terminal.

    Returns:
        The trained augmenter, or None if ``recipe.augment`` is ``none`` or ``recipe.episodes`` is 0.

    Raises:
        Ma3Error: ``chips`` has too few classes, chips or groups for an episode, the loss is not finite, or
            ``checkpoint`` cannot be read or written.
    """
    if not recipe.episodes:
        return None
    recipe = recipe.resolve_defaults(chips)
    ways = max(min(recipe.ways, len(find_eligible_classes(chips, recipe.shots))), 2)
    sampler = EpisodeSampler(chips, ways=ways, shots=recipe.shots, queries=recipe.queries, seed=recipe.seed)
    with torch.random.fork_rng():
        torch.manual_seed(recipe.seed)
        masked = chips.masks is not None
        augmenter = build_augmenter(recipe, chips.bands, chips.scaling, masked=masked, overhead=chips.overhead)
    trainer = AdversarialTrainer(learner, augmenter, recipe)
    first_step = trainer.load_checkpoint(checkpoint) if checkpoint and checkpoint.exists() else 0
    with trange(
        first_step, recipe.steps, initial=first_step, total=recipe.steps, desc="Training", disable=not progress or None
    ) as progress_bar:
        for step in progress_bar:
            episode_indices = range(step * recipe.tasks, (step + 1) * recipe.tasks)
            loss = trainer.run_step(sampler.sample_batch(episode_indices, trainer.device), step)
            if not math.isfinite(loss):
                raise Ma3Error(
                    f"Training on {chips.name} diverged: the loss is {loss} at step {step}. Reduce the learning rate "
                    f"({recipe.learning_rate:g}) or, for MAML, the inner rate ({recipe.inner_rate:g})."
                )
            progress_bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
            if checkpoint and (step + 1) % _CHECKPOINT_INTERVAL_STEPS == 0:
                trainer.save_checkpoint(checkpoint, step + 1)
    trainer.modules.eval()
    return augmenter
