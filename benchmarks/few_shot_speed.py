"""Training throughput of ma3: ProtoNet against easyfsl, vectorized MAML against a loop, and the adversary's cost."""

import time
from unittest import mock

import numpy as np
import torch
from easyfsl.methods import PrototypicalNetworks
from easyfsl.samplers import TaskSampler
from torch import nn

import ma3
from benchmarks.sets import DATA
from ma3.episode_augmentation import build_augmenter
from ma3.episodes import EpisodeSampler
from ma3.training import AdversarialTrainer

MEASUREMENT_SECONDS = 4
WARMUP_STEPS = 3


def measure_steps_per_second(run_step):
    for step in range(WARMUP_STEPS):
        run_step(step)
    start_time, step_count = time.perf_counter(), 0
    while time.perf_counter() - start_time < MEASUREMENT_SECONDS:
        run_step(step_count := step_count + 1)
    return step_count / (time.perf_counter() - start_time)


def measure_ma3_throughput(learner, chips, augment="none", **recipe_options):
    """Return training episodes per second."""
    recipe = ma3.Recipe(augment=augment, **recipe_options).resolve_defaults(chips)
    sampler = EpisodeSampler(chips, ways=recipe.ways, shots=recipe.shots, queries=recipe.queries)
    augmenter = build_augmenter(recipe, chips.bands, chips.scaling, masked=chips.masks is not None, overhead=False)
    trainer = AdversarialTrainer(learner, augmenter, recipe)

    def run_step(step):
        trainer.run_step(sampler.sample_batch(range(step, step + recipe.tasks)), step)

    return recipe.tasks * measure_steps_per_second(run_step)


class InMemoryDataset(torch.utils.data.Dataset):
    def __init__(self, chips):
        self.images, self.labels = chips.build_tensor(np.arange(len(chips.labels))), chips.labels.tolist()

    def __getitem__(self, index):
        return self.images[index], self.labels[index]

    def get_labels(self):
        return self.labels


def measure_easyfsl_throughput(chips, ways, shots, queries, precision, memory_format):
    """Return training episodes per second for the loop in easyfsl's tutorial, with the Conv4 architecture."""
    layers = []
    for input_channels in (1, 64, 64, 64):
        convolution = nn.Conv2d(input_channels, 64, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2)]
    model = PrototypicalNetworks(nn.Sequential(*layers, nn.Flatten())).to(memory_format=memory_format)
    dataset = InMemoryDataset(chips)
    # easyfsl passes an argument that torch's Sampler no longer accepts.
    with mock.patch.object(torch.utils.data.Sampler, "__init__", return_value=None):
        sampler = TaskSampler(dataset, ways, shots, queries, n_tasks=10**6)
    episodes = iter(torch.utils.data.DataLoader(dataset, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn))
    optimizer = torch.optim.Adam(model.parameters())

    def run_step(_):
        support, support_labels, query, query_labels, _ = next(episodes)
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            model.process_support_set(support.to(memory_format=memory_format), support_labels)
            loss = nn.functional.cross_entropy(model(query.to(memory_format=memory_format)), query_labels)
        loss.backward()
        optimizer.step()

    return measure_steps_per_second(run_step)


class SequentialMAML(ma3.MAML):
    """MAML with a Python loop over the tasks instead of vmap."""

    def forward(self, support, labels, query):
        return torch.stack([self.compute_task_logits(*task) for task in zip(support, labels, query, strict=True)])


def main():
    omniglot_chips = ma3.read_chips(DATA / "few-shot/omniglot.npz").split("train").scaled()
    crop_chips = ma3.read_chips(DATA / "few-shot/usa-cdl.npz").split("train", "val").scaled()
    for ways, precision in ((20, "fp32"), (20, "bf16"), (5, "bf16")):
        options = {"ways": ways, "shots": 1, "queries": 5, "precision": precision}
        rate, adversarial_rate = (
            measure_ma3_throughput(ma3.ProtoNet(ma3.Conv4(1)), omniglot_chips, augment, **options)
            for augment in ("none", "affine")
        )
        easyfsl_rate, channels_last_rate = (
            measure_easyfsl_throughput(omniglot_chips, **options, memory_format=memory_format)
            for memory_format in (torch.contiguous_format, torch.channels_last)
        )
        print(
            f"ProtoNet {options}: {rate:.1f} episodes/s, {rate / easyfsl_rate:.2f}× easyfsl, "
            f"{rate / channels_last_rate:.2f}× easyfsl with channels_last. "
            f"Adversary overhead: {rate / adversarial_rate - 1:.0%}.",
            flush=True,
        )
    for backbone_name, chips, build_backbone, feature_count in (
        ("Conv4", omniglot_chips, lambda: ma3.Conv4(1), 64),
        ("FieldNet", crop_chips, lambda: ma3.FieldNet(7), 22),
    ):
        rate, sequential_rate, adversarial_rate = (
            measure_ma3_throughput(learner_class(build_backbone(), feature_count), chips, augment, ways=5, tasks=8)
            for learner_class, augment in ((ma3.MAML, "none"), (SequentialMAML, "none"), (ma3.MAML, "affine"))
        )
        print(
            f"MAML, {backbone_name}: {rate:.1f} episodes/s, {rate / sequential_rate:.2f}× a loop. "
            f"Adversary overhead: {rate / adversarial_rate - 1:.0%}."
        )


if __name__ == "__main__":
    main()
