#!/usr/bin/env bash
# Usage: scripts/test.sh [options of pytest]
# Sets up .venv with the development tools on first use, then runs the tests.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

prepare_environment dev
# A path among the arguments is the caller's. With none, pytest must start in the root.
has_path_argument=false
for argument in "$@"; do
    if [ -e "${argument%%::*}" ]; then has_path_argument=true; fi
done
"$has_path_argument" || cd "$root"
# The whole suite runs on a worker for each core.
if [ $# -eq 0 ]; then set -- --numprocesses auto --maxprocesses 4 --dist loadfile; fi
exec "$bin/pytest" "$@"
