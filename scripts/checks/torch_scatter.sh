#!/usr/bin/env bash
# Builds torch-scatter outside .venv, which takes minutes, and tests the layers with and without it.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../environment.sh"

prepare_environment dev
target=$(mktemp -d)
trap 'rm -rf "$target"' EXIT
"$bin/python" -m pip install --no-build-isolation --no-deps --target "$target" torch-scatter
export PYTHONPATH=$target
"$bin/python" -c "import torch_scatter"  # or else its tests would be skipped
"$bin/pytest" "$root/tests/nn/test_layers.py"
