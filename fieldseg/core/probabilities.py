"""The result of the inference stage, and its quantization to one byte for each probability."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyproj
from odc.geo.geobox import GeoBox

from fieldseg.core.sources import RasterSource

QUANTIZED_ONE = 254
QUANTIZED_NODATA = 255
AUXILIARY_SCALES = {"tta_disagreement": QUANTIZED_ONE, "clear_dates": 1}
"""Each auxiliary layer, and the byte that encodes a value of 1 in it."""


@dataclass(frozen=True, kw_only=True)
class ProbabilityRaster:
    """Class probabilities on a grid."""

    source: RasterSource
    """(class, y, x) in the order of `CLASSES`, NaN at nodata."""
    grid: GeoBox
    source_crs: pyproj.CRS
    """The CRS of the imagery, which is the default CRS of the outputs."""
    auxiliary: Mapping[str, RasterSource] = field(default_factory=dict)
    """(y, x) layers, by their name in `AUXILIARY_SCALES`."""


def quantize_values(values: np.ndarray, scale: int = QUANTIZED_ONE) -> np.ndarray:
    """Return ``values * scale`` as bytes, with NaN as `QUANTIZED_NODATA`."""
    scaled = np.asarray(values * np.float32(scale))
    scaled.clip(0, QUANTIZED_ONE, out=scaled)
    scaled += np.float32(0.5)
    return np.fmin(scaled, QUANTIZED_NODATA, out=scaled).astype(np.uint8)


def quantize_classes(values: np.ndarray) -> np.ndarray:
    """Return three bytes that sum to `QUANTIZED_ONE`. Only the last two classes are read, so this is idempotent."""
    field, boundary = quantize_values(values[-2:])
    nodata = (field == QUANTIZED_NODATA) | (boundary == QUANTIZED_NODATA)
    field = np.minimum(field, QUANTIZED_ONE - boundary)
    return np.where(nodata, np.uint8(QUANTIZED_NODATA), np.stack([QUANTIZED_ONE - field - boundary, field, boundary]))


def dequantize_values(values: np.ndarray, scale: int = QUANTIZED_ONE) -> np.ndarray:
    """Invert `quantize_values`."""
    lookup_table = np.append(np.arange(QUANTIZED_NODATA) / scale, np.nan).astype(np.float32)
    return lookup_table[values]
