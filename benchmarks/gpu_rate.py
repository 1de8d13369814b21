"""Forward passes per second on 512 px windows, from host pixels to host probabilities, with eight TTA transforms.

python -m benchmarks.gpu_rate [DEVICE [WINDOW_COUNT]]

Each rate is followed by the operations that take the most time.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from fieldseg.inference.cuda_backend import CudaBackend
from fieldseg.inference.d4 import D4
from fieldseg.model import Card, load_model
from fieldseg.model.network import build_network

THREAD_COUNT, PROFILE_ROW_COUNT = 8, 12


def print_rate(card: Card, device: str, window_count: int, *, compiled: bool) -> None:
    precision = "auto" if device == "cuda" else "fp32"
    backend = CudaBackend(build_network(card).eval(), card, precision, compiled=compiled, device=device)
    window = np.random.default_rng(0).uniform(0, 0.4, (card.channels, 512, 512)).astype("float32")
    with ThreadPoolExecutor(THREAD_COUNT) as executor:

        def time_windows(count: int) -> float:
            start = time.perf_counter()
            list(executor.map(lambda _: backend.predict(window, D4)[1].size, range(count)))
            return time.perf_counter() - start

        short_count = min(window_count, 2 * THREAD_COUNT)
        startup_s, rate = time_windows(short_count), window_count * len(D4) / time_windows(window_count)
        print(f"{card.name}, compiled={compiled}: start-up {startup_s:.0f} s, {rate:,.0f} passes/s", flush=True)
        # Kernels are recorded for the whole device, so those of the back end's own thread are included.
        with torch.profiler.profile() as profile:
            time_windows(short_count)
    print(profile.key_averages().table("self_device_time_total", PROFILE_ROW_COUNT), flush=True)


def main(device: str = "cuda", window_count: str = "300") -> None:
    b3 = Card(name="b3", encoder="efficientnet-b3", dates=2, bands=tuple("rgbn"), normalisation="reflectance")
    for compiled in (False, True):
        for card in (load_model().card, b3):
            print_rate(card, device, int(window_count), compiled=compiled)


if __name__ == "__main__":
    main(*sys.argv[1:])
