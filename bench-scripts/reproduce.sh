#!/usr/bin/env bash
# Reruns the published experiments and the peers, and leaves tables, a page and figures in DIRECTORY.
#
#   bench-scripts/reproduce.sh quick|full DIRECTORY [EXPERIMENT]...
#
# `quick` takes minutes on two cores, and only shows that all of it runs. `full` is for a cluster: see
# reproduce.sbatch. RANKS, CLASS and REPEATS override the size. The same command continues an
# interrupted run.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

all=(fft-checkpoints fft-budget fft-logging dht-logging dht-published pcg pdgemm speculation rma peers)
(($# >= 2)) || fail "expected quick or full, a directory, and any of: ${all[*]}"
size=$1 out=$2
shift 2

# Hashtables and PDGEMM are sized for the fewest ranks, and grow with them.
case $size in
    quick)
        class=S ranks=2 repeats=1 budgets=2MiB,64MiB inserts=100000 single_inserts=500
        pcg_ranks=6 pcg_edge=16 pcg_interval=5 order=256 grids=4
        peer_class=S peer_edge=24 peer_order=256
        export MIB=16 RUNS=1 INSERTS=100000 GRIDS=1x2 BLOCKS=64 LAYOUTS=aij
        ;;
    full)
        class=D ranks=64,128,256,512 repeats=10 budgets=64MiB,256MiB,1GiB,4GiB
        inserts=128000000 single_inserts=1280000
        # 55³ rows are 10,974 for each of 15 ranks, to about 1%.
        pcg_ranks=15,30,60,120 pcg_edge=55 pcg_interval=25 order=24000 grids=64,81,100,121,256,484
        peer_class=A peer_edge=110 peer_order=4096
        export RUNS=5
        ;;
    *) fail "the size is quick or full, not $size" ;;
esac
class=${CLASS:-$class} ranks=${RANKS:-$ranks} repeats=${REPEATS:-$repeats}
unset RANKS

# compare APP [FLAG]...: adds to the current experiment.
compare() { "$ftrma" compare "$@" --repeats "$repeats" --out "$out/$experiment"; }
fft() { compare fft3d --class "$class" --ranks "$ranks" --engines messages "$@"; }
# Keeps what a script prints, unless an earlier run has.
keep() {
    local file=$out/$1.txt
    shift
    [[ -f $file ]] || { "$@" >"$work/output" && mv "$work/output" "$file"; }
    cat "$file"
}

fft-checkpoints() {
    fft --no-failures --protocols none,checkpoint --interval daly,2 --mtbf 10m
    fft --no-failures --protocols none,checkpoint --interval 2 --checkpoint-dir "$out/disk"
}

fft-budget() { fft --no-failures --protocols none,log --log-budget "$budgets"; }

fft-logging() { fft --protocols none,log-puts,log,ml; }

dht() {
    compare dht --ranks "$ranks" --weak --engines messages --protocols none,log-puts,log,ml "$@"
}

dht-logging() { dht --inserts "$inserts"; }

# One insert at a time, and a parity process for each 8 ranks.
dht-published() {
    dht --inserts "$single_inserts" --no-failures --batch 1 --redundancy dedicated --group 8
    fft --no-failures --protocols none,log-puts,ml --redundancy dedicated --group 8
}

# One group of all ranks, which loses as many at once as it has checksum processes.
pcg() {
    for parity in 1 2 3 4 5; do
        compare pcg --poisson "$pcg_edge" --ranks "$pcg_ranks" --weak --engines messages \
            --protocols none,abft --group "${pcg_ranks##*,}" --parity $parity --interval "$pcg_interval" \
            --kill "$(seq -s, 0 $((parity - 1)))@$((pcg_interval * 5 / 2))"
    done
}

# In the model the checksum processes are free in time, so that PQ of (P+1)(Q+1) do useful work.
# It holds only where every process has a core.
pdgemm() {
    compare pdgemm --size "$order" --ranks "$grids" --weak \
        --engines messages --protocols none,abft
    jq -r '
        def percent: . * 1000 | round / 10;
        .studies[].rows as $rows | $rows[] | select(.protocol == "abft") | .ranks as $ranks
        | (.ranks / (.ranks + .extra_processes)) as $model
        | ($rows[] | select(.protocol == "none" and .ranks == $ranks).timed_seconds) as $plain
        | "\(.ranks) ranks, \(if .failure then "a" else "no" end) failure: each process does"
        + " \($model * $plain / .timed_seconds | percent)% of the unprotected work; model \($model | percent)%"
    ' "$out/pdgemm/results.json" | tee "$out/pdgemm-model.txt"
}

speculation() { keep speculation "$here/checkpoints.sh" speculation; }

rma() { keep rma "$here/rma-vs-c.sh" "$RUNS"; }

peers() {
    keep fftw "$here/fft-vs-fftw.sh" "$peer_class" 2 "$RUNS"
    keep scalapack "$here/pdgemm-peers.sh" "$peer_order" "$RUNS"
    keep petsc "$here/pcg-vs-petsc.sh" "$peer_edge" 2 "$RUNS"
    keep native-table "$here/dht-logging.sh" batched
    keep checkpoints "$here/checkpoints.sh" stop encode recovery
}

(($#)) || set -- "${all[@]}"
for experiment; do
    [[ " ${all[*]} " == *" $experiment "* ]] || fail "$experiment is none of: ${all[*]}"
done
mkdir -p "$out"
for experiment; do
    printf '\n== %s\n' "$experiment"
    "$experiment"
done

shopt -s nullglob
kept=("$out"/*/runs)
if ((${#kept[@]})); then
    "$ftrma" report "${kept[@]%/runs}" --html "$out/report.html" --csv "$out/results.csv" \
        --svg "$out/figures" >/dev/null
    echo "see $out/report.html"
fi
