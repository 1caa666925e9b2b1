#!/usr/bin/env bash
# What checksums cost pdgemm: processor seconds summed over all ranks, with and without them.
#
#     bench-scripts/pdgemm-abft.sh [N [ROUNDS]]
#
# The checksum ranks alone make the ratio that of all ranks to the compute ranks. Runs on each of
# GRIDS, with M = PARITY and --checksums CHECKSUMS.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

size=${1:-4096}
rounds=${2:-3}
parity=${PARITY:-1}
read -ra grids <<<"${GRIDS:-2x2 4x4}"
# OpenBLAS chooses its best kernels itself.
unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE

for grid in "${grids[@]}"; do
    p=${grid%x*} q=${grid#*x}
    job=("$ftrma" pdgemm --size "$size" --grid "$grid" -n $((p * q)) --threads 1 --json)
    for ((round = 0; round < rounds; round++)); do
        "${job[@]}" --protocol none
        "${job[@]}" --protocol abft --parity "$parity" --checksums "${CHECKSUMS:-both}"
    done | jq -rs --arg grid "$grid" '
        def rounded: . * 1000 | round / 1000;
        def median($protocol; part):
            map(select(.protocol == $protocol).result.processor_seconds | part)
            | sort | .[length / 2 | floor];
        (median("abft"; .multiply) / median("none"; .multiply)) as $ratio
        | (.[1].processes / .[0].ranks) as $ideal
        | (("none", "abft") as $protocol
           | "\($grid) \($protocol): multiply \(median($protocol; .multiply) | rounded) s,"
             + " encode \(median($protocol; .encode) | rounded) s,"
             + " verify \(median($protocol; .verify) | rounded) s"),
          "\($grid) abft / none: \($ratio | rounded) = \($ratio / $ideal | rounded) x \($ideal)"
    '
done
