#!/usr/bin/env bash
# Runs the tests. Arguments go to pytest, from the checkout's top folder: tools/test.sh -k features
set -euo pipefail
. "$(dirname "$0")/env.sh"
use_environment test pytest xdist espeakng_loader kaldi_native_fbank kaldiio playwright submitit transformers
if [ -n "${ASRPIPE_TEST_DATA:-}" ]; then
  ASRPIPE_TEST_DATA=$(CDPATH='' cd "$ASRPIPE_TEST_DATA" && pwd)
fi
cd "$root"
exec "$python" -m pytest -n 2 --dist loadfile --no-loadscope-reorder "$@"
