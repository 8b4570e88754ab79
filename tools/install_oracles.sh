#!/usr/bin/env bash
# Puts real Kaldi in .kaldi and Triton in .triton, and installs sox, ffmpeg, sclite and Chromium, for the tests.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ ! -x .kaldi/bin/compute-fbank-feats ]; then
  micromamba create --quiet --yes --prefix "$PWD/.kaldi" --channel conda-forge 'kaldi=*=cpu*'
fi
if [ ! -d .triton/triton ]; then
  "$([ -x .venv/bin/python ] && echo .venv/bin/python || echo python3)" -m pip install --quiet --no-deps --no-compile \
    --only-binary :all: --target .triton triton==3.9.0
fi
if ! type sox ffmpeg sctk chromium &>/dev/null; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
    sox ffmpeg sctk chromium fonts-dejavu-core
fi
