# Sourced by run.sh and test.sh. `prepare_environment [EXTRA]` makes .venv and installs gnnlit in it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
case $OSTYPE in
    msys* | cygwin*) bin=$venv/Scripts ;;  # Git Bash on Windows
    *) bin=$venv/bin ;;
esac

# The versions for which the PyTorch in constraints.txt has a wheel.
is_suitable_python() {
    "$1" -c 'import ensurepip, sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 14))' \
        >/dev/null 2>&1
}

find_python() {
    local candidate candidates=(python3.{11,12,13,14} python3 python
        "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.1[1-4]*/bin/python)
    if [ -n "${PYTHON:-}" ]; then candidates=("$PYTHON"); fi
    for candidate in "${candidates[@]}"; do
        if is_suitable_python "$candidate"; then
            echo "$candidate"
            return
        fi
    done
    cat >&2 <<MESSAGE
gnnlit needs Python 3.11 to 3.14 with its venv module, and found none${PYTHON:+ at PYTHON=$PYTHON}.
Install one in any of these ways, then run this again:
  Debian, Ubuntu   sudo apt install python3-venv
  macOS            brew install python@3.13
  anywhere         uv python install 3.13     or     pyenv install 3.13
If it is not on your PATH, set PYTHON=/path/to/python.
MESSAGE
    return 1
}

prepare_environment() {
    local extra=${1:-} python fingerprint stamp
    stamp=$venv/.installed-${extra:-base}
    # The path counts too: an editable install points at the directory that it was made in.
    fingerprint="$root $(cat "$root"/{pyproject.toml,setup.py,constraints.txt} | cksum)"
    if [ -x "$bin/python" ] && [ "$(cat "$stamp" 2>/dev/null)" = "$fingerprint" ]; then
        return
    fi
    if ! "$bin/python" -m pip --version >/dev/null 2>&1; then
        python=$(find_python)
        "$python" -m venv --clear "$venv"
    fi
    echo "Installing gnnlit in $venv. The first time, this takes a few minutes." >&2
    "$bin/python" -m pip install --disable-pip-version-check \
        --constraint "$root/constraints.txt" --editable "$root${extra:+[$extra]}" >&2
    "$bin/python" -m gnnlit.install_dgl >&2
    echo "$fingerprint" | tee "$stamp" >"$venv/.installed-base"
}
