#!/usr/bin/env bash
# Times the images of an unchanged program on 2 ranks: its stop, a write to tmpfs, and a resume from there.
#
#   bench-scripts/images.sh
#
# MIB is each rank's memory (1024), and STEPS the half seconds of a run (48). RUNS is the number of rounds (1):
# see timing.sh.
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

mib=${MIB:-1024} steps=${STEPS:-48}
cd "$work"
"${MPICC:-mpicc}" -O2 "$here/images.c" -o images

# The first images make the store grow, so only the last third of a run counts.
longest_stop() {
    "$ftrma" run -n 2 --interval 500ms -- ./images "$mib" "$1" "$steps" |
        tail -n $((steps / 3)) | cut -d ' ' -f 3 | jq -s max
}
for percent in 5 100; do enter $percent longest_stop $percent; done
take_turns 1
summary 'names as $percent | "the longest stop, with \($percent)% changed: \(cost($percent; .out)) ms"'

saved=$(mktemp -d -p /dev/shm)
trap 'rm -rf "$work" "$saved"' EXIT

# stops FLAG...: runs the program until its time limit.
stops() {
    "$ftrma" run -n 2 --checkpoint-dir "$saved/run" --events events "$@" -- ./images "$mib" 5 100000 \
        >output || (($? == 75))
}

writes() {
    rm -rf "$saved/run" events
    stops --time-limit 2s && jq -s 'map({(.level // .event): .time}) | add' events
}
enter write writes
take_turns 1
summary 'def ms(f): cost("write"; .out | f * 1e3) | round;
    "from a stop until its first image is on tmpfs: \(ms(.disk - .stopping)) ms,"
    + " of which the write takes \(ms(.disk - .memory))"'

# The program prints the time of day at which it first computes.
resumes() {
    local start=$EPOCHREALTIME
    stops --resume --time-limit 3s && head -n 1 output | cut -d ' ' -f 2 | jq ". - $start"
}
enter resume resumes
take_turns 1
summary '"from the command that resumes until it computes: \(cost("resume"; .out) * 1e3 | round) ms"'
