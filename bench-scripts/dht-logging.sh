#!/usr/bin/env bash
# What logging costs the hashtable, and how it compares with the same table on native MPI windows.
#
#   bench-scripts/dht-logging.sh [batched|single|demand]...      (default: all three)
#
# Variants take turns, so that drift hits all alike, and each figure is a median.
# RANKS, INSERTS, RUNS, BUDGET and TIGHT_BUDGET change the defaults below.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

ranks=${RANKS:-2}
inserts=${INSERTS:-4000000}
runs=${RUNS:-9}
budget=${BUDGET:-256MiB}
tight_budget=${TIGHT_BUDGET:-32MiB}

# record NAME COMMAND...: keeps the command's report under that name.
record() {
    local name=$1
    shift
    if ! "$@" >"$work/report" 2>"$work/errors"; then
        cat "$work/errors" >&2
        echo "failed: $*" >&2
        exit 1
    fi
    jq -c --arg name "$name" '. + {$name}' "$work/report" >>"$work/reports"
}

# protocols "NAMES" FLAGS...: one run without protection, and one under each protocol named.
protocols() {
    local names=$1 protocol
    shift
    for protocol in none $names; do
        record "$protocol" "$ftrma" dht --json -n "$ranks" --protocol "$protocol" "$@"
    done
}

batched() {
    protocols "log-puts log ml" --inserts "$inserts" --log-budget "$budget"
    for batch in 128 8192; do
        record "C, batch $batch" mpirun -n "$ranks" --mca osc sm "$work/peer" "$inserts" "$batch"
    done
}

single() {
    protocols "log-puts log ml" --inserts $((inserts / 2)) --batch 1 --log-budget "$budget"
    record "C, batch 1" mpirun -n "$ranks" --mca osc sm "$work/peer" $((inserts / 2)) 1
}

demand() {
    protocols "log-puts log" --inserts "$inserts" --log-budget "$tight_budget"
}

summarise() {
    jq -rs '
        def median(f): map(f) | sort | .[length / 2 | floor];
        def rounded(scale): if . == null then "" else . * scale | round / scale end;
        (map(select(.name == "none")) | median(.seconds)) as $none
        | "| Variant | Seconds | Against none | Wall seconds | Log peak, MB | Demand checkpoints |",
          "|---|---|---|---|---|---|",
          (to_entries | group_by(.value.name) | sort_by(.[0].key) | .[] | map(.value)
            | [.[0].name,
               (median(.seconds) | rounded(10000)),
               (median(.seconds) / $none | rounded(1000)),
               (median(.wall_seconds) | rounded(100)),
               (median(.log_peak_bytes) | if . then . / 1e6 else . end | rounded(10)),
               (median(.checkpoints.demand) | rounded(1))]
            | "| " + (map(tostring) | join(" | ")) + " |")' "$work/reports"
}

mpicc -O3 -march=native "$here/peers/dht.c" -o "$work/peer" -lm
[ $# -gt 0 ] || set -- batched single demand
for experiment; do
    : >"$work/reports"
    for _ in $(seq "$runs"); do
        case $experiment in
        batched) batched ;;
        single) single ;;
        demand) demand ;;
        *)
            echo "unknown experiment '$experiment': use batched, single or demand" >&2
            exit 2
            ;;
        esac
    done
    printf '\n%s\n\n' "$experiment"
    summarise
done
