#!/usr/bin/env bash
# Usage: scripts/checks/platforms.sh
# Checks that every dependency has a wheel for each platform and Python. Nothing of them is run.
# It needs uv, since pip reads a requirement's conditions for the machine that it runs on.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

platforms=(x86_64-manylinux_2_28 aarch64-manylinux_2_28 aarch64-apple-darwin x86_64-pc-windows-msvc)
export MACOSX_DEPLOYMENT_TARGET=14.0  # PyTorch's oldest

resolve_dependencies() {
    uv pip compile pyproject.toml --extra dev --constraints constraints.txt --only-binary :all: \
        --python-platform "$1" --python-version "$2" --quiet --no-header --no-annotate
}

status=0
for platform in "${platforms[@]}"; do
    # A later Python takes the DGL of 3.12, through gnnlit/install_dgl.py.
    for python in 3.11 3.12 3.13 3.14; do
        if versions=$(resolve_dependencies "$platform" "$python"); then
            echo "$platform, Python $python: $(grep -E '^(dgl|numba|torch)==' <<<"$versions" | xargs)"
        else
            echo "$platform, Python $python: failed"
            status=1
        fi
    done
done
exit "$status"
