# Sourced by the recipes and by tools/test.sh. `use_environment EXTRA MODULE...` sets $python to an interpreter
# that has asrpipe and those modules: the caller's own if it has them, or else .venv, which is made if need be.

root=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

has_modules() {
  local interpreter=$1
  shift
  # -P keeps the working directory off the path: a checkout lying there is not an installation.
  "$interpreter" -P -c 'import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))' \
    asrpipe.__main__ torch "$@" 2>/dev/null
}

make_venv() {
  local candidate
  for candidate in ${PYTHON:-} python3 python3.13 python3.12 python3.11 python; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      "$candidate" -m venv "$root/.venv"
      return
    fi
  done
  echo "asrpipe needs Python 3.11 or later. Install it, or name it with PYTHON=/path/to/python." >&2
  exit 2
}

install_into_venv() {
  python=$root/.venv/bin/python
  "$python" -m pip --version >/dev/null 2>&1 || make_venv
  echo "Installing asrpipe[$1] into $root/.venv" >&2
  # An install that is cut short must not pass for a whole one.
  touch "$root/.venv/.installing"
  "$python" -m pip install --quiet --only-binary :all: -c "$root/tools/constraints.txt" -e "$root[$1]" >&2
  "$python" -m compileall -q "$root/asrpipe"
  rm "$root/.venv/.installing"
}

use_environment() {
  local extra=$1
  shift
  for python in ${PYTHON:-} python python3 "$root/.venv/bin/python"; do
    if [ "$python" = "$root/.venv/bin/python" ] && [ -e "$root/.venv/.installing" ]; then
      break
    fi
    if has_modules "$python" "$@"; then
      return
    fi
  done
  install_into_venv "$extra"
}
