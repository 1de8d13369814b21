import tomllib
import types
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from click.testing import CliRunner

from benchmarks.sets import RANGELAND_TILES
from fieldseg.inference.normalise import normalise_window
from fieldseg.model import Card, load_model
from fieldseg.model.network import build_network
from fieldseg.training import loop, recipe, sampling
from fieldseg.training.configuration import read_configuration
from fieldseg.training.losses import compute_partial_label_loss, create_distillation_loss
from fieldseg.training.packing import list_files
from fieldseg.training.sampling import Batch, BatchSampler
from fieldseg.training.scene import BACKGROUND, BOUNDARY, FIELD, UNKNOWN, Scene, encode_instances
from fieldseg.training.sources import upsample_instances

CARD = Card(name="test", encoder="resnet18")
CONFIGURATION_PATH = Path(__file__).parents[2] / "data/default-model.toml"
CHECKERBOARD = np.kron(np.indices((8, 8)).sum(axis=0) % 2, np.ones((40, 40), int))
TINY_CONFIGURATION = """
seed = 1
held_out = ["chips/1.jpg"]
textures = { forest = ["chips/*.jpg"] }
card = { name = "tiny", encoder = "resnet18", encoder_depth = 3, decoder_channels = [8, 8, 8] }
sources.simulated = { kind = "simulated", count = 1 }
sources.real = { kind = "instances", files = ["chips/*.jpg"], upsampling = 2 }
sources.unlabelled = { kind = "unlabelled", files = ["chips/0*.jpg"] }

[stages.teacher]
steps = 2
batch_size = 2
crop_size = 64
learning_rate = 0.01
source_weights = { simulated = 1, real = 1 }

[stages.student]
teacher = "teacher"
steps = 2
batch_size = 2
crop_size = 96
learning_rate = 0.01
source_weights = { real = 1, unlabelled = 1 }
"""


def create_checkerboard_sampler(**scene_options):
    pixels = np.repeat(0.05 + 0.2 * CHECKERBOARD[..., None], 3, axis=2).astype("float32")
    scene = Scene(pixels, *encode_instances(CHECKERBOARD), zoom=(0.4, 1.5), label_tolerance=0, **scene_options)
    device = torch.device("cpu")
    return BatchSampler([(lambda *_: scene, 1)], CARD, seed=0, batch_size=24, crop_size=96, device=device), pixels


def test_labels_match_pixels_at_any_angle_and_scale(monkeypatch):
    monkeypatch.setattr("fieldseg.training.radiometry._CLOUD_PROBABILITY", 0)
    batch = create_checkerboard_sampler()[0].sample_batch(0)
    for brightness, labels in zip(batch.inputs.mean(1).numpy(), batch.labels.numpy(), strict=True):
        bright = brightness > brightness[labels == BOUNDARY].mean()
        assert bright[labels == FIELD].mean() > 0.95 and bright[labels == BACKGROUND].mean() < 0.05


def test_batch_depends_only_on_seed_and_step():
    sampler, _ = create_checkerboard_sampler()
    first, other, repeated = (sampler.sample_batch(step).inputs for step in (3, 4, 3))
    assert torch.equal(first, repeated) and not torch.equal(first, other)


def test_batch_is_normalized_as_in_inference_including_nodata(monkeypatch):
    sampler, source_pixels = create_checkerboard_sampler(sample_centres=np.array([[160, 160]]))
    source_pixels[150:170] = np.nan
    pixels = np.random.default_rng(0).uniform(0.02, 0.3, (24, 3, 112, 112)).astype("float32")
    pixels[::2, :, 30:50, :70] = np.nan
    labels = torch.full((24, 112, 112), FIELD, dtype=torch.uint8)
    monkeypatch.setattr(sampling, "warp_scenes", lambda *_: (torch.from_numpy(pixels), labels))
    monkeypatch.setattr(sampling.RandomTensors, "sample_normal", lambda *_: torch.zeros(()))
    batch, windows = sampler.sample_batch(0), pixels[..., 8:-8, 8:-8]
    np.testing.assert_allclose(batch.inputs, [normalise_window(window, CARD) for window in windows], atol=2e-3)
    np.testing.assert_array_equal(batch.labels == UNKNOWN, np.isnan(windows[:, 0]))


def test_partial_label_loss_is_zero_for_every_allowed_class():
    field_logits = torch.tensor([-20.0, 20, -20]).view(1, 3, 1, 1)

    def compute_loss(label, **options):
        return compute_partial_label_loss(field_logits, torch.tensor([[[label]]], dtype=torch.uint8), **options).item()

    assert [compute_loss(label) for label in (FIELD, FIELD | BACKGROUND, UNKNOWN)] == pytest.approx([0] * 3, abs=1e-5)
    assert compute_loss(BACKGROUND) > 10
    assert compute_loss(BACKGROUND, omission_rate=0.1) == pytest.approx(-np.log(0.1), abs=1e-4)


def test_distillation_aligns_shifted_crops_with_the_transformed_teacher():
    classes = torch.randint(3, (2, 96, 96), generator=torch.Generator().manual_seed(0))
    logits = torch.nn.functional.one_hot(classes).permute(0, 3, 1, 2) * 40.0

    class FixedSampler:
        def sample_batch(self, step, with_teacher_inputs):
            return Batch(logits, (1 << classes).byte(), torch.zeros(2, 1, 1), logits)

    compute_loss = create_distillation_loss(FixedSampler(), [lambda inputs: inputs] * 2, 2.0)
    assert [compute_loss(lambda inputs: inputs, step).item() for step in range(16)] == pytest.approx([0] * 16, abs=1e-4)
    assert compute_loss(lambda inputs: inputs.roll(1, 3), 0) > 10


def test_training_converges_and_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(loop, "select_device", lambda: torch.device("cpu"))

    def generate_inputs(step):
        return torch.randn(4, 3, 8, 8, generator=torch.Generator().manual_seed(step))

    def train_until(interrupted_step, name):
        def compute_loss(forward, step):
            if step == interrupted_step:
                raise InterruptedError
            return compute_partial_label_loss(forward(inputs := generate_inputs(step)), (1 << inputs.argmax(1)).byte())

        torch.manual_seed(0)
        network = torch.nn.Conv2d(3, 3, 1)
        return loop.train_network(network, compute_loss, steps=100, learning_rate=0.2, checkpoint=tmp_path / name)

    uninterrupted = train_until(None, "a.pt")
    with pytest.raises(InterruptedError):
        train_until(60, "b.pt")
    assert torch.equal(train_until(0, "b.pt").weight, uninterrupted.weight)
    inputs = generate_inputs(999)
    assert (uninterrupted(inputs).argmax(1) == inputs.argmax(1)).float().mean() > 0.9


def test_time_limit_completes_the_schedule_in_fewer_steps(tmp_path, monkeypatch):
    steps = []
    monkeypatch.setattr(loop, "time", types.SimpleNamespace(monotonic=lambda: float(len(steps))))

    def compute_loss(forward, step):
        steps.append(step)
        return forward(torch.ones(1, 3, 1, 1, device=loop.select_device())).square().mean()

    for _ in range(2):
        options = {"steps": 1000, "learning_rate": 0.1, "checkpoint": tmp_path / "a.pt", "time_limit_s": 20}
        average = loop.train_network(torch.nn.Conv2d(3, 3, 1), compute_loss, **options)
        assert steps == list(range(20))
    state = torch.load(tmp_path / "a.pt")
    assert state["optimizer"]["param_groups"][0]["lr"] < 0.001
    torch.testing.assert_close(average.weight, state["network"]["weight"], atol=0.01, rtol=0)


def test_upsampled_instances_keep_their_areas():
    instances = np.zeros((40, 40), np.uint16)
    cv2.fillPoly(instances, [np.array([[3, 3], [35, 10], [20, 36]])], 7)
    instances[:, 20:] *= 2
    upsampled = upsample_instances(instances, 2)
    np.testing.assert_allclose(np.bincount(upsampled.ravel()), 4 * np.bincount(instances.ravel()), rtol=0.02)


def test_recipe_packs_trains_and_distils_without_held_out_files(tmp_path, monkeypatch):
    monkeypatch.setattr(recipe, "build_network", lambda card, pretrained: build_network(card))
    (tmp_path / "data/chips").mkdir(parents=True)
    for index in range(2):
        cv2.imwrite(
            tmp_path / f"data/chips/{index}.jpg", np.dstack([50 + 100 * CHECKERBOARD[:96, :96]] * 3).astype("u1")
        )
        cv2.imwrite(tmp_path / f"data/chips/{index}-fields.png", CHECKERBOARD[:96, :96].astype(np.uint16))
    (tmp_path / "tiny.toml").write_text(TINY_CONFIGURATION)
    arguments = [str(tmp_path / name) for name in ("tiny.toml", "data", "output")]
    assert CliRunner().invoke(recipe.main, arguments, catch_exceptions=False).exit_code == 0
    assert load_model(tmp_path / "output").sha256 == load_model(tmp_path / "output/student").sha256
    assert sorted(path.name for path in (tmp_path / "output/pack/chips").iterdir()) == ["0-labels.png", "0.jpg"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [('teacher = "teacher"', 'teacher = "absent"', "'absent'"), ("real = 1 }", "typo = 1 }", "'typo'"),
     ("upsampling", "upscaling", "upscaling"), ("seed = 1", "seed =", "line 2")],
)  # fmt: skip
def test_recipe_names_the_error_in_a_configuration(tmp_path, old, new, expected):
    (tmp_path / "tiny.toml").write_text(TINY_CONFIGURATION.replace(old, new))
    result = CliRunner().invoke(recipe.main, [str(tmp_path / name) for name in ("tiny.toml", "data", "output")])
    assert result.exit_code == 1 and "tiny.toml" in result.output and expected in result.output


def test_default_card_matches_its_configuration():
    values = tomllib.loads(CONFIGURATION_PATH.read_text())["card"]
    card = load_model().card
    assert {key: getattr(card, key) for key in values} == {
        key: tuple(value) if isinstance(value, list) else value for key, value in values.items()
    }


@pytest.mark.parametrize("name", ["default-model.toml", "distilled-model.toml"])
def test_configuration_excludes_the_evaluation_sets(shared, name):
    configuration = read_configuration(CONFIGURATION_PATH.with_name(name))
    patterns = [*configuration.textures.values(), *(s.files + s.farmed_files for s in configuration.sources.values())]
    paths = {
        path for group in patterns for pattern in group for path in list_files(configuration, shared / "open", pattern)
    }
    assert sum(path.parent.name == "usa-naip" for path in paths) == 32
    assert not any(path.match("france/val/*") or path.match("france/test/*") for path in paths)
    assert {path.stem for path in paths}.isdisjoint(RANGELAND_TILES["validation"] + RANGELAND_TILES["test"])
