#!/usr/bin/env bash
# Times accesses and synchronisation on both engines, and the same MPI calls from C, in turn, on two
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
    ours --engine messages --protocol none | sed 's/^/messages /'
done | awk '
    NF != 3 || $3 !~ /^[0-9.]+$/ { next }
    $1 == "c" && !(("c", $2) in best) { names[++count] = $2 }
    !(($1, $2) in best) || $3 < best[$1, $2] { best[$1, $2] = $3 }
    END {
        printf "%-18s %11s %11s %6s %11s %6s\n", "best ns", "C", "windows", "ratio", "messages", "ratio"
        for (i = 1; i <= count; i++) {
            c = best["c", names[i]]; w = best["windows", names[i]]; m = best["messages", names[i]]
            printf "%-18s %11.1f %11.1f %6.2f %11.1f %6.2f\n", names[i], c, w, w / c, m, m / c
        }
    }'
