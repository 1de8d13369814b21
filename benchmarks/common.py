"""What the benchmarks share: scenes tiled to size, timed processes and the peers."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from affine import Affine
from rasterio.windows import Window

from benchmarks import sets

PEER_PYTHON = Path(__file__).parents[1] / ".venv-peers/bin/python"
BOUNDARY_VOTE = (
    "BoundaryVote",
    {"foreground": "not_background", "seed_depth": 0.01, "min_line_support": 0.3, "min_area_m2": 900},
)
BOUNDARY_VOTE_FAST = ("FTW_2E", None)


def write_tiled_scene(path, pixels, height, width, *, pixel_size=3, footprint=None, **profile):
    """Mirror (band, y, x) pixels out to size. ``footprint(rows, columns)`` says which stay valid."""

    def reflect_indexes(positions, length):
        return length - 1 - np.abs(positions % (2 * length - 2) - length + 1)

    profile = {"tiled": True, "compress": "lzw", "bigtiff": "IF_SAFER", "num_threads": "ALL_CPUS"} | profile
    transform = Affine(pixel_size, 0, 400_000, 0, -pixel_size, 5_000_000)
    with rasterio.open(
        path, "w", "GTiff", width, height, len(pixels), "EPSG:32633", transform, pixels.dtype, **profile
    ) as file:
        for top in range(0, height, 512):
            rows, columns = np.arange(top, min(top + 512, height)), np.arange(width)
            block = pixels[:, reflect_indexes(rows, pixels.shape[1])][:, :, reflect_indexes(columns, pixels.shape[2])]
            if footprint:
                block *= footprint(rows[:, None], columns)
            file.write(block, window=Window(0, top, width, len(rows)))
    return path


SCENE_NAME = "20201013_143255_48_2277_3B_AnalyticMS_SR_8b.tif"
SCENE_SHAPE = 10_000, 13_800


def read_superdove_pixels():
    """The part of the 8-band clip that has no nodata."""
    with rasterio.open(next(sets.SUPERDOVE.glob("*.tif"))) as file:
        return file.read()[:, 150:400, 30:370]


def write_full_scene(directory, **profile):
    """A scene of PlanetScope's size, whose is_in_footprint footprint covers half of it."""

    def is_in_footprint(rows, columns):
        return np.abs(rows / SCENE_SHAPE[0] - 0.5) + np.abs(columns / SCENE_SHAPE[1] - 0.5) < 0.5

    return write_tiled_scene(
        Path(directory, SCENE_NAME),
        read_superdove_pixels(),
        *SCENE_SHAPE,
        footprint=is_in_footprint,
        nodata=0,
        **profile,
    )


def time_call(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


class Measurement(NamedTuple):
    seconds: float
    peak_gb: float
    cpu_seconds: float
    stage_starts: dict[str, float]
    """The seconds from the start of the process to the first event of each stage."""


def measure_command(*arguments: object, launcher: tuple[str, ...] = ("fieldseg",)) -> Measurement:
    """Run ``python -m LAUNCHER ARGUMENTS`` on Linux."""
    command, environment = [sys.executable, "-m", *launcher, *map(str, arguments)], {"FIELDSEG_EVENTS": "json"}
    start, start_times, peak_kb = time.perf_counter(), os.times(), 0
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    )
    with ThreadPoolExecutor(1) as executor:
        lines = executor.submit(lambda: [(time.perf_counter() - start, line) for line in process.stderr])
        # Not the rusage of a child, which starts from this process's own peak.
        while process.poll() is None:
            if match := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak_kb = int(match[1])
            time.sleep(0.02)
    seconds, cpu_seconds = time.perf_counter() - start, sum(os.times()[2:4]) - sum(start_times[2:4])
    assert process.returncode == 0, lines.result()[-20:]
    events = [(elapsed, json.loads(line)) for elapsed, line in reversed(lines.result()) if line.startswith("{")]
    stage_starts = {event["stage"]: elapsed for elapsed, event in events if "stage" in event}
    return Measurement(seconds, peak_kb / 2**20, cpu_seconds, stage_starts)


def run_command(*arguments: object) -> tuple[float, float]:
    """Return the seconds and the peak memory in GB of a whole ``fieldseg`` process."""
    return measure_command(*arguments)[:2]


def describe_processor() -> str:
    information = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    flags = [flag for flag in information.get("flags", "").split() if flag in ("avx2", "avx512f", "avx512_bf16")]
    name, family, model = (information.get(key, "unknown") for key in ("model name", "cpu family", "model"))
    return f"{name} (family {family}, model {model}), {len(os.sched_getaffinity(0))} cores, {', '.join(flags)}"


def run_peer(method, arrays, pixel_areas):
    """Label rasters for (3, y, x) probabilities, and the seconds that the method itself took."""
    with tempfile.TemporaryDirectory() as directory:
        source, target = os.path.join(directory, "in.npz"), os.path.join(directory, "out.npz")
        filled = (np.where(np.isnan(a), np.float32([1, 0, 0])[:, None, None], a) for a in arrays)
        np.savez(source, *filled, pixel_areas=pixel_areas)
        script = Path(__file__).with_name("peer_process.py")
        subprocess.run([PEER_PYTHON, script, source, target, json.dumps(method)], check=True)
        result = np.load(target)
        return [result[f"arr_{n}"] for n in range(len(arrays))], float(result["seconds"])
