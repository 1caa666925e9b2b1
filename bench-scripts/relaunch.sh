#!/usr/bin/env bash
# Times a program with its own MPI calls from a kill until it computes again, on 2 ranks, and then
# a job that does nothing, beside the same under a bare mpirun.
#
#   bench-scripts/relaunch.sh
#
# MIB is each rank's state (128), and RUNS the number of rounds (5): see timing.sh.
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

mib=${MIB:-128}
ln -s "$build/libftcore_c.so" "$work/libftcore.so.0"
"${MPICC:-mpicc}" -O2 -I "$here/../bindings/c/include" "$here/relaunch.c" "$work/libftcore.so.0" \
    -Wl,-rpath,"$work" -o "$work/relaunch"
echo '#include <mpi.h>
int main(void) { return MPI_Init(0, 0) || MPI_Finalize(); }' | "${MPICC:-mpicc}" -x c - -o "$work/bare"

before_each_run() { rm -f "$work/stamp"; }

# after_kill [FLAG]... -- PROGRAM...: the stamp has the time of the kill, so a recovery must not put that file back.
after_kill() {
    "$ftrma" run -n 2 --own-mpi --files leave --interval 4 "$@" | sed -n 's/^computing after \(.*\) ms/\1/p' | grep .
}

program=("$work/relaunch" "$mib" "$work/stamp")
enter "the process killed" after_kill -- "${program[@]}" 11
enter "its store lost too" after_kill --kill 1@11 -- "${program[@]}"
take_turns 5
summary 'names as $name | "\($name): computing after \(cost($name; .out)) ms"'

enter "an empty job" "$ftrma" run -n 2 --own-mpi -- "$work/relaunch" 0 "$work/stamp"
enter "an empty job under mpirun" "${MPIRUN:-mpirun}" -n 2 "$work/bare"
take_turns 5
summary 'names as $name | "\($name): \(cost($name; .wall) * 1e3 | round) ms"'
