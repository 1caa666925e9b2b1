#!/usr/bin/env bash
# Measures what protection costs, and what a local recovery saves, by the wall clock of whole commands.
#
#   bench-scripts/overhead.sh [default|protocols|recovery|waste]...
#
# RUNS is the number of rounds (5): see timing.sh. FFT is the problem of `protocols` (--class B), and SIZE the grid
# of `recovery` and `waste` (256x256x128).
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

default() {
    local job words
    for job in "fft3d --class A" "fft3d --class B" dht "dht --inserts 40000000"; do
        read -ra words <<<"$job"
        enter none "$ftrma" "${words[@]}" --json --protocol none
        enter default "$ftrma" "${words[@]}" --json
        take_turns 5
        summary --arg job "$job" '
            "\($job): none \(cost("none"; .wall) | rounded) s, default \(cost("default"; .wall) | rounded) s,"
            + " \(ratio("default"; "none"; .wall) | rounded) times;"
            + " logged until step \(median("default"; .out.logged_until_step))"'
    done
}

protocols() {
    local problem protocol words
    read -ra problem <<<"${FFT:---class B}"
    for protocol in none "log --log-budget 8G" log "checkpoint --interval 7"; do
        read -ra words <<<"$protocol"
        enter "$protocol" "$ftrma" fft3d "${problem[@]}" --json --protocol "${words[@]}"
    done
    take_turns 5
    echo "| fft3d ${problem[*]} --protocol | Seconds | Times none | Of the timed part | Cold seconds | Checkpoints |"
    echo "|---|---|---|---|---|---|"
    summary 'names as $name
        | "| \($name) | \(cost($name; .wall) | rounded) | \(ratio($name; "none"; .wall) | rounded)"
        + " | \(ratio($name; "none"; .out.seconds) | rounded) | \(median($name; .cold) | rounded)"
        + " | \(median($name; .out.checkpoints.coordinated)) |"'
}

# The kill comes 18 steps after a checkpoint.
fft=("$ftrma" fft3d --size "${SIZE:-256x256x128}" --iterations 39 --interval 20 --log-budget 8G --json)

recovery() {
    for protocol in log checkpoint; do
        enter $protocol "${fft[@]}" --protocol $protocol
        enter $protocol-killed "${fft[@]}" --protocol $protocol --kill 1@38
    done
    take_turns 5
    [[ $(summary 'all(.[].out.recoveries[]; .from_step == 20)') == true ]] || fail "a log has demanded a later checkpoint"
    summary '
        def added($way): cost($way + "-killed"; .wall) - cost($way; .wall);
        def lost($way): cost($way + "-killed"; .out.recoveries[0].lost_seconds) | rounded;
        "a kill adds \(added("log") | rounded) s under log and \(added("checkpoint") | rounded) s"
        + " under checkpoint: \(added("log") / added("checkpoint") | rounded) times",
        "by their reports the jobs lose \(lost("log")) s and \(lost("checkpoint")) s"'
}

waste() {
    for protocol in log checkpoint; do
        enter $protocol "${fft[@]}" -n 8 --protocol $protocol --kill 1@38
    done
    take_turns 5
    summary '
        def wasted: .out.recoveries[0].wasted_cpu_seconds;
        "on 8 ranks log wastes \(cost("log"; wasted) | rounded) processor seconds and checkpoint"
        + " \(cost("checkpoint"; wasted) | rounded): \(ratio("log"; "checkpoint"; wasted) | rounded) times"'
}

(($#)) || set -- default protocols recovery waste
for part; do
    case $part in
        default) default ;;
        protocols) protocols ;;
        recovery) recovery ;;
        waste) waste ;;
        *) fail "there is no part called $part" ;;
    esac
done
