"""Whole processes, each against a peer in the same run. Prints the rows of the table in docs/performance.md.

python -m benchmarks.end_to_end [PART ...]

The default is all of `PARTS` except memory and scene, and takes about ten minutes on two cores.
"""

import contextlib
import functools
import math
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
import pyogrio
import rasterio
import rasterio.shutil
from rasterio.windows import Window

import fieldseg
from benchmarks import sets
from benchmarks.common import (
    BOUNDARY_VOTE,
    PEER_PYTHON,
    SCENE_NAME,
    SCENE_SHAPE,
    Measurement,
    describe_processor,
    measure_command,
    read_superdove_pixels,
    run_peer,
    time_call,
    write_full_scene,
    write_tiled_scene,
)
from benchmarks.ftw_checkpoint import AUSTRIA, BANDS, create_ftw_checkpoint

# ftw-tools' windows fit these exactly, so it repeats no work at the edge.
FTW_SHAPES = (1024, 1024), (1024 + 896, 1024 + 2 * 896)
VECTORIZE_SIDE_PX = 3742
EVALUATE_FIELD_COUNT = 40_000


def print_row(work: str, ours: Measurement, peer: str = "", ratio: str = "") -> None:
    print(f"| {work} | {ours.seconds:.1f} s | {ours.peak_gb:.2f} GB | {peer} | {ratio} |", flush=True)


def run_delineate(source: Path, *options: object, launcher: tuple[str, ...] = ("fieldseg",)) -> Measurement:
    return measure_command("delineate", source, "-o", "fields.gpkg", "--overwrite", *options, launcher=launcher)


def count_fields(path: str = "fields.gpkg") -> int:
    return pyogrio.read_info(path, "fields")["features"]


@functools.cache
def get_full_scene() -> Path:
    return write_full_scene(Path.cwd())


@functools.cache
def write_austrian_scene(shape: tuple[int, int]) -> Path:
    with rasterio.open(AUSTRIA) as file:
        return write_tiled_scene(Path(f"austria-{shape[0]}.tif"), file.read(), *shape, pixel_size=10)


def run_ftw_tools(shape: tuple[int, int]) -> np.ndarray:
    """Return the seconds of ftw-tools' inference and of its polygonization."""
    source, checkpoint = write_austrian_scene(shape), create_ftw_checkpoint()
    commands = [
        ["run", source, "--model", checkpoint, "--resize_factor", "1", "--out", "ftw.tif", "--overwrite"],
        ["polygonize", "ftw.tif", "--out", f"ftw-{shape[0]}.gpkg", "--overwrite"],
    ]
    prefix = [PEER_PYTHON.with_name("ftw"), "inference"]
    return np.array([time_call(subprocess.check_output, prefix + each, stderr=subprocess.PIPE)[0] for each in commands])


@functools.cache
def warm_up_ftw_tools() -> None:
    """The peer's first run compiles its bytecode and fills the file cache, which would distort its times."""
    run_ftw_tools(FTW_SHAPES[0])


@functools.cache
def time_ftw_tools(shape: tuple[int, int]) -> np.ndarray:
    warm_up_ftw_tools()
    return run_ftw_tools(shape)


@functools.cache
def get_stored_launcher() -> tuple[str, ...]:
    side = fieldseg.load_model().card.window
    path = write_tiled_scene(Path("window.tif"), read_superdove_pixels()[[5, 3, 1]], side, side)
    np.save("stored.npy", fieldseg.predict(fieldseg.open_imagery(path), tta="none").values)
    return "benchmarks.stored_backend", "stored.npy"


def measure_startup() -> None:
    first = run_delineate(sets.SUPERDOVE)
    later = sorted(run_delineate(sets.SUPERDOVE) for _ in range(3))[1]
    torch_s = np.median([time_call(subprocess.check_call, [sys.executable, "-c", "import torch"])[0] for _ in range(3)])
    for name, ours in (("first run ever", first), ("later runs", later)):
        ratio = f"{ours.seconds / torch_s:.2f}× as long"
        print_row(f"A 500 px clip, {name}", ours, f"`import torch`, {torch_s:.1f} s", ratio)


def measure_same_weights() -> None:
    options = "--model", create_ftw_checkpoint(), "--bands", BANDS
    with rasterio.open(AUSTRIA) as file:
        # This converts the checkpoint.
        run_delineate(write_tiled_scene(Path("warm.tif"), file.read(), 64, 64, pixel_size=10), *options)
    inference_s, polygons_s = time_ftw_tools(FTW_SHAPES[-1])
    size, total_s = f"{math.prod(FTW_SHAPES[-1]) / 1e6:.1f} Mpx, efficientnet-b3", inference_s + polygons_s
    peer_count = pyogrio.read_info(f"ftw-{FTW_SHAPES[-1][0]}.gpkg")["features"]
    peer = f"ftw-tools, one pass, {total_s:.0f} s, {peer_count:,} fields"
    for tta, name in (("none", "one pass"), ("d4", "eight transforms")):
        ours = run_delineate(write_austrian_scene(FTW_SHAPES[-1]), *options, "--tta", tta)
        print_row(f"{size}, {name}, {count_fields():,} fields", ours, peer, f"{total_s / ours.seconds:.1f}× as fast")
    ours = ours._replace(seconds=ours.stage_starts["segment"])
    ratio = f"{inference_s / ours.seconds:.1f}× as fast"
    print_row("The same, without polygons", ours, f"ftw-tools, one pass, {inference_s:.0f} s", ratio)


def measure_full_scene() -> None:
    ours = run_delineate(get_full_scene())
    (small_s, large_s), (small_px, large_px) = map(time_ftw_tools, FTW_SHAPES), map(math.prod, FTW_SHAPES)
    # The peer runs every window, but has polygons only in the half of the scene that has data.
    extra_px = math.prod(SCENE_SHAPE) * np.array([1, 0.5]) - small_px
    peer_s = small_s.sum() + extra_px @ (large_s - small_s).clip(0) / (large_px - small_px)
    peer = f"ftw-tools, {peer_s:.0f} s, extrapolated from {small_px / 1e6:.1f} and {large_px / 1e6:.1f} Mpx"
    work = f"A full scene, default model, eight transforms, {count_fields():,} fields"
    print_row(work, ours, peer, f"{peer_s / ours.seconds:.1f}× as fast")


def measure_scene_alone() -> None:
    """For a machine without the peers. The first run compiles the polygon stage."""
    run_delineate(sets.SUPERDOVE)
    ours = run_delineate(get_full_scene())
    print_row(f"A full scene, default model, eight transforms, {count_fields():,} fields", ours)


def measure_stored_backend() -> None:
    def read_scene() -> None:
        with rasterio.open(get_full_scene()) as file:
            for top in range(0, file.height, 256):
                file.read(window=Window(0, top, file.width, min(256, file.height - top)))

    ours, read_s = run_delineate(get_full_scene(), launcher=get_stored_launcher()), time_call(read_scene)[0]
    work = f"A full scene without the network, {ours.cpu_seconds / ours.seconds:.1f} cores busy"
    print_row(work, ours, f"One plain read, {read_s:.1f} s", f"{ours.seconds / read_s:.1f}× as long")
    ours = ours._replace(seconds=ours.stage_starts["segment"])
    print_row("The same, without polygons", ours, "The same", f"{ours.seconds / read_s:.1f}× as long")


def measure_polygons() -> None:
    imagery = fieldseg.open_imagery(sets.DATA / "open/unlabelled/europe-rgb.tif", resolution=10)
    pixels = np.rint(fieldseg.predict(imagery).values * 255).astype("uint8")
    for name, side in (("warm.tif", 300), ("classes.tif", VECTORIZE_SIDE_PX)):
        write_tiled_scene(Path(name), pixels, side, side, pixel_size=10, compress="deflate", zlevel=1)
        ours = measure_command("vectorize", name, "-o", "fields.gpkg", "--overwrite")
    with rasterio.open("classes.tif") as file:
        peer_s = run_peer(BOUNDARY_VOTE, [file.read(out_dtype="float32") / 255], [100])[1]
    work = f"`vectorize`, {VECTORIZE_SIDE_PX**2 / 1e6:.0f} Mpx, {count_fields():,} fields"
    print_row(work, ours, f"BoundaryVote, {peer_s:.0f} s", f"{peer_s / ours.seconds:.1f}× as fast")

    fields = pyogrio.read_dataframe("fields.gpkg", "fields")
    width = np.ptp(fields.total_bounds[::2])
    indexes = np.arange(EVALUATE_FIELD_COUNT)
    copies = fields.geometry.iloc[indexes % len(fields)].reset_index(drop=True)
    for number, group in copies.groupby(indexes // len(fields)):
        copies[group.index] = group.translate(number * (width + 100))
    copies.to_file("reference.gpkg")
    copies.translate(4, 3).to_file("predicted.gpkg")
    ours = measure_command("evaluate", "predicted.gpkg", "reference.gpkg")
    print_row(f"`evaluate`, {EVALUATE_FIELD_COUNT:,} fields", ours)


def measure_memory() -> None:
    """Ten copies of the scene in two rows. The network's memory does not depend on the area, so it is omitted."""
    (directory := Path("copies")).mkdir()
    for number in range(10):
        rasterio.shutil.copy(get_full_scene(), path := directory / f"{number}_{SCENE_NAME[:-4]}.vrt", driver="VRT")
        with rasterio.open(path, "r+") as file:
            file.transform @= file.transform.translation(number % 5 * file.width, number // 5 * file.height)
    one, ten = (run_delineate(each, launcher=get_stored_launcher()) for each in (get_full_scene(), directory / "*.vrt"))
    print_row("Ten scenes without the network", ten, "One scene", f"{ten.peak_gb / one.peak_gb:.2f}× the memory")


PARTS = {
    "startup": measure_startup,
    "same-weights": measure_same_weights,
    "full-scene": measure_full_scene,
    "stored-backend": measure_stored_backend,
    "polygons": measure_polygons,
    "memory": measure_memory,
    "scene": measure_scene_alone,
}


def main(part_names: list[str]) -> None:
    print(describe_processor(), "\n\n| work | time | peak memory | peer | ratio |\n|---|---|---|---|---|", flush=True)
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    # An installed package has its bytecode, and no peer is limited to one thread.
    for name in ("PYTHONDONTWRITEBYTECODE", "OMP_NUM_THREADS"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        if "startup" in part_names:
            os.environ |= {"FIELDSEG_CACHE": f"{directory}/cache", "NUMBA_CACHE_DIR": f"{directory}/numba"}
        failed_names = []
        for name in part_names:
            try:
                PARTS[name]()
            except Exception:
                traceback.print_exc()
                failed_names.append(name)
    if failed_names:
        sys.exit(f"These parts failed: {', '.join(failed_names)}")


if __name__ == "__main__":
    main(sys.argv[1:] or list(PARTS)[:-2])
