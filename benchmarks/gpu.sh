#!/usr/bin/env bash
# Speed and parity on a GPU. It needs no network, no installation of this project, and no TFDS or mesh library.
#   benchmarks/gpu.sh OUTPUT_DIRECTORY
set -uo pipefail
output_directory=${1:?expected an output directory}
mkdir -p "$output_directory" && output_directory=$(realpath "$output_directory") && cd "$(dirname "$0")/.." || exit
export XLA_PYTHON_CLIENT_PREALLOCATE=false  # many processes share the GPU
python -c 'import jax, sys; sys.exit("error: JAX finds no GPU" if jax.default_backend() != "gpu" else 0)' || exit

status=0
run_logged() {
    python "${@:2}" 2>&1 | tee "$output_directory/$1.txt" || status=1
}
run_benchmark() {
    run_logged "$1" benchmarks/train_step.py --jobs 9 --json "$output_directory/$1.json" --only "${@:2}"
}

run_benchmark frameworks point_mae point_gpt point_m2ae point_bert
DENTALJAX_FUSED_ATTENTION=0 run_benchmark unfused point_mae --against torch_bfloat16
run_logged parity -m pytest -v -n auto --maxprocesses 16 tests/models/test_parity.py tests/backend
run_benchmark others mesh_mae pointnext dgcnn meshsegnet tsgcnet dilated_tooth_seg_net
exit $status
