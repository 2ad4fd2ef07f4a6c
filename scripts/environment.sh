#!/usr/bin/env bash
# Print the path of a Python that has this checkout installed: the current one if it does, or else that of .venv,
# which is set up first if need be. With the argument "test", it has the test tools too.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd -P)
extra=${1:-}

has() { # Whether the Python $1 imports smclib from this checkout, and finds the modules named after it.
    "$1" -I - "$root" "${@:2}" 2>/dev/null <<'PYTHON'
import importlib.util, pathlib, sys
specs = [importlib.util.find_spec(name) for name in ["smclib", "torch", "papermill", *sys.argv[2:]]]
sys.exit(not all(specs) or pathlib.Path(specs[0].origin).resolve().parents[1] != pathlib.Path(sys.argv[1]))
PYTHON
}

python=${PYTHON:-$(command -v python3 || command -v python || true)}
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    [ -x "$root/.venv/bin/python" ] || { echo "Error: Python 3.11 or newer is needed; set PYTHON to its path." >&2; exit 1; }
fi
if ! has "$python"; then
    [ -x "$root/.venv/bin/pip" ] || "$python" -m venv "$root/.venv" >&2
    python=$root/.venv/bin/python
fi
if ! has "$python" ${extra:+pytest xdist hypothesis playwright ruff mypy ray}; then
    echo "Installing into $(dirname "$(dirname "$python")"). The first time, this downloads PyTorch, which is large." >&2
    (cd "$root" && "$python" -m pip install --quiet --constraint constraints.txt --editable ".${extra:+[$extra]}") >&2
fi
echo "$python"
