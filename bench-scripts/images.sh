#!/usr/bin/env bash
# Times the images of an unchanged program on 2 ranks: its stop, a write to tmpfs, and a resume from there.
#
#   bench-scripts/images.sh
#
# MIB is each rank's memory (1024), and STEPS the half seconds of a run (48).
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

mib=${MIB:-1024} steps=${STEPS:-48}
cd "$work"
"${MPICC:-mpicc}" -O2 "$here/images.c" -o images

# The first images make the store grow, so only the last third of a run counts.
for percent in 5 100; do
    "$ftrma" run -n 2 --interval 500ms --events events -- ./images "$mib" $percent "$steps" 2>messages >output ||
        fail "$(cat messages)"
    tail -n $((steps / 3)) output | cut -d ' ' -f 3 |
        jq -rs --arg percent $percent '"the longest stop, with \($percent)% changed: \(max) ms"'
done

saved=$(mktemp -d -p /dev/shm)
trap 'rm -rf "$work" "$saved"' EXIT

# stops FLAG...: runs the program until its time limit.
stops() {
    "$ftrma" run -n 2 --checkpoint-dir "$saved/run" --events events "$@" -- ./images "$mib" 5 100000 \
        2>messages >output || (($? == 75)) || fail "$(cat messages)"
}

# Each timed run follows an untimed one of its own kind.
for _ in untimed timed; do
    rm -rf "$saved/run" events
    stops --time-limit 2s
done
jq -rs 'map({(.level // .event): .time}) | add | (.disk - .stopping, .disk - .memory) * 1e3 | round' events |
    xargs printf 'from a stop until its first image is on tmpfs: %s ms, of which the write takes %s\n'
for _ in untimed timed; do
    start=$EPOCHREALTIME
    stops --resume --time-limit 1s
done
head -n 1 output | cut -d ' ' -f 2 | jq -r "\"from the command that resumes until it computes: \((. - $start) * 1e3 | round) ms\""
