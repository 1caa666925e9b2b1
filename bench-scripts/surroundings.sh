# shellcheck shell=bash disable=SC2034
# Sourced by each benchmark: where the programs are, a directory that goes when the script ends, and timing.sh.
# BUILD names another directory than target/release.
set -euo pipefail
export LC_ALL=C OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
build=${BUILD:-$here/../target/release}
ftrma=$build/ftrma

fail() {
    echo "$(basename "$0" .sh): $1" >&2
    exit 2
}

[[ -x $ftrma && -x $build/access_cost ]] || fail "$build lacks the programs: run make benchmarks"
command -v jq >/dev/null || fail "jq is missing"

# Hosts of a Slurm allocation need to share it, so it is not under /tmp.
work=$(mktemp -d "$build/scratch-XXXXXX")
trap 'rm -rf "$work"' EXIT

# shellcheck source=bench-scripts/timing.sh
source "$here/timing.sh"
