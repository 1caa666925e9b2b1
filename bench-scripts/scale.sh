#!/usr/bin/env bash
# What a job costs as its ranks grow in number.
#
#   bench-scripts/scale.sh [real] [supervisor] [simulator]     default: all three
#
# RUNS is the number of rounds (1): see timing.sh.
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

# ring RANKS: the job's report, with the seconds of its start-up.
ring() {
    rm -f "$work/events"
    "$ftrma" run -n "$1" --protocol log --interval 100 --kill 1@110 --patience 60s --json \
        --events "$work/events" -- "$build/ring" >"$work/report" &&
        jq -e --slurpfile events "$work/events" '
            def at($name): first($events[] | select(.event == $name)).time;
            select(.verified and .recoveries[0].kind == "local") | .start = at("running") - at("launched")' "$work/report"
}

# Real jobs on this host, each rank with the same work. Steps are timed before the first checkpoint.
real() {
    echo "| Ranks | Start-up | A step | A checkpoint | A local recovery | MiB a rank |"
    echo "|---|---|---|---|---|---|"
    for ranks in ${RANKS:-2 8 32 128}; do enter "$ranks" ring "$ranks"; done
    take_turns 1
    summary 'names as $ranks | def ms(f): "\(cost($ranks; .out | f * 1e3) | rounded(10)) ms";
        "| \($ranks) | \(ms(.start)) | \(cost($ranks; .out.result.step * 1e6) | round) µs"
        + " | \(ms(.checkpoint_cost.complete_seconds)) | \(ms(.recoveries[0].seconds))"
        + " | \(median($ranks; .out | .peak_memory_bytes / .ranks / 1048576) | round) |"'
}

# stand_ins RANKS: the cells of the row that the stand-ins print, as a list.
stand_ins() {
    PATH=$PATH:/usr/sbin unshare --user --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh \
        "$ftrma" run -n "$1" --hosts "n[1-$(($1 / 64))]" --launcher "$build/stand_ins" \
        --network tcp --protocol checkpoint --interval 1h --patience 10m -- true >"$work/out" 2>&1 ||
        { cat "$work/out" >&2 && return 1; }
    grep '^|' "$work/out" | jq -R '[scan("[0-9.]+") | tonumber]'
}

# The real supervisor, and stand-ins for ranks on hosts of 64, in a network that has only loopback.
supervisor() {
    echo "| Ranks | Start-up, ms | A second of heartbeats | A checkpoint | A recovery | Threads | MiB |"
    echo "|---|---|---|---|---|---|---|"
    for ranks in 1024 4096 16384; do enter $ranks stand_ins $ranks; done
    take_turns 1
    summary 'names as $ranks | [range(first.out | length) as $cell | cost($ranks; .out[$cell]) | tostring]
        | "| \(join(" | ")) |"'
}

simulator() {
    cargo test --quiet --release --locked --manifest-path "$here/../Cargo.toml" -p ftcore --lib \
        -- --ignored --nocapture costs_up_to | grep '^|'
}

(($# > 0)) || set -- real supervisor simulator
for part; do
    case $part in
        real) real ;;
        supervisor) supervisor ;;
        simulator) simulator ;;
        *) fail "expected real, supervisor or simulator, not $part" ;;
    esac
done
