#!/usr/bin/env bash
# What a job costs as its ranks grow in number.
#
#   bench-scripts/scale.sh [real] [supervisor] [simulator]     default: all three
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

# Real jobs on this host, each rank with the same work. Steps are timed before the first checkpoint.
real() {
    echo "| Ranks | Start-up | A step | A checkpoint | A local recovery | MiB a rank |"
    echo "|---|---|---|---|---|---|"
    for ranks in ${RANKS:-2 8 32 128}; do
        "$ftrma" run -n "$ranks" --protocol log --interval 100 --kill 1@110 --patience 60s --json \
            --events "$work/events" -- "$build/ring" 2>/dev/null >"$work/report"
        jq -ers 'def ms: . * 1e4 | round / 10 | "\(.) ms";
            .[0] as $report | .[1:] | (map(select(.event == "launched"))[0].time) as $launched
            | (map(select(.event == "running"))[0].time - $launched) as $start | $report
            | select(.verified and .recoveries[0].kind == "local")
            | "| \(.ranks) | \($start | ms) | \(.result.step * 1e6 | round) µs"
            + " | \(.checkpoint_cost.complete_seconds | ms) | \(.recoveries[0].seconds | ms)"
            + " | \(.peak_memory_bytes / .ranks / 1048576 | round) |"' "$work/report" "$work/events"
        rm "$work/events"
    done
}

# The real supervisor, and stand-ins for ranks on hosts of 64, in a network that has only loopback.
supervisor() {
    echo "| Ranks | Start-up, ms | A second of heartbeats | A checkpoint | A recovery | Threads | MiB |"
    echo "|---|---|---|---|---|---|---|"
    for ranks in 1024 4096 16384; do
        PATH=$PATH:/usr/sbin unshare --user --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh \
            "$ftrma" run -n "$ranks" --hosts "n[1-$((ranks / 64))]" --launcher "$build/stand_ins" \
            --network tcp --protocol checkpoint --interval 1h --patience 10m -- true \
            >"$work/out" 2>&1 </dev/null || fail "$(tail "$work/out")"
        grep '^|' "$work/out"
    done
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
