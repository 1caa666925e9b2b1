#!/usr/bin/env bash
# Times the common MPI calls on two ranks under --protocol log, beside a bare mpirun.
#
#   bench-scripts/calls.sh [messages] [windows]     default: both
#
# MESSAGES and WINDOWS are the sizes in bytes. RUNS is the number of rounds (3): see timing.sh.
# FROM is the language: c, fortran, python or rust. Rust uses a `Step`'s calls, and is set beside C.
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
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
        enter theirs mpirun -n 2 "${theirs[@]}" "$group" "$bytes"
        enter ours "$ftrma" run -n 2 --protocol log -- "${ours[@]}" "$group" "$bytes"
        take_turns 3
        summary '
            def calls: .out | if type == "string" then split("\n")[] | select(startswith("[")) | fromjson else . end;
            (map(select(.name == "ours") | calls) | unique_by(.[0])[]) as [$call, $bytes]
            | def micros: calls | select(.[0] == $call)[2];
            "| \($call) | \($bytes) | \(cost("theirs"; micros) | rounded(1000)) µs"
            + " | \(cost("ours"; micros) | rounded(1000)) µs | \(ratio("ours"; "theirs"; micros) | rounded) |"'
    done
done | sort -s -t '|' -k 2,2
