#!/usr/bin/env bash
# Times an iteration of `ftrma pcg` and of PETSc's CG with Jacobi, in turn, one rank a core. The matrix is
# a tenth of that of `--poisson EDGE`, so that its entries need double precision.
#
#     bench-scripts/pcg-vs-petsc.sh [EDGE [RANKS [ROUNDS]]]
#
# Needs PETSc (Debian: libpetsc-real-dev). Prints each contender's median over the rounds, and
# how many times as fast it is as the fastest PETSc. LAYOUTS names PETSc's matrix types.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

edge=${1:-110} ranks=${2:-2} rounds=${3:-3}
read -ra layouts <<<"${LAYOUTS:-aij sell sbaij}"
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

read -ra petsc <<<"$(pkg-config --cflags --libs PETSc)"
mpicc -O2 "$here/peers/petsc.c" "${petsc[@]}" -o "$work/petsc"

# Runs a contender, and records its time under a name if it solved the problem.
measure() {
    local name=$1
    shift
    "$@" | jq -ce --arg name "$name" '
        if .result.residual > 1e-8 then error("\($name) did not converge") else . end
        | {name: $name, iterations: .result.iterations, ms: (1000 * .seconds / .result.iterations)}' >>"$work/times"
}

awk -v n="$edge" 'BEGIN {
    print "%%MatrixMarket matrix coordinate real symmetric"
    print n ^ 3, n ^ 3, n ^ 3 + 3 * n * n * (n - 1)
    for (row = 0; row < n ^ 3; row++) {
        print row + 1, row + 1, 0.6
        for (stride = 1; stride < n ^ 3; stride *= n)
            if (int(row / stride) % n > 0) print row + 1, row + 1 - stride, -0.1
    }
}' >"$work/a.mtx"

ours=("$ftrma" pcg --matrix "$work/a.mtx" -n "$ranks" --threads 1 --json)
for _ in $(seq "$rounds"); do
    for layout in "${layouts[@]}"; do
        measure "PETSc $layout" mpirun -n "$ranks" --bind-to core "$work/petsc" -edge "$edge" -mat_type "$layout"
    done
    measure "ftrma none" "${ours[@]}" --protocol none
    measure "ftrma abft" "${ours[@]}" --protocol abft
    measure "ftrma abft, interval 50" "${ours[@]}" --protocol abft --interval 50
done

printf '%-24s %10s %14s %8s\n' contender iterations ms/iteration speed
jq -rs '
    group_by(.name) | map(sort_by(.ms) | .[length / 2 | floor])
    | (map(select(.name | startswith("PETSc")).ms) | min) as $peer
    | .[] | [.name, .iterations, .ms, $peer / .ms] | @tsv' "$work/times" |
    awk -F '\t' '{ printf "%-24s %10d %14.2f %8.2f\n", $1, $2, $3, $4 }'
