import contextlib

import numpy as np
import pytest
import torch

import ma3
from ma3.devices import has_native_bf16
from ma3.episodes import EpisodeSampler
from ma3.training import AdversarialTrainer


@contextlib.contextmanager
def limit_file_size(max_bytes):
    """Make the kernel fail writes beyond max_bytes, as it does on a full disk."""
    resource = pytest.importorskip("resource")
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_train_resumes_from_checkpoint_with_identical_weights(archive_path, tmp_path, monkeypatch):
    monkeypatch.setattr("ma3.training._CHECKPOINT_INTERVAL_STEPS", 4)
    chips, recipe = ma3.read_chips(archive_path), ma3.Recipe(episodes=10, backbone="conv4")
    ma3.train(chips, recipe, tmp_path / "uninterrupted")
    run_step, started_steps = AdversarialTrainer.run_step, []

    def interrupt_seventh_call(trainer, batch, step):
        started_steps.append(step)
        if len(started_steps) == 7:
            raise KeyboardInterrupt
        return run_step(trainer, batch, step)

    monkeypatch.setattr(AdversarialTrainer, "run_step", interrupt_seventh_call)
    with pytest.raises(KeyboardInterrupt):
        ma3.train(chips, recipe, tmp_path / "resumed")
    ma3.train(chips, recipe, tmp_path / "resumed")
    assert started_steps[7] == 4
    assert read_directory(tmp_path / "resumed") == read_directory(tmp_path / "uninterrupted")


@pytest.mark.parametrize(("episodes", "failed_file"), [(2, "model.safetensors"), (5, "checkpoint-")])
def test_write_failure_prints_one_message_and_preserves_existing_model(
    run_ma3, archive_path, tmp_path, monkeypatch, episodes, failed_file
):
    monkeypatch.setattr("ma3.training._CHECKPOINT_INTERVAL_STEPS", 4)
    run_ma3("train", archive_path, "-o", tmp_path, "--episodes", 1)
    original_files = read_directory(tmp_path)
    with limit_file_size(10_000):
        result = run_ma3("train", archive_path, "-o", tmp_path, "--episodes", episodes, "--overwrite")
    (message,) = result.stderr.splitlines()
    assert result.exit_code == 1
    assert message.startswith(f"Error: {tmp_path / failed_file}")
    assert message.endswith("cannot be written: File too large.")
    assert len(original_files) == 2 and read_directory(tmp_path) == original_files


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04truncated", b"not a checkpoint"])
def test_fit_reports_corrupt_checkpoint(archive_path, tmp_path, content):
    (checkpoint_path := tmp_path / "checkpoint.pt").write_bytes(content)
    with pytest.raises(ma3.Ma3Error, match=r"checkpoint\.pt is corrupt"):
        ma3.fit(ma3.ProtoNet(ma3.Conv4(6, 4)), ma3.read_chips(archive_path), ma3.Recipe(), checkpoint=checkpoint_path)


@pytest.mark.parametrize("is_native", [False, True])
def test_has_native_bf16_excludes_gpu_emulation(monkeypatch, is_native):
    def is_bf16_supported(including_emulation=True):
        return is_native or including_emulation

    monkeypatch.setattr(torch.cuda, "is_bf16_supported", is_bf16_supported)
    assert has_native_bf16(torch.device("cuda")) is is_native


def test_search_refines_log_grid_without_test_classes(archive_path):
    chips = ma3.read_chips(archive_path)
    chips.images[chips.labels >= 7] = 0
    scores = ma3.search(chips, ma3.Recipe(episodes=3), episodes=5)
    assert {0.01, 0.1, 1, 10, 100} < scores.keys() and len(scores) == 8
    assert min(score.accuracy for score in scores.values()) > 0.8


def test_episodes_are_deterministic_and_have_disjoint_groups(archive_path):
    chips = ma3.read_chips(archive_path)
    sampler, other_sampler = (EpisodeSampler(chips, ways=5, shots=3, queries=queries) for queries in (6, 2))
    for episode_index in range(50):
        support_indices, query_indices = sampler.sample_indices(episode_index)
        assert not set(chips.groups[support_indices]) & set(chips.groups[query_indices])
        assert (chips.labels[support_indices][::3].repeat(6) == chips.labels[query_indices]).all()
        assert (other_sampler.sample_indices(episode_index)[0] == support_indices).all()


@pytest.mark.parametrize("dataset_name", ["usa-cdl", "india", "central-asia-ndvi"])
def test_trained_model_exceeds_chance_on_real_data(shared, dataset_name):
    chips = ma3.read_chips(shared / f"few-shot/{dataset_name}.npz")
    model = ma3.train(chips.split("train", "val"), ma3.Recipe(episodes=20, shots=5))
    assert ma3.evaluate(model.learner, model.prepare_chips(chips.split("test")), shots=5, episodes=30).accuracy > 0.35


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, ("random-all", 1.67)), ({"penalty": 10}, ("affine", 10)), ({"augment": "budgeted"}, ("budgeted", 1.67))],
)
def test_train_stores_resolved_augmentation(archive_path, tmp_path, options, expected):
    ma3.train(ma3.read_chips(archive_path), ma3.Recipe(episodes=2, band_gain=0.05, **options), tmp_path)
    recipe = ma3.load_model(tmp_path).card.recipe
    assert (recipe.augment, recipe.penalty) == expected


@pytest.mark.parametrize(("height", "expected"), [(1, "budgeted"), (16, "random-classes")])
def test_default_augmentation_without_masks_depends_on_the_chips(tmp_path, height, expected):
    images = np.random.default_rng(0).normal(size=(24, 1, height, 16))
    chips = ma3.Chips(images, np.arange(4).repeat(6), tuple("abcd"))
    ma3.train(chips, ma3.Recipe(episodes=4, tasks=2, width=4), tmp_path)
    assert ma3.load_model(tmp_path).card.recipe.augment == expected
