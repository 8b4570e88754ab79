#!/usr/bin/env bash
# CMU's AN4. Without --corpus, it is downloaded.
# usage: run.sh [--stage N] [--stop-stage N] [--corpus DIR] [--config C] [--nj N] [key=value ...]
set -euo pipefail
. "$(dirname "$0")/../common.sh"
run_recipe an4/ctc "$@"
