"""Train a model from a configuration file: ``python -m fieldseg.training.recipe CONFIGURATION DATA OUTPUT``."""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import torch

from fieldseg.errors import FieldsegError, MissingFileError
from fieldseg.execution.progress import enable_progress
from fieldseg.model import load_model
from fieldseg.model.card import CARD_FILE
from fieldseg.model.network import build_network, load_network, save_model
from fieldseg.training.configuration import Configuration, Stage, read_configuration
from fieldseg.training.loop import create_forward, train_network
from fieldseg.training.losses import create_distillation_loss, create_supervised_loss
from fieldseg.training.sampling import BatchSampler, SceneSource
from fieldseg.training.sources import PACK_INDEX, generate_shards, load_scenes
from fieldseg.training.warping import DeviceScene, upload_scene
from ma3.devices import select_device
lazy from fieldseg.training.packing import pack_data


def load_source(configuration: Configuration, output_directory: Path, name: str) -> SceneSource:
    """Copy all of a source's scenes to the training device."""
    scenes = load_scenes(configuration.sources[name], output_directory / "pack", output_directory / "scenes" / name)
    uploaded = [upload_scene(scene, select_device()) for scene in scenes]

    def select_scene(_: int, rng: np.random.Generator) -> DeviceScene:
        return uploaded[rng.integers(len(uploaded))]

    return select_scene


def train_stage(
    name: str, stage: Stage, get_source: Callable[[str], SceneSource], output_directory: Path, seed: int
) -> torch.nn.Module:
    """Train the stage or resume it, and save its model in ``output_directory / name``."""
    device, seed = select_device(), zlib.crc32(name.encode(), seed)
    compiled = device.type == "cuda"
    torch.manual_seed(seed)
    sources = [(get_source(source), weight) for source, weight in stage.source_weights.items()]
    sampler = BatchSampler(
        sources, stage.card, seed=seed, batch_size=stage.batch_size, crop_size=stage.crop_size, device=device
    )
    if stage.teachers:
        teachers = [
            create_forward(load_network(load_model(output_directory / teacher)), device, compiled=compiled)
            for teacher in stage.teachers
        ]
        compute_loss = create_distillation_loss(sampler, teachers, stage.boundary_weight)
    else:
        compute_loss = create_supervised_loss(sampler, stage.boundary_weight)
    network: torch.nn.Module
    if stage.start_from:
        network = load_network(load_model(output_directory / stage.start_from))
    else:
        network = build_network(stage.card, pretrained=True)
    network = train_network(
        network,
        compute_loss,
        steps=stage.steps,
        learning_rate=stage.learning_rate,
        encoder_learning_rate=stage.encoder_learning_rate,
        checkpoint=output_directory / name / "checkpoint.pt",
        compiled=compiled,
        time_limit_s=stage.time_limit_s,
    )
    save_model(network, stage.card, output_directory / name)
    return network


def _check_input_models(configuration: Configuration, configuration_path: Path, output_directory: Path) -> None:
    earlier_stages: set[str | None] = {None}
    for name, stage in configuration.stages.items():
        for model in {stage.start_from, *stage.teachers} - earlier_stages:
            if not (output_directory / str(model) / CARD_FILE).is_file():
                raise MissingFileError(
                    f"{configuration_path}: stage {name} requires {model!r}, which is neither an earlier stage "
                    f"nor a model directory in {output_directory}. See data/README.md."
                )
        earlier_stages.add(name)


@click.command()
@click.argument("configuration_path", metavar="CONFIGURATION", type=click.Path(exists=True, path_type=Path))
@click.argument("data_directory", metavar="DATA", type=click.Path(file_okay=False, path_type=Path))
@click.argument("output_directory", metavar="OUTPUT", type=click.Path(file_okay=False, path_type=Path))
@click.option("--pack-only", is_flag=True, help="Only write OUTPUT/pack, from which another machine can train.")
@enable_progress()
def main(configuration_path: Path, data_directory: Path, output_directory: Path, pack_only: bool) -> None:
    """Train CONFIGURATION on the public sets in DATA. Run it again to resume."""
    try:
        configuration = read_configuration(configuration_path)
        if not pack_only:
            _check_input_models(configuration, configuration_path, output_directory)
        if not (output_directory / "pack" / PACK_INDEX).exists():
            pack_data(configuration, data_directory, output_directory / "pack")
    except FieldsegError as error:
        raise click.ClickException(str(error)) from error
    if pack_only:
        return
    generate_shards(configuration, output_directory / "pack", output_directory / "scenes")
    torch.backends.cudnn.benchmark = True
    get_source = functools.cache(functools.partial(load_source, configuration, output_directory))
    for name, stage in configuration.stages.items():
        network = train_stage(name, stage, get_source, output_directory, configuration.seed)
    save_model(network, stage.card, output_directory)


if __name__ == "__main__":
    main()
