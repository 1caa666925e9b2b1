#!/usr/bin/env bash
# pdgemm, unprotected and logged, against ScaLAPACK and against local dgemm, on 2 ranks and in turn.
#
#     bench-scripts/pdgemm-peers.sh [N [ROUNDS]]
#
# ScaLAPACK runs on each of GRIDS with each of BLOCKS, and its best median counts.
# Needs libscalapack-openmpi-dev.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

size=${1:-4096}
rounds=${2:-3}
read -ra grids <<<"${GRIDS:-1x2 2x1}"
read -ra blocks <<<"${BLOCKS:-32 64 128 256 512}"

mpicc -O2 -o "$work/scalapack" "$here/peers/scalapack.c" -lscalapack-openmpi -lopenblas -lm
export OPENBLAS_NUM_THREADS=1
# OpenBLAS chooses its best kernels itself.
unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE

peer() {
    mpirun -n 2 --bind-to core "$work/scalapack" "$size" "${2%x*}" "${2#*x}" "$3" |
        jq --arg name "$1" '{name: $name, rate: .}'
}

ours() {
    "$ftrma" pdgemm --size "$size" -n 2 --threads 1 --protocol "$2" --json |
        jq --arg name "$1" '{name: $name, rate: .rate.value}'
}

for ((round = 0; round < rounds; round++)); do
    peer dgemm 1x2 0
    ours ftrma none
    ours "ftrma, log" log
    for grid in "${grids[@]}"; do
        for block in "${blocks[@]}"; do
            peer "ScaLAPACK $grid, block $block" "$grid" "$block"
        done
    done
done >"$work/runs"

jq -rs '
    def rounded: . * 100 | round / 100;
    group_by(.name) | map({key: .[0].name, value: (map(.rate) | sort | .[length / 2 | floor])})
    | (map(select(.key | startswith("ScaLAPACK")).value) | max) as $best
    | (.[] | "\(.key): \(.value | rounded) GFLOP/s"),
      (from_entries
       | "ftrma / best ScaLAPACK: \(.ftrma / $best | rounded)",
         "ftrma / dgemm: \(.ftrma / .dgemm | rounded)")
' "$work/runs"
