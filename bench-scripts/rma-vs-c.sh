#!/usr/bin/env bash
# Times accesses and synchronisation on each path, and the same MPI calls from C, in turn, on two
# ranks of Open MPI. Prints the nanoseconds of each call: see timing.sh.
#
#   bench-scripts/rma-vs-c.sh [ROUNDS]
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

mpicc -O2 "$here/peers/windows.c" -o "$work/peer"
ours() { "$ftrma" run -n 2 "$@" -- "$build/access_cost"; }

enter C mpirun -n 2 --bind-to core --mca osc sm "$work/peer"
enter windows ours --engine windows --protocol none
enter direct ours --protocol none
enter logged ours --protocol log
enter messages ours --protocol none --no-direct
RUNS=${1:-${RUNS:-}} take_turns 3

summary '
    def calls: .out | split("\n")[] | capture("^(?<call>\\S+) +(?<ns>[0-9.]+)$");
    [names][1:] as $ways
    | ["\($statistic) ns", "C", ($ways[] | ., "ratio")],
      ((first | calls | .call) as $call | def ns: calls | select(.call == $call).ns | tonumber;
       [$call, cost("C"; ns), ($ways[] as $way | cost($way; ns), (ratio($way; "C"; ns) | rounded))])
    | @tsv' |
    awk -F '\t' '{ printf "%-20s %11s", $1, $2; for (i = 3; i < NF; i += 2) printf " %11s %6s", $i, $(i + 1); print "" }'
