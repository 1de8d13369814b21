"""Learned merging is local, independent of the block size, and ordered by sensitivity."""

import cv2
import numpy as np
import pytest
import shapely
from affine import Affine

import fieldseg
from fieldseg.polygons import agglomeration
from fieldseg.polygons.classifier import load_classifier
from tests.helpers import (
    TRANSFORM,
    assert_identical,
    create_cropland_probabilities,
    create_data_array,
    rasterize_probabilities,
)


def generate_landscape(seed, shape, field_count):
    """Voronoi fields whose lines vary in strength, over weak curved lines that mark no boundary."""
    rng = np.random.default_rng(seed)
    seeds = np.ones(shape, np.uint8)
    seeds[rng.integers(shape[0], size=field_count), rng.integers(shape[1], size=field_count)] = 0
    cells = cv2.distanceTransformWithLabels(seeds, cv2.DIST_L2, 5)[1].astype(np.float32)
    strength, texture = (cv2.GaussianBlur(rng.standard_normal(shape), (0, 0), sigma) for sigma in (8, 4))
    lines = (cv2.morphologyEx(cells, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0) * (0.5 + 0.3 * strength / strength.std())
    boundary = np.maximum(lines, 0.2 * (np.abs(texture) < 0.2 * texture.std())).clip(0, 1)
    return create_cropland_probabilities(cv2.GaussianBlur(boundary, (0, 0), 0.7))


@pytest.mark.parametrize("seed", range(3))
def test_vectorize_is_independent_of_block_size_and_margin(seed, monkeypatch):
    array = create_data_array(generate_landscape(seed, (64, 900), 250))
    expected = fieldseg.vectorize(array)
    monkeypatch.setattr(agglomeration, "BLOCK_PX", 128)
    monkeypatch.setattr(agglomeration, "INITIAL_MARGIN_PX", 9)
    assert len(expected) > 30
    assert_identical(fieldseg.vectorize(array, chunk_size=64), expected)


def test_vectorize_returns_same_distant_fields_after_crop():
    values = generate_landscape(0, (100, 600), 200)
    whole = fieldseg.vectorize(create_data_array(values))
    cropped = fieldseg.vectorize(create_data_array(values[:, :, 37:], TRANSFORM @ Affine.translation(37, 0)))
    expected, actual = (frame[frame.bounds.minx > TRANSFORM.c + 3 * 250] for frame in (whole, cropped))
    assert len(expected) > 30
    assert actual.confidence.tolist() == expected.confidence.tolist()
    assert shapely.equals_exact(actual.geometry.to_numpy(), expected.geometry.to_numpy(), 1e-3).all()


def test_vectorize_splits_more_as_sensitivity_rises():
    array = create_data_array(generate_landscape(1, (200, 200), 60))
    counts = [len(fieldseg.vectorize(array, sensitivity=value, min_confidence=0)) for value in np.linspace(0, 1, 5)]
    assert counts == sorted(counts) and counts[0] < counts[2] < counts[4]


def test_vectorize_splits_along_straight_line_and_not_along_equally_strong_meander():
    rows, columns = np.indices((140, 140))
    counts = []
    for amplitude in (0, 12):
        values = rasterize_probabilities([shapely.box(10, 10, 130, 130)], 140)
        centre = np.column_stack([70 + amplitude * (np.sin(rows[:, 0] / 5) + np.sin(rows[:, 0] / 13)), rows[:, 0]])
        line = 0.18 * shapely.dwithin(shapely.linestrings(centre), shapely.points(columns, rows), 1) * values[1]
        values[1:] += [-line, line]
        counts.append(len(fieldseg.vectorize(create_data_array(values), min_confidence=0)))
    assert counts == [2, 1]


def test_vectorize_filters_by_min_confidence():
    array = create_data_array(generate_landscape(2, (200, 200), 60))
    unfiltered, default, strict = (fieldseg.vectorize(array, min_confidence=value) for value in (0, 0.2, 0.7))
    assert len(unfiltered) > len(strict) > 0
    assert default.confidence.tolist() == unfiltered.confidence[unfiltered.confidence >= 0.2].tolist()
    assert strict.confidence.tolist() == default.confidence[default.confidence >= 0.7].tolist()


@pytest.mark.parametrize("name", ["merge", "field"])
def test_predict_logits_is_independent_of_batch(name):
    classifier = load_classifier(name)
    features = np.random.default_rng(0).standard_normal((len(classifier.mean), 101), np.float32)
    separate = np.hstack([classifier.predict_logits(features[:, [index]]) for index in range(101)])
    assert (classifier.predict_logits(features) == separate).all()


def test_vectorize_drops_strip_along_raster_edge_and_retains_truncated_field():
    values = rasterize_probabilities([shapely.box(10, -5, 110, 6), shapely.box(10, 80, 110, 130)], 120)
    assert fieldseg.vectorize(create_data_array(values)).area_ha.tolist() == pytest.approx([3.6], rel=0.03)
    assert len(fieldseg.vectorize(create_data_array(values), min_confidence=0)) == 2


@pytest.mark.parametrize("radius", [12, 40, 130])
def test_vectorize_retains_clear_field_of_unusual_shape(radius):
    pivot = shapely.Point(140, 140).buffer(radius) - shapely.box(140, 140, 280, 280)
    assert len(fieldseg.vectorize(create_data_array(rasterize_probabilities([pivot], 280)))) == 1


@pytest.mark.parametrize(("field_probability", "expected_count"), [(0.6, 0), (0.9, 1)])
def test_vectorize_drops_unbounded_region_whose_class_is_ambiguous(field_probability, expected_count):
    blob = np.zeros((200, 200), np.float32)
    cv2.circle(cv2.circle(blob, (80, 80), 50, 1, -1), (125, 120), 45, 1, -1)
    field = field_probability * cv2.GaussianBlur(blob, (0, 0), 3)
    array = create_data_array(np.stack([1 - field, field, 0 * field]))
    assert len(fieldseg.vectorize(array, min_confidence=0)) == 1
    assert len(fieldseg.vectorize(array)) == expected_count
