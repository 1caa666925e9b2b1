#!/usr/bin/env bash
# Times unchanged MPI programs under `ftrma run` and under a bare mpirun, in turn, on 2 ranks.
#
#   bench-scripts/programs.sh [lammps|petsc|netpipe]...
#
# Needs lammps, lammps-examples, libpetsc-real-dev and netpipe-openmpi. RUNS is the number of rounds (7):
# see timing.sh.
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
cd "$work"

# row NAME FIGURE MEASURE COMMAND...: MEASURE runs a command, and FIGURE is the jq for the figure of `$way`.
row() {
    enter theirs "$3" mpirun -n 2 "${@:4}"
    enter ours "$3" "$ftrma" run -n 2 -- "${@:4}"
    take_turns 7
    summary --arg name "$1" "def figure(\$way): $2;"'[figure("theirs", "ours")] as [$theirs, $ours]
        | "| \($name) | \($theirs | rounded) | \($ours | rounded) | \($ours / $theirs | rounded) |"'
}

seconds() { row "$1" 'cost($way; .wall)' command "${@:2}"; }

# NetPIPE's file has the bytes, a rate and the seconds of one message.
netpipe() { "$@" >&2 && jq -s . np.out; }
latency() { row "$1" 'cost($way; .out[2] * 1e6)' netpipe "${@:2}"; }
bandwidth() { row "$1" 'rate($way; .out[0] / .out[2] / 1e9)' netpipe "${@:2}"; }

(($#)) || set -- lammps petsc netpipe
echo "| | mpirun | ftrma run | Ratio |"
echo "|---|---|---|---|"
for part; do
    case $part in
        lammps)
            sed 's/block 0 10 0 10 0 10/block 0 20 0 20 0 20/' /usr/share/lammps/examples/melt/in.melt >melt
            seconds "LAMMPS, 32,000 atoms, seconds" lmp -in melt -log none
            ;;
        petsc)
            read -ra petsc <<<"$(pkg-config --cflags --libs PETSc)"
            mpicc -O2 "$here/peers/petsc.c" "${petsc[@]}" -o petsc
            seconds "PETSc's CG, 110³ rows, seconds" ./petsc -edge 110
            ;;
        netpipe)
            latency "NetPIPE, 8 B, µs" NPopenmpi -p 0 -l 8 -u 8
            bandwidth "NetPIPE, 4 MiB, GB/s" NPopenmpi -p 0 -l 4194304 -u 4194304
            ;;
        *) fail "there is no part called $part" ;;
    esac
done
