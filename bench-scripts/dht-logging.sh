#!/usr/bin/env bash
# What logging costs the hashtable, and how it compares with the same table on native MPI windows.
#
#   bench-scripts/dht-logging.sh [batched|single|demand]...      (default: all three)
#
# RUNS is the number of rounds (5): see timing.sh. RANKS, INSERTS, BUDGET and TIGHT_BUDGET change the defaults below.
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

ranks=${RANKS:-2}
inserts=${INSERTS:-4000000}
budget=${BUDGET:-256MiB}
tight_budget=${TIGHT_BUDGET:-32MiB}

# protocols "NAMES" FLAGS...: enters the table without protection, and under each protocol named.
protocols() {
    local names=$1 protocol
    shift
    for protocol in none $names; do
        enter "$protocol" "$ftrma" dht --json -n "$ranks" --protocol "$protocol" "$@"
    done
}

batched() {
    protocols "log-puts log ml" --inserts "$inserts" --log-budget "$budget"
    for batch in 128 8192; do
        enter "C, batch $batch" mpirun -n "$ranks" --mca osc sm "$work/peer" "$inserts" "$batch"
    done
}

single() {
    protocols "log-puts log ml" --inserts $((inserts / 2)) --batch 1 --log-budget "$budget"
    enter "C, batch 1" mpirun -n "$ranks" --mca osc sm "$work/peer" $((inserts / 2)) 1
}

demand() {
    protocols "log-puts log" --inserts "$inserts" --log-budget "$tight_budget"
}

mpicc -O3 -march=native "$here/peers/dht.c" -o "$work/peer" -lm
[ $# -gt 0 ] || set -- batched single demand
for experiment; do
    case $experiment in
        batched) batched ;;
        single) single ;;
        demand) demand ;;
        *) fail "expected batched, single or demand, not $experiment" ;;
    esac
    take_turns 5
    printf '\n%s\n\n' "$experiment"
    echo "| Variant | Seconds | Against none | Times as fast as C | Wall seconds | Log peak, MB | Demand checkpoints |"
    echo "|---|---|---|---|---|---|---|"
    summary '
        ([(names | select(startswith("C,"))) as $name | cost($name; .out.seconds)] | min) as $c
        | names as $name | cost($name; .out.seconds) as $seconds
        | "| \($name) | \($seconds | rounded(10000)) | \(ratio($name; "none"; .out.seconds) | rounded(1000))"
        + " | \(if $c then $c / $seconds | rounded else "" end) | \(cost($name; .wall) | rounded)"
        + " | \(median($name; .out.log_peak_bytes | values / 1e6) | rounded(10))"
        + " | \(median($name; .out.checkpoints.demand) | rounded(1)) |"'
done
