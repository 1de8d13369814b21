"""The training configuration file. ``data/default-model.toml`` is an example."""

import math
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from fieldseg.errors import InputError
from fieldseg.model.card import Card, parse_card
from fieldseg.training.losses import BOUNDARY_WEIGHT

Table = dict[str, Any]
SourceKind = Literal["simulated", "instances", "parcel-lines", "surveyed-plots", "unfarmed", "unlabelled", "mosaic"]


@dataclass(frozen=True, kw_only=True)
class Source:
    """A set of training scenes. The attributes that are not described here are those of `Scene`."""

    kind: SourceKind
    files: list[str] = field(default_factory=list)
    """Glob patterns, relative to the data directory."""
    farmed_files: list[str] = field(default_factory=list)
    """For a mosaic: chips of farmland. ``files`` are then the chips without fields."""
    landscape_type: str = "mixed"
    count: int = 0
    """The number of landscapes or mosaics to generate."""
    upsampling: int = 1
    """For instances: the factor by which the image and its labels are upsampled before ``zoom`` applies."""
    min_instance_px: int = 0
    """For instances: smaller ones are treated as unlabelled."""
    zoom: tuple[float, float] = (0.7, 1.4)
    label_tolerance: float = 0.5
    blur_factor: float = 1.0
    omission_rate: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Stage:
    """The training of one network."""

    card: Card
    steps: int
    batch_size: int
    crop_size: int
    learning_rate: float
    source_weights: dict[str, float]
    encoder_learning_rate: float | None = None
    boundary_weight: float = BOUNDARY_WEIGHT
    time_limit_s: float = math.inf
    """If ``steps`` would take longer, the learning rate schedule is compressed to end at this time."""
    start_from: str | None = None
    """An earlier stage, or another model directory in the output directory. Without it, ImageNet weights are used."""
    teacher: str | list[str] = field(default_factory=list)
    """The model or models to distil, named as for ``start_from``."""

    @property
    def teachers(self) -> list[str]:
        return [self.teacher] if isinstance(self.teacher, str) else self.teacher


@dataclass(frozen=True, kw_only=True)
class Configuration:
    seed: int
    held_out: list[str]
    """Patterns of files that no source or texture may use."""
    rgb_bands: dict[str, list[int]] = field(default_factory=dict)
    """The band numbers of red, green and blue, for each GeoTIFF whose bands are unnamed."""
    textures: dict[str, list[str]]
    """Glob patterns for each of the simulator's covers."""
    sources: dict[str, Source]
    stages: dict[str, Stage]
    """In the order of training. The last one is the result."""


def read_configuration(path: Path) -> Configuration:
    try:
        values = _read_tables(path)
        card_values = values.pop("card")
        sources = {name: Source(**table) for name, table in values.pop("sources").items()}
        stages = {
            name: Stage(**table | {"card": parse_card(card_values | table.get("card", {}))})
            for name, table in values.pop("stages").items()
        }
        configuration = Configuration(sources=sources, stages=stages, **values)
    except (OSError, tomllib.TOMLDecodeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a valid training configuration: {error!r}") from error
    for name, stage in stages.items():
        if undefined := stage.source_weights.keys() - sources:
            raise InputError(f"{path}: stage {name} has a weight for the undefined source {min(undefined)!r}.")
    return configuration


def _read_tables(path: Path) -> Table:
    """``extends`` names a file whose values, except for its stages, are the defaults."""
    values = tomllib.loads(path.read_text(encoding="utf-8"))
    if "extends" not in values:
        return values
    return _merge_tables(_read_tables(path.parent / values.pop("extends")) | {"stages": {}}, values)


def _merge_tables(defaults: Table, overrides: Table) -> Table:
    return defaults | {
        key: _merge_tables(defaults.get(key, {}), value) if isinstance(value, dict) else value
        for key, value in overrides.items()
    }
