"""Merge the over-segmented regions into fields with the merge classifier, and give each field a confidence.

Merging runs in a fixed number of synchronous rounds, so a field depends only on the regions a few edges away from it.
A task processes one block of chunks with a margin, tracks which regions may depend on pixels beyond the margin, and
doubles it until none of those is in the block. The result is therefore that of a single pass over the raster.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fieldseg.core.probabilities import QUANTIZED_ONE
from fieldseg.core.windows import ChunkGrid, GridKey
from fieldseg.polygons.classifier import Classifier, load_classifier
from fieldseg.polygons.descriptors import describe_edges, describe_fields, describe_neighbours, describe_regions
from fieldseg.polygons.graph import RegionGraph, load_graph, sum_rows
from fieldseg.polygons.measurement import COUNT, LENGTH, MASS, MEASURED, UNIT
from fieldseg.polygons.merging import label_components
from fieldseg.polygons.plan import NOT_FIELD, VectorizationPlan
from fieldseg.polygons.regions import FIELD, PIXELS, sum_background

MERGED, FIELDS = "merged", "final"
BLOCK_PX, INITIAL_MARGIN_PX = 4096, 1536
# The threshold of each round, relative to the last. The most certain merges come first and inform the others.
_ROUND_OFFSETS = (-2.0, -1.2, -0.6, -0.2, 0.0, 0.0)
# The threshold rule is a prior: alone, the classifier splits too readily in landscapes unlike its training data.
_CLASSIFIER_WEIGHT, _RULE_WEIGHT, _MAX_CLASSIFIER_LOGIT = 0.7, 1.7, 4.0
_BATCH_SIZE = 4096
# Where background outweighs field, a region needs this probability of being cropland.
_MIN_CROPLAND_PROBABILITY = 0.7
# By default a polygon needs this confidence, or this mean field probability. The second retains clear cropland of
# any shape, and neighbouring fields that could not be separated.
_DEFAULT_MIN_CONFIDENCE, _CLEAR_FIELD_PROBABILITY = 0.2, 0.7
# On smooth forest the network divides its probability almost evenly between field and background. A polygon with
# less than this fraction of field among the two needs this confidence.
_AMBIGUOUS_FIELD_FRACTION, _AMBIGUOUS_MIN_CONFIDENCE = 0.7, 0.5
_MAX_STRIP_WIDTH_PX, _MIN_STRIP_ASPECT = 9, 6

type EdgeObserver = Callable[[np.ndarray, np.ndarray, np.ndarray], None]
"""Receives the current region of each original one, and the ends and features of the edges being scored."""


class Agglomeration(NamedTuple):
    graph: RegionGraph
    indexes: np.ndarray
    """The merged region of each original region."""
    edge_logits: np.ndarray


def get_block_grid(chunks: ChunkGrid) -> ChunkGrid:
    return ChunkGrid(chunks.height, chunks.width, max(BLOCK_PX // chunks.size, 1) * chunks.size)


def merge_block(plan: VectorizationPlan, block_key: GridKey, _: None) -> list[np.ndarray]:
    """Save, for each region of each chunk in a block, the label, confidence, mean line mass and sums of its field."""
    window, margin = get_block_grid(plan.chunks).get_window(block_key), INITIAL_MARGIN_PX
    region_keys = {
        key: plan.scratch.load_array(MEASURED, key)
        for key in plan.chunks.iter_intersecting(window)
        if plan.scratch.has_arrays(MEASURED, key)
    }
    while True:
        original = load_graph(plan, window.expand_by(margin))
        graph, indexes, edge_logits = merge_graph(original, load_classifier("merge"), plan.max_merge_logit)
        rows = {key: indexes[np.searchsorted(original.keys, keys)] for key, keys in region_keys.items()}
        if not graph.dilate_mask(graph.is_uncertain)[np.concatenate(list(rows.values()))].any():
            break
        margin *= 2
    logits = load_classifier("field").predict_logits(describe_fields(graph, edge_logits))
    confidence, cropland = np.round(1 / (1 + np.exp(-logits)), 3)
    labels = np.where(select_fields(graph, confidence, cropland, plan.min_confidence), graph.keys, NOT_FIELD)
    side_counts = graph.perimeters[:, COUNT] - graph.exposures[:, 1] // UNIT
    line_mass = graph.perimeters[:, MASS] // np.maximum(side_counts, 1)
    for key, chunk_rows in rows.items():
        plan.scratch.save_arrays(
            FIELDS, key, *(values[chunk_rows] for values in (labels, confidence, line_mass, graph.sums))
        )
    return []


def select_fields(
    graph: RegionGraph, confidence: np.ndarray, cropland: np.ndarray, min_confidence: float | None
) -> np.ndarray:
    """Return the mask of the merged regions that are mapped."""
    sums, background = graph.sums, sum_background(graph.sums)
    is_cropland = (cropland >= _MIN_CROPLAND_PROBABILITY) | (sums[:, FIELD] > background)
    if min_confidence is not None:
        return is_cropland & (confidence >= min_confidence)
    is_clear = sums[:, FIELD] >= _CLEAR_FIELD_PROBABILITY * QUANTIZED_ONE * sums[:, PIXELS]
    is_ambiguous = sums[:, FIELD] < _AMBIGUOUS_FIELD_FRACTION * (sums[:, FIELD] + background)
    min_confidences = np.where(is_ambiguous, _AMBIGUOUS_MIN_CONFIDENCE, _DEFAULT_MIN_CONFIDENCE)
    return is_cropland & (is_clear | (confidence >= min_confidences)) & ~_is_edge_strip(graph)


def _is_edge_strip(graph: RegionGraph) -> np.ndarray:
    """Too little of a strip along nodata is visible to tell a field from a road or from part of a larger field."""
    area, nodata_length = graph.moments[:, COUNT], graph.exposures[:, 1]
    # One side of a strip is nodata. A region with more is an island of valid data.
    is_one_sided = nodata_length < 0.7 * graph.perimeters[:, LENGTH]
    length = nodata_length / UNIT
    return is_one_sided & (area < _MAX_STRIP_WIDTH_PX * length) & (_MIN_STRIP_ASPECT * area < length**2)


def merge_graph(
    graph: RegionGraph, classifier: Classifier | None, max_logit: float, observe: EdgeObserver | None = None
) -> Agglomeration:
    """In each round, merge every region across its weakest edge if that leads to a larger region and is weak enough."""
    indexes, regions = np.arange(len(graph.keys)), describe_regions(graph)
    # The context is that of the original regions, so an edge is scored again only after one of its regions changes.
    context_sums = describe_neighbours(graph, regions) * graph.moments[:, COUNT, None]
    graph.is_uncertain[:] = graph.dilate_mask(graph.is_uncertain)
    logits = np.full(len(graph.ends), np.nan)
    for offset in (*_ROUND_OFFSETS, None):
        context, stale = context_sums // graph.moments[:, COUNT, None], np.flatnonzero(np.isnan(logits))
        for start in range(0, len(stale), _BATCH_SIZE):
            rows = stale[start : start + _BATCH_SIZE]
            features = describe_edges(graph, regions, context, rows)
            logits[rows] = _score_edges(classifier, features)
            if observe:
                observe(indexes, graph.ends[rows], features)
        if offset is None:
            break
        pairs = _select_merges(graph, logits, max_logit + offset)
        graph.is_uncertain[:] = graph.dilate_mask(graph.is_uncertain)
        if not len(pairs):
            continue
        merged, new_indexes = graph.contract_regions(label_components(pairs, len(graph.keys)))
        is_changed = np.bincount(new_indexes) > 1
        # Contraction preserves the order of the edges between unchanged regions.
        retained_logits = logits[~is_changed[new_indexes[graph.ends]].any(axis=1)]
        logits = np.full(len(merged.ends), np.nan)
        logits[~is_changed[merged.ends].any(axis=1)] = retained_logits
        graph, indexes, regions = merged, new_indexes[indexes], describe_regions(merged)
        context_sums = sum_rows(context_sums, new_indexes, len(graph.keys))
    return Agglomeration(graph, indexes, logits)


def _select_merges(graph: RegionGraph, logits: np.ndarray, max_logit: float) -> np.ndarray:
    """Return the ends of the edges to merge.

    A region next to an uncertain one becomes uncertain. Here it takes its weakest certain edge, which is the only
    way for it to affect a certain region.
    """
    rows = np.flatnonzero((logits < max_logit) & ~graph.is_uncertain[graph.ends].any(axis=1))
    ends = graph.ends[rows[np.argsort(logits[rows], kind="stable")]]
    ranks, best_ranks = np.arange(len(ends)), np.full(len(graph.keys), len(ends))
    np.minimum.at(best_ranks, ends.ravel(), ranks.repeat(2))
    areas = graph.moments[ends, COUNT]
    return ends[best_ranks[np.where(areas[:, 0] < areas[:, 1], ends[:, 0], ends[:, 1])] == ranks]


def _score_edges(classifier: Classifier | None, features: np.ndarray) -> np.ndarray:
    """Return the logit that each edge is a true boundary."""
    rule_logits = _RULE_WEIGHT * features[0]
    if classifier is None:
        return rule_logits
    logits = classifier.predict_logits(features)[0]
    # This saturation lets the rule prevail for the weakest and the strongest lines.
    return rule_logits + _CLASSIFIER_WEIGHT * logits / np.sqrt(1 + (logits / _MAX_CLASSIFIER_LOGIT) ** 2)
