#!/usr/bin/env bash
# Times accesses and synchronisation on each path, and the same MPI calls from C, in turn, on two
# ranks of Open MPI. Prints the best nanoseconds of each call.
#
#   bench-scripts/rma-vs-c.sh [ROUNDS]
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

mpicc -O2 "$here/peers/windows.c" -o "$work/peer"
ours() { "$ftrma" run -n 2 "$@" -- "$build/access_cost" 2>/dev/null; }

for _ in $(seq "${1:-3}"); do
    mpirun -n 2 --bind-to core --mca osc sm "$work/peer" | sed 's/^/c /'
    ours --engine windows --protocol none | sed 's/^/windows /'
    ours --protocol none | sed 's/^/direct /'
    ours --protocol log | sed 's/^/logged /'
    ours --protocol none --no-direct | sed 's/^/messages /'
done | awk '
    NF != 3 || $3 !~ /^[0-9.]+$/ { next }
    $1 == "c" && !(("c", $2) in best) { names[++count] = $2 }
    !(($1, $2) in best) || $3 < best[$1, $2] { best[$1, $2] = $3 }
    END {
        ways = split("windows direct logged messages", way)
        printf "%-20s %11s", "best ns", "C"
        for (w = 1; w <= ways; w++) printf " %11s %6s", way[w], "ratio"
        for (i = 1; i <= count; i++) {
            c = best["c", names[i]]
            printf "\n%-20s %11.1f", names[i], c
            for (w = 1; w <= ways; w++) printf " %11.1f %6.2f", best[way[w], names[i]], best[way[w], names[i]] / c
        }
        print ""
    }'
