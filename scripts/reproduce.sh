#!/usr/bin/env bash
# scripts/reproduce.sh [DATA] [options]: the LiteralE paper's tables. See docs/results.md.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

prepare_environment
export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}
exec "$bin/python" -m scripts.benchmarks.reproduce "$@"
