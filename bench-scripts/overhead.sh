#!/usr/bin/env bash
# Measures what the default protection costs, and what a local recovery saves, by the wall clock of
# whole commands.
#
#   bench-scripts/overhead.sh [default|recovery|waste]...
#
# RUNS is the number of runs, made in turn, of which the median counts (5).
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

runs=${RUNS:-5}
# shellcheck disable=SC2016 # The variables are jq's.
functions='
    def median(f): map(f) | sort | .[length / 2 | floor];
    def of($way; f): map(select(.way == $way)) | median(f);
    def rounded: . * 100 | round / 100;'

# timed WAY ARGUMENT...: the report, with the seconds that the command took.
timed() {
    local start=$EPOCHREALTIME report
    report=$("$ftrma" "${@:2}" --json 2>/dev/null)
    jq --arg way "$1" ".way = \$way | .wall = $EPOCHREALTIME - $start" <<<"$report"
}

default() {
    local job words
    for job in "fft3d --class A" "fft3d --class B" dht "dht --inserts 40000000"; do
        read -ra words <<<"$job"
        for _ in $(seq "$runs"); do
            timed none "${words[@]}" --protocol none
            timed default "${words[@]}"
        done | jq -rs --arg job "$job" "$functions"'
            "\($job): none \(of("none"; .wall) | rounded) s, default \(of("default"; .wall) | rounded) s,"
            + " \(of("default"; .wall) / of("none"; .wall) | rounded) times;"
            + " logged until step \(of("default"; .logged_until_step))"'
    done
}

# The kill comes 18 steps after a checkpoint.
fft=(fft3d --size 256x256x128 --iterations 39 --interval 20)

recovery() {
    for _ in $(seq "$runs"); do
        for protocol in log checkpoint; do
            timed $protocol "${fft[@]}" --protocol $protocol
            timed $protocol-killed "${fft[@]}" --protocol $protocol --kill 1@38
        done
    done | jq -rs "$functions"'
        def added($way): of($way + "-killed"; .wall) - of($way; .wall);
        "a kill adds \(added("log") | rounded) s under log and \(added("checkpoint") | rounded) s"
        + " under checkpoint: \(added("log") / added("checkpoint") | rounded) times"'
}

waste() {
    for _ in $(seq "$runs"); do
        for protocol in log checkpoint; do
            timed $protocol "${fft[@]}" -n 8 --protocol $protocol --kill 1@38
        done
    done | jq -rs "$functions"'
        def wasted($way): of($way; .recoveries[0].wasted_cpu_seconds);
        "on 8 ranks log wastes \(wasted("log") | rounded) processor seconds and checkpoint"
        + " \(wasted("checkpoint") | rounded): \(wasted("log") / wasted("checkpoint") | rounded) times"'
}

(($#)) || set -- default recovery waste
for part; do
    case $part in
        default) default ;;
        recovery) recovery ;;
        waste) waste ;;
        *) fail "there is no part called $part" ;;
    esac
done
