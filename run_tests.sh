#!/usr/bin/env bash
# Lint, check types and run the tests: ./run_tests.sh [options of pytest]
set -euo pipefail
cd "$(dirname "$0")"
python=$(bash scripts/environment.sh test)
"$python" -m ruff check .
"$python" -m ruff format --check .
"$python" -m mypy
exec "$python" -m pytest --numprocesses 2 --dist worksteal "$@"
