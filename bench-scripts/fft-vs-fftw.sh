#!/usr/bin/env bash
# Times one 3D transform in ftrma, FFTW-MPI and ducc0, in turn, with one rank or thread on each core.
#
#   bench-scripts/fft-vs-fftw.sh [CLASS [RANKS [RUNS]]]     defaults: A 2 5; see timing.sh
#
# ftrma's time is that of the whole benchmark over its transforms, so it also pays for the random
# fill, the evolution and the checksums. The peers' is the transform alone, as is that of the routine
# fft3d::Fft. Needs libfftw3-mpi-dev, and ducc0 for $PYTHON (python3).
# FFTW_WISDOM names a file that keeps the plans.
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

class=${1:-A} ranks=${2:-2} runs=${3:-${RUNS:-5}}

case $class in
    S) size=(64 64 64) ;;
    W) size=(128 128 32) ;;
    A) size=(256 256 128) ;;
    B) size=(512 256 256) ;;
    C) size=(512 512 512) ;;
    *) fail "the class must be S, W, A, B or C" ;;
esac
[[ $ranks =~ ^[1-9][0-9]*$ && $runs =~ ^[1-9][0-9]*$ ]] || fail "RANKS and RUNS must be positive numbers"

mpicc -O2 "$here/peers/fftw.c" -o "$work/fftw" -lfftw3_mpi -lfftw3 -lm ||
    fail "cannot build the peer: it needs mpicc and libfftw3-mpi-dev"
python=${PYTHON:-python3}
"$python" -c 'import ducc0' || fail "$python lacks ducc0: install it with pip, or set PYTHON"

# Prints the seconds of one transform under these flags, and fails unless the run verified.
ours() {
    "$ftrma" fft3d --class "$class" -n "$ranks" --threads 1 "$@" --json |
        jq -e 'select(.verified) | .seconds / (1 + (.result.checksums | length))'
}

routine() {
    "$ftrma" run -n "$ranks" --threads 1 --protocol none --json -- \
        "$build/fft_round_trip" "${size[0]}x${size[1]}x${size[2]}" | jq -e 'select(.verified) | .result.seconds'
}

enter FFTW-MPI mpirun -n "$ranks" --bind-to core "$work/fftw" "${size[@]}" "${FFTW_WISDOM:-$work/wisdom}"
enter ducc0 "$python" "$here/peers/ducc.py" "${size[@]}" "$ranks"
enter routine routine
enter unprotected ours --protocol none
enter default ours
enter logged ours --protocol log
RUNS=$runs take_turns 5

echo "class $class on $ranks ranks, $statistic of $runs rounds"
summary 'names as $side | [$side, 1000 * cost($side; .out), ratio("ducc0"; $side; .out)] | @tsv' |
    awk '{ printf "%-12s %8.2f ms a transform  %5.2f times as fast as ducc0\n", $1, $2, $3 }'
