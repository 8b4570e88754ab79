#!/usr/bin/env bash
# Makes .venv-xla: torch 2.9 for the CPU, which PyPI has only as a CUDA build of several GB, with torch-xla.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ ! -x .venv-xla/bin/python ]; then
  micromamba create --quiet --yes --prefix "$PWD/.venv-xla" --channel conda-forge python=3.11 'pytorch=2.9.1=cpu_*' pip
fi
.venv-xla/bin/python -m pip install --quiet --root-user-action ignore --only-binary :all: -e '.[xla,test]'
