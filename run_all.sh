#!/usr/bin/env bash
# Regenerate the figures and tables: ./run_all.sh [PROFILE] [options of `smc reproduce`]
set -euo pipefail
python=$(bash "$(dirname "$0")/scripts/environment.sh")
exec "$python" -P -m smclib reproduce "$@"
