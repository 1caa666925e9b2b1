#!/bin/bash
# Times an FFT that waits for the network, between two test hosts: over one link, over two, and over
# two of which one is cut in the middle.
#
#   two-links.sh FTRMA [RATE]
#
# RUNS is the number of rounds (1): see timing.sh.
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
set -euo pipefail

ftrma=$(realpath "$1")
export RATE=${2:-16mbit}
hosts=$(dirname "$0")/test-hosts.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
    echo "two-links: $1" >&2
    exit 1
}
# shellcheck source=bench-scripts/timing.sh
source "$(dirname "$0")/timing.sh"

before_each_run() { rm -f "$work/events"; }

# Prints the seconds of a verified run with $1 links and no recovery, beside which the shell command $2 runs.
seconds() {
    "$hosts" "$work" 2 "$1" sh -c "($2) & exec \"\$@\"" sh \
        "$ftrma" fft3d --class W -n 2 --hosts n1,n2 --json --events "$work/events" |
        jq -e 'if .verified and .recoveries == [] then .seconds else error("it was wrong, or needed a recovery: \(.)") end'
}

with_cut() {
    local running="for _ in \$(seq 600); do grep -qs running '$work/events' && break; sleep 0.1; done"
    seconds 2 "$running; sleep 0.5; ip link set n2-$1 down" || return
    grep -q "lost its link eth$1" "$work/events" || fail "no cut was seen"
}

enter one seconds 1 true
enter two seconds 2 true
for link in 1 2; do enter "link $link cut" with_cut $link; done
take_turns 1
summary '"one link \(cost("one"; .out) | rounded) s, two links \(cost("two"; .out) | rounded) s:"
    + " \(ratio("one"; "two"; .out) | rounded) times as fast",
    ([names][2:][] as $name | "\($name): \(cost($name; .out) | rounded) s, with no recovery")'
