# Sourced by each run.sh. `run_recipe CONFIG [ARGUMENT...]` passes everything but --config on to `asrpipe run`.

. "$(dirname "${BASH_SOURCE[0]}")/../tools/env.sh"

run_recipe() {
  local config=$1 arguments=()
  shift
  while [ $# -gt 0 ]; do
    case $1 in
      --config=*) config=${1#*=} ;;
      --config)
        [ $# -gt 1 ] || { echo "--config needs a YAML file, or the name of a shipped config." >&2; exit 2; }
        config=$2
        shift
        ;;
      *) arguments+=("$1") ;;
    esac
    shift
  done
  use_environment demo ${needs:-}
  exec "$python" -P -m asrpipe run "$config" ${arguments[@]+"${arguments[@]}"}
}
