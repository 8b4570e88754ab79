#!/usr/bin/env bash
# An hour of read Malayalam, with the new_language config. DIR has train.tsv, dev.tsv and test.tsv: see RESULTS.md.
# usage: run.sh --corpus DIR [--stage N] [--stop-stage N] [--config C] [--nj N] [key=value ...]
set -euo pipefail
. "$(dirname "$0")/../common.sh"

corpus='' others=()
while [ $# -gt 0 ]; do
  case $1 in
    --corpus=*) corpus=${1#*=} ;;
    --corpus) corpus=${2:-} && shift ;;
    *) others+=("$1") ;;
  esac
  shift || break
done
[ -n "$corpus" ] || { echo "Name the folder with train.tsv, dev.tsv and test.tsv: --corpus DIR" >&2; exit 2; }

sets=("data.train=$corpus/train.tsv" "data.dev=$corpus/dev.tsv" "data.test=$corpus/test.tsv")
run_recipe new_language exp_dir=exp/malayalam "${sets[@]}" ${others[@]+"${others[@]}"}
