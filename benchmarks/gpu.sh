#!/usr/bin/env bash
# On a machine with a CUDA GPU: test the CUDA back end against fp32, time it and profile it.
# PYTHON may be 3.12, with torch, segmentation-models-pytorch, OpenCV, platformdirs and pytest only.
# If it also has fieldseg's geospatial dependencies, a full scene is timed.
# With a directory as the argument, it then trains data/distilled-model.toml there: see data/README.md.
set -euo pipefail
python="$(command -v "${PYTHON:-python3}")"
[[ "$python" = /* ]] || python="$PWD/$python"
project="$(cd "$(dirname "$0")/.." && pwd)"
output="${1:+$(realpath -m "$1")}"
data="$(realpath -m "${FIELDSEG_DATA:-$project/../shared/data}")"
backport="$(mktemp -d)"
trap 'rm -rf "$backport"' EXIT

"$python" "$project/benchmarks/backport.py" "$project" "$backport"
cd "$backport"
"$python" -c 'import torch; print(torch.cuda.get_device_name(), torch.__version__)'
"$python" -m pytest -q --noconftest -p no:cacheprovider tests/inference/test_cuda_backend.py
"$python" -m benchmarks.gpu_rate
if "$python" -c 'import dask, geopandas, numba, odc.geo, pyogrio, rasterio' 2>/dev/null; then
  FIELDSEG_DATA="$data" "$python" -m benchmarks.end_to_end scene stored-backend
fi
if [[ -n "$output" ]]; then
  "$python" -m fieldseg.training.recipe data/distilled-model.toml "$data/open" "$output"
fi
