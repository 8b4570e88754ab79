#!/usr/bin/env bash
# Every stage, in about a minute, on synthetic speech.
# usage: run.sh [--stage N] [--stop-stage N] [--corpus DIR] [--config C] [--nj N] [key=value ...]
set -euo pipefail
. "$(dirname "$0")/../common.sh"
needs=espeakng_loader run_recipe demo "$@"
