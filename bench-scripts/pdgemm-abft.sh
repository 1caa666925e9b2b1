#!/usr/bin/env bash
# What checksums cost pdgemm: processor seconds summed over all ranks, with and without them.
#
#     bench-scripts/pdgemm-abft.sh [N [ROUNDS]]
#
# The checksum ranks alone make the ratio that of all ranks to the compute ranks. Runs on each of
# GRIDS, with M = PARITY and --checksums CHECKSUMS.
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

size=${1:-4096}
RUNS=${2:-${RUNS:-3}}
parity=${PARITY:-1}
read -ra grids <<<"${GRIDS:-2x2 4x4}"
# OpenBLAS chooses its best kernels itself.
unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE

for grid in "${grids[@]}"; do
    p=${grid%x*} q=${grid#*x}
    job=("$ftrma" pdgemm --size "$size" --grid "$grid" -n $((p * q)) --threads 1 --json)
    enter none "${job[@]}" --protocol none
    enter abft "${job[@]}" --protocol abft --parity "$parity" --checksums "${CHECKSUMS:-both}"
    take_turns 3
    summary --arg grid "$grid" '
        def seconds($protocol; part): cost($protocol; .out.result.processor_seconds | part) | rounded(1000);
        ratio("abft"; "none"; .out.result.processor_seconds.multiply) as $ratio
        | median("abft"; .out | .processes / .ranks) as $ideal
        | (names as $protocol
           | "\($grid) \($protocol): multiply \(seconds($protocol; .multiply)) s,"
             + " encode \(seconds($protocol; .encode)) s, verify \(seconds($protocol; .verify)) s"),
          "\($grid) abft / none: \($ratio | rounded(1000)) = \($ratio / $ideal | rounded(1000)) x \($ideal)"'
done
