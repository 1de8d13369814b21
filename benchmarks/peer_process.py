"""Run inside the peers' own environment: label rasters by BoundaryVote or connected components."""

import json
import sys
import time

import fbp
import numpy as np

source, target, (kind, settings) = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
method = getattr(fbp, kind)
method = method(**settings) if settings else method
archive, labels, seconds = np.load(source), [], 0.0
for number, pixel_area in enumerate(archive["pixel_areas"]):
    values = archive[f"arr_{number}"]
    classes = values.argmax(axis=0).astype(np.uint8)
    if number == 0:
        # Compiling is not part of its time.
        method(classes[:128, :128], values[:, :128, :128], pixel_area_m2=float(pixel_area))
    start = time.perf_counter()
    labels.append(method(classes, values, pixel_area_m2=float(pixel_area)))
    seconds += time.perf_counter() - start
np.savez(target, *labels, seconds=seconds)
