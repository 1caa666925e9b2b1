#!/usr/bin/env bash
# Times accesses on the windows engine and the same MPI calls from C, on two ranks of Open MPI.
# Needs `make build` and `cargo build --release --example access_cost`. BUILD names another
# directory than target/release.
set -euo pipefail
export LC_ALL=C OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

here=$(cd "$(dirname "$0")" && pwd)
build=${BUILD:-$here/../target/release}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mpicc -O2 "$here/peers/windows.c" -o "$work/peer"
for _ in 1 2 3; do
    mpirun -n 2 --bind-to core --mca osc sm "$work/peer" | sed 's/^/c /'
    "$build/ftrma" run -n 2 --engine windows --protocol none -- "$build/examples/access_cost" |
        sed 's/^/ours /'
done | awk '
    NF != 3 || $3 !~ /^[0-9]+$/ { next }
    $1 == "c" && !(("c", $2) in best) { names[++count] = $2 }
    !(($1, $2) in best) || $3 < best[$1, $2] { best[$1, $2] = $3 }
    END {
        printf "%-18s %10s %10s %6s\n", "best ns", "C", "ftcore", "ratio"
        for (i = 1; i <= count; i++) {
            c = best["c", names[i]]; ours = best["ours", names[i]]
            printf "%-18s %10d %10d %6.2f\n", names[i], c, ours, ours / c
        }
    }'
