#!/usr/bin/env bash
# On a machine with an NVIDIA card: install, run the tests on the card, and time the large cases
# beside the CPU peers of the same host. Arguments go to run.py, such as --rscript.
set -euo pipefail
cd "$(dirname "$0")/.."

python3 -m venv .venv-gpu
.venv-gpu/bin/pip install -q -e ".[cuda,test]"
.venv-gpu/bin/jaxreg devices
.venv-gpu/bin/python -c 'import jax; jax.devices("gpu")'
.venv-gpu/bin/pytest -n 2 --device-executor
.venv-gpu/bin/python benchmarks/run.py tall square wide tall-logistic ridge-loo elastic-net --limit 300 "$@"
