#!/usr/bin/env bash
# Times the common MPI calls on two ranks under --protocol log, beside a bare mpirun.
#
#   bench-scripts/calls.sh [messages] [windows]     default: both
#
# MESSAGES and WINDOWS are the sizes in bytes. RUNS is the number of runs of which the best counts (3).
# FROM is the language: c, fortran, python or rust. Rust uses a `Step`'s calls, and is set beside C.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

cd "$work"
theirs=(./calls) ours=(./calls)
case ${FROM:-c} in
    c) mpicc -O2 "$here/peers/calls.c" -o calls ;;
    fortran) mpif90 -O2 "$here/peers/calls.f90" -o calls ;;
    python) theirs=("${PYTHON:-python3}" "$here/peers/calls.py") ours=("${theirs[@]}") ;;
    rust) mpicc -O2 "$here/peers/calls.c" -o calls && ours=("$build/calls") ;;
    *) fail "expected c, fortran, python or rust in FROM, not $FROM" ;;
esac

# Prints the lines of RUNS runs, which follow an untimed one of their own kind.
runs() {
    for run in $(seq 0 "${RUNS:-3}"); do
        "$@" >output 2>errors </dev/null || fail "$(tail errors)"
        ((run == 0)) || grep '^\[' output
    done
}

(($# > 0)) || set -- messages windows
echo "| Call | Bytes | mpirun | ftrma run | Ratio |"
echo "|---|---|---|---|---|"
for group in "$@"; do
    case $group in
        messages) sizes=${MESSAGES:-8 200 1024 4096 20000 65536 500000 4194304} ;;
        windows) sizes=${WINDOWS:-8 1024 65536} ;;
        *) fail "expected messages or windows, not $group" ;;
    esac
    for bytes in $sizes; do
        runs mpirun -n 2 "${theirs[@]}" "$group" "$bytes" >theirs
        runs "$ftrma" run -n 2 --protocol log -- "${ours[@]}" "$group" "$bytes" >ours
        jq -rn --slurpfile theirs theirs --slurpfile ours ours '
            def best($name): map(select(.[0] == $name)[2]) | min;
            def rounded(scale): . * scale | round / scale;
            $ours | unique_by(.[0])[] as [$name, $bytes] | [($theirs, $ours) | best($name)] as [$a, $b]
            | "| \($name) | \($bytes) | \($a | rounded(1000)) µs | \($b | rounded(1000)) µs | \($b / $a | rounded(100)) |"'
    done
done | sort -s -t '|' -k 2,2
