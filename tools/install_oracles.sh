#!/usr/bin/env bash
# Puts real Kaldi in .kaldi, for the tests and benchmarks. asrpipe itself does not need it.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ ! -x .kaldi/bin/compute-fbank-feats ]; then
  micromamba create --quiet --yes --prefix "$PWD/.kaldi" --channel conda-forge 'kaldi=*=cpu*'
fi
