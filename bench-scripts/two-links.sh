#!/bin/bash
# Times an FFT that waits for the network, between two test hosts: over one link, over two, and over
# two of which one is cut in the middle.
#
#   two-links.sh FTRMA [RATE]
set -euo pipefail

ftrma=$(realpath "$1")
export RATE=${2:-16mbit}
hosts=$(dirname "$0")/test-hosts.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Prints the seconds of a verified run with $1 links, beside which the shell command $2 runs.
seconds() {
    "$hosts" "$work" 2 "$1" sh -c "($2) & exec \"\$@\"" sh \
        "$ftrma" fft3d --class W -n 2 --hosts n1,n2 --json --events "$work/events" >"$work/report"
    if ! grep -q '"verified":true' "$work/report" || ! grep -q '"recoveries":\[\]' "$work/report"; then
        echo "two-links: the run was wrong, or needed a recovery: $(cat "$work/report")" >&2
        exit 1
    fi
    grep -o '"seconds":[0-9.]*' "$work/report" | cut -d: -f2
}

one=$(seconds 1 true)
two=$(seconds 2 true)
awk "BEGIN { printf \"one link %.2f s, two links %.2f s: %.2f times as fast\n\", $one, $two, $one / $two }"
for link in 1 2; do
    rm "$work/events"
    running="for _ in \$(seq 600); do grep -qs running '$work/events' && break; sleep 0.1; done"
    time=$(seconds 2 "$running; sleep 0.5; ip link set n2-$link down")
    grep -q "lost its link eth$link" "$work/events" || { echo "two-links: no cut was seen" >&2; exit 1; }
    printf 'link %s cut: %.2f s, with no recovery\n' "$link" "$time"
done
