#!/usr/bin/env bash
# Times unchanged MPI programs under `ftrma run` and under a bare mpirun, in turn, on 2 ranks.
#
#   bench-scripts/programs.sh [lammps|petsc|netpipe]...
#
# Needs lammps, lammps-examples, libpetsc-real-dev and netpipe-openmpi. RUNS is the number of runs of
# which the median counts (7).
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
cd "$work"

# turns NAME MEASURE COMMAND...: MEASURE runs a command, and prints its figure.
turns() {
    for _ in $(seq "${RUNS:-7}"); do
        echo "[$(second "$2" mpirun -n 2 "${@:3}"), $(second "$2" "$ftrma" run -n 2 -- "${@:3}")]"
    done | jq -rs --arg name "$1" '
        def median(f): map(f) | sort | .[length / 2 | floor];
        def rounded: . * 100 | round / 100;
        "| \($name) | \(median(.[0]) | rounded) | \(median(.[1]) | rounded)"
        + " | \(median(.[1]) / median(.[0]) | rounded) |"'
}

seconds() {
    local start=$EPOCHREALTIME
    "$@" >output 2>&1 </dev/null || fail "$(tail output)"
    jq -n "$EPOCHREALTIME - $start"
}

# netpipe EXPRESSION COMMAND...: NetPIPE's file has the bytes, a rate and the seconds of one message.
netpipe() { seconds "${@:2}" >/dev/null && awk "{ print $1 }" np.out; }
# shellcheck disable=SC2016 # The variables are awk's.
latency() { netpipe '$3 * 1e6' "$@"; }
# shellcheck disable=SC2016
bandwidth() { netpipe '$1 / $3 / 1e9' "$@"; }

(($#)) || set -- lammps petsc netpipe
echo "| | mpirun | ftrma run | Ratio |"
echo "|---|---|---|---|"
for part; do
    case $part in
        lammps)
            sed 's/block 0 10 0 10 0 10/block 0 20 0 20 0 20/' /usr/share/lammps/examples/melt/in.melt >melt
            turns "LAMMPS, 32,000 atoms, seconds" seconds lmp -in melt -log none
            ;;
        petsc)
            read -ra petsc <<<"$(pkg-config --cflags --libs PETSc)"
            mpicc -O2 "$here/peers/petsc.c" "${petsc[@]}" -o petsc
            turns "PETSc's CG, 110³ rows, seconds" seconds ./petsc -edge 110
            ;;
        netpipe)
            turns "NetPIPE, 8 B, µs" latency NPopenmpi -p 0 -l 8 -u 8
            turns "NetPIPE, 4 MiB, GB/s" bandwidth NPopenmpi -p 0 -l 4194304 -u 4194304
            ;;
        *) fail "there is no part called $part" ;;
    esac
done
