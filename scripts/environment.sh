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

supported() { # Whether the versions in constraints.txt can be installed for the Python $1.
    "$1" -c 'import sys; v = sys.version_info[:3]; sys.exit(not (3, 14) <= v < (3, 16) or v == (3, 14, 1))' 2>/dev/null
}

python=${PYTHON:-$(command -v python3 || command -v python || true)}
if ! has "$python"; then
    # A .venv without this checkout in it is what a failed install left, perhaps under another Python.
    if ! has "$root/.venv/bin/python" || ! supported "$root/.venv/bin/python"; then
        supported "$python" || {
            echo "Error: Python 3.14 or 3.15 is needed, other than 3.14.1; set PYTHON to its path." >&2
            exit 1
        }
        "$python" -m venv --clear "$root/.venv" >&2
    fi
    python=$root/.venv/bin/python
fi
if ! has "$python" ${extra:+pytest xdist hypothesis playwright ruff mypy timm lightning transformers}; then
    echo "Installing into $(dirname "$(dirname "$python")"). The first time, this downloads PyTorch, which is large." >&2
    (cd "$root" && "$python" -m pip install --quiet --constraint constraints.txt --editable ".${extra:+[$extra]}") >&2
fi
echo "$python"
