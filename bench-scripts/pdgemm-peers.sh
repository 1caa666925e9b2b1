#!/usr/bin/env bash
# pdgemm, unprotected and logged, against ScaLAPACK and against local dgemm, on 2 ranks and in turn.
#
#     bench-scripts/pdgemm-peers.sh [N [ROUNDS]]
#
# ScaLAPACK runs on each of GRIDS with each of BLOCKS, and the fastest of those counts. See timing.sh.
# Needs libscalapack-openmpi-dev.
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

size=${1:-4096}
RUNS=${2:-${RUNS:-3}}
read -ra grids <<<"${GRIDS:-1x2 2x1}"
read -ra blocks <<<"${BLOCKS:-32 64 128 256 512}"

mpicc -O2 -o "$work/scalapack" "$here/peers/scalapack.c" -lscalapack-openmpi -lopenblas -lm
export OPENBLAS_NUM_THREADS=1
# OpenBLAS chooses its best kernels itself.
unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE

# Each prints its GFLOP/s.
peer() { mpirun -n 2 --bind-to core "$work/scalapack" "$size" "${1%x*}" "${1#*x}" "$2"; }
ours() { "$ftrma" pdgemm --size "$size" -n 2 --threads 1 --protocol "$1" --json | jq .rate.value; }

enter dgemm peer 1x2 0
enter ftrma ours none
enter "ftrma, log" ours log
for grid in "${grids[@]}"; do
    for block in "${blocks[@]}"; do
        enter "ScaLAPACK $grid, block $block" peer "$grid" "$block"
    done
done
take_turns 3

summary '
    ([(names | select(startswith("ScaLAPACK"))) as $name | rate($name; .out)] | max) as $best
    | (names as $name | "\($name): \(rate($name; .out) | rounded) GFLOP/s"),
      "ftrma / best ScaLAPACK: \(rate("ftrma"; .out) / $best | rounded)",
      (("ftrma", "ftrma, log") as $name | "\($name) / dgemm: \(rate($name; .out) / rate("dgemm"; .out) | rounded)")'
