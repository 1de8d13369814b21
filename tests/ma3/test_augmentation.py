import cmath
import math

import pytest
import torch

from ma3 import Ma3Error, Recipe
from ma3.augmentation import (
    Adversary,
    RandomAffine,
    build_similarity_matrices,
    compute_identity_loss,
    warp_chips,
)
from ma3.chips import Scaling
from ma3.episode_augmentation import ClassAugmenter, EpisodeAugmenter, shift_season


def create_generator(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("bounded", [False, True])
def test_adversary_is_initialized_to_identity(bounded):
    chips = torch.rand(2, 10, 4, 9, 13, generator=create_generator())
    warped_chips, identity_loss = Adversary(4, masked=False, bounded=bounded)(chips, create_generator())
    torch.testing.assert_close(warped_chips, chips)
    assert identity_loss == 0


def test_augmenter_warps_half_of_chips_in_training_and_none_in_evaluation():
    chips, augmenter = (
        torch.rand(1000, 1, 6, 6, generator=create_generator()),
        RandomAffine(masked=False, overhead=True),
    )
    is_unchanged = (augmenter(chips, create_generator())[0] == chips).flatten(1).all(1)
    assert is_unchanged.float().mean() == pytest.approx(0.5, abs=0.05)
    assert augmenter.eval()(chips, create_generator())[0] is chips


def test_augmenter_applies_same_transform_to_mask():
    mask = (torch.rand(50, 1, 12, 12, generator=create_generator()) > 0.5).float()
    warped_chips, _ = RandomAffine(masked=True, overhead=True)(torch.cat([3 * mask, mask], dim=1), create_generator())
    torch.testing.assert_close(warped_chips[:, 0], 3 * warped_chips[:, 1])


def test_similarity_matrix_and_identity_loss_at_parameter_bounds():
    expected = torch.tensor([[[-1.1, 0, 0.2], [0, -1.1, -0.2]]])
    torch.testing.assert_close(build_similarity_matrices(torch.tensor([[1.0, 1, 1, -1]])), expected)
    assert compute_identity_loss(expected).item() == pytest.approx(2 * 2.1**2 + 2 * 0.2**2)


@pytest.mark.parametrize("seed", range(5))
def test_warp_chips_does_not_shear_non_square_chip(seed):
    parameters = 2 * torch.rand(1, 4, generator=create_generator(seed)) - 1
    y, x = torch.meshgrid(torch.arange(60) - 29.5, torch.arange(80) - 39.5, indexing="ij")
    gaussian_blob = torch.exp(-((x - 6) ** 2 + y**2) / 4)
    warped_blob = warp_chips(gaussian_blob[None, None], build_similarity_matrices(parameters), masked=True)[0, 0]
    centroid = complex((warped_blob * x).sum() / warped_blob.sum(), (warped_blob * y).sum() / warped_blob.sum())
    rotation, scale, x_shift, y_shift = parameters[0].tolist()
    source_position = centroid * cmath.rect(1 + 0.1 * scale, math.pi * rotation) + 0.1 * 80 * complex(x_shift, y_shift)
    assert abs(source_position - 6) < 0.05


def test_shift_season_interpolates_and_replicates_ends():
    values = torch.tensor([0.0, 10, 30]).expand(2, 3)[..., None].contiguous()
    assert shift_season(values, torch.tensor([0.5, -1]))[..., 0].tolist() == [[5, 20, 30], [0, 0, 10]]


def test_episode_augmenter_applies_one_gain_per_band_to_unscaled_values():
    recipe, scaling = Recipe(augment="random-all", band_gain=0.1, dates=2), Scaling((10, 20, 10, 20), (1, 2, 3, 4))
    augmenter = EpisodeAugmenter(recipe, 4, scaling, masked=False, overhead=True)
    chips, _ = augmenter.transform_chips(torch.zeros(200, 4, 3, 3), create_generator())
    gains = chips[:, :, 1, 1] * torch.tensor(scaling.deviation) / torch.tensor(scaling.mean)
    torch.testing.assert_close(gains[:, :2], gains[:, 2:])
    assert 0.09 < gains.abs().max() <= 0.1 and (gains[:, 0] - gains[:, 1]).std() > 0.05
    with pytest.raises(Ma3Error, match="^dates must divide the number of bands, 3"):
        EpisodeAugmenter(recipe, 3, None, masked=False, overhead=True)


def test_episode_augmenter_shifts_series_without_warping():
    augmenter = EpisodeAugmenter(Recipe(season_shift=2, band_gain=0), 1, None, masked=False, overhead=False)
    ramps = torch.arange(20.0).expand(100, 1, 1, 20)
    shifts = (augmenter.transform_chips(ramps, create_generator())[0] - ramps)[:, 0, 0, 2:-2]
    assert 1.8 < shifts.abs().max() <= 2 and shifts.std(dim=1).max() < 1e-4


def test_budgeted_adversary_increases_loss_with_centred_offsets_within_budget():
    torch.manual_seed(0)
    augmenter = ClassAugmenter(Recipe(augment="budgeted", budget=0.3), 1, None, masked=False, overhead=False)
    chips = torch.linspace(-1, 1, 8).expand(40, 1, 8, 8) * torch.randn(40, 1, 1, 1)
    optimizer, losses = torch.optim.Adam(augmenter.parameters(), 0.003, maximize=True), []
    for _ in range(20):
        optimizer.zero_grad()
        (loss := augmenter(chips[None], create_generator(), torch.arange(40)[None])[0][..., :4].mean()).backward()
        optimizer.step()
        losses.append(loss.item())
    offsets = augmenter.compute_offsets(chips)
    assert losses[-1] > losses[0] + 0.01
    assert offsets.mean(dim=0).abs().max() < 1e-4 and 0.25 < offsets.square().mean(dim=0).sqrt().max() <= 0.3


def test_class_augmenter_shifts_each_class_of_each_task_as_a_whole():
    augmenter = ClassAugmenter(Recipe(season_shift=0), 1, None, masked=False, overhead=False)
    labels = torch.arange(50).repeat(2, 3)
    series = augmenter(torch.arange(20.0).expand(2, 150, 1, 1, 20), create_generator(), labels)[0].view(2, 3, 50, 20)
    torch.testing.assert_close(series, series[:, :1].expand_as(series))
    gains = series[:, 0, :, 11] - series[:, 0, :, 10]
    shifts = series[:, 0, :, 10] / gains - 10
    assert 0.09 < (gains - 1).abs().max() < 0.1001 and 1.8 < shifts.abs().max() < 2.001
    assert (shifts[0] - shifts[1]).std() > 1


def test_class_augmenter_reflects_all_images_of_half_of_the_classes():
    augmenter = ClassAugmenter(Recipe(), 1, None, masked=False, overhead=False)
    ramps = torch.linspace(-1, 1, 16).expand(1, 600, 1, 16, 16)
    outputs = augmenter(ramps, create_generator(), torch.arange(200).repeat(3)[None])[0].view(3, 200, 16, 16)
    is_reflected = outputs[..., 8, 6] > outputs[..., 8, 9]
    assert (is_reflected == is_reflected[0]).all() and 0.4 < is_reflected.float().mean() < 0.6
    assert torch.equal(augmenter.eval()(ramps, create_generator(), torch.arange(600)[None])[0], ramps)
