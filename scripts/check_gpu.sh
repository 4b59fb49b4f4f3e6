#!/usr/bin/env bash
# Usage: scripts/check_gpu.sh [--dry-run]
# Checks the CUDA kernels on a GPU, trains on it, and times the kernels against PyTorch.
# GNNLIT_PYTHON names a Python that has the dependencies and pytest already; .venv is then unused.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

if [ -z "${GNNLIT_PYTHON:-}" ]; then prepare_environment dev; fi
export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}
exec "${GNNLIT_PYTHON:-$bin/python}" -m scripts.checks.gpu "$@"
