#!/usr/bin/env bash
# Times an iteration of `ftrma pcg` and of PETSc's CG with Jacobi, in turn, one rank a core. The matrix is
# a tenth of that of `--poisson EDGE`, so that its entries need double precision.
#
#     bench-scripts/pcg-vs-petsc.sh [EDGE [RANKS [ROUNDS]]]
#
# Needs PETSc (Debian: libpetsc-real-dev). Prints each contender's time (see timing.sh), and
# how many times as fast it is as the fastest PETSc. LAYOUTS names PETSc's matrix types.
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

edge=${1:-110} ranks=${2:-2} RUNS=${3:-${RUNS:-3}}
read -ra layouts <<<"${LAYOUTS:-aij sell sbaij}"
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

read -ra petsc <<<"$(pkg-config --cflags --libs PETSc)"
mpicc -O2 "$here/peers/petsc.c" "${petsc[@]}" -o "$work/petsc"

# Runs a contender, and prints its time if it has solved the problem.
solve() {
    "$@" | jq -e '
        if .result.residual > 1e-8 then error("it did not converge") else . end
        | {iterations: .result.iterations, ms: (1000 * .seconds / .result.iterations)}'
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
for layout in "${layouts[@]}"; do
    enter "PETSc $layout" solve mpirun -n "$ranks" --bind-to core "$work/petsc" -edge "$edge" -mat_type "$layout"
done
enter "ftrma none" solve "${ours[@]}" --protocol none
enter "ftrma abft" solve "${ours[@]}" --protocol abft
enter "ftrma abft, interval 50" solve "${ours[@]}" --protocol abft --interval 50
take_turns 3

printf '%-24s %10s %14s %8s\n' contender iterations ms/iteration speed
summary '
    ([(names | select(startswith("PETSc"))) as $name | cost($name; .out.ms)] | min) as $peer
    | names as $name | cost($name; .out.ms) as $ms
    | [$name, median($name; .out.iterations), $ms, $peer / $ms] | @tsv' |
    awk -F '\t' '{ printf "%-24s %10d %14.2f %8.2f\n", $1, $2, $3, $4 }'
