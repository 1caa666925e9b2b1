#!/usr/bin/env bash
# Times a program with its own MPI calls from a kill until it computes again, on 2 ranks, and then
# a job that does nothing, beside the same under a bare mpirun.
#
#   bench-scripts/relaunch.sh
#
# MIB is each rank's state (128), and RUNS the runs of which the median counts (5).
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

mib=${MIB:-128} runs=${RUNS:-5}
ln -s "$build/libftcore_c.so" "$work/libftcore.so.0"
"${MPICC:-mpicc}" -O2 -I "$here/../bindings/c/include" "$here/relaunch.c" "$work/libftcore.so.0" \
    -Wl,-rpath,"$work" -o "$work/relaunch"
echo '#include <mpi.h>
int main(void) { return MPI_Init(0, 0) || MPI_Finalize(); }' | "${MPICC:-mpicc}" -x c - -o "$work/bare"

median() {
    for _ in $(seq "$runs"); do "$@"; done | jq -s 'sort | .[length / 2 | floor]'
}

# after_kill [FLAG]... -- PROGRAM...
after_kill() {
    rm -f "$work/stamp"
    "$ftrma" run -n 2 --own-mpi --interval 4 "$@" 2>/dev/null | sed -n 's/^computing after \(.*\) ms/\1/p'
}

whole() {
    local start=$EPOCHREALTIME
    rm -f "$work/stamp"
    "$@" &>/dev/null
    jq -n "($EPOCHREALTIME - $start) * 1e3 | round"
}

program=("$work/relaunch" "$mib" "$work/stamp")
echo "the process killed: computing after $(median after_kill -- "${program[@]}" 11) ms"
echo "its store lost too: computing after $(median after_kill --kill 1@11 -- "${program[@]}") ms"
echo "an empty job: $(median whole "$ftrma" run -n 2 --own-mpi -- "$work/relaunch" 0 "$work/stamp") ms"
echo "an empty job under mpirun: $(median whole "${MPIRUN:-mpirun}" -n 2 "$work/bare") ms"
