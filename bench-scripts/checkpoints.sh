#!/bin/bash
# Measures checkpoints of 256 MiB a rank on 2 ranks, each beside its baseline in the same run.
#
#     bench-scripts/checkpoints.sh [stop|encode|speculation|daly]...
#
# Needs jq, and ISA-L (Debian: libisal-dev) for `encode`. `daly` takes about five minutes.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

[[ ${BUILT:-} ]] || cargo build --quiet --release -p ftrma -p ftcore --bins --examples
ftrma=target/release/ftrma examples=target/release/examples
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

job() {
    local program=$1
    shift
    # shellcheck disable=SC2086 # The workload and its length.
    "$ftrma" run -n 2 --protocol checkpoint --interval 8 --json "$@" -- "$examples/checkpoint_cost" $program 2>/dev/null
}

stop() {
    job dense | jq -r '.result.memcpy_seconds as $copy | .checkpoint_cost
        | "memcpy \($copy * 1e3 | round) ms; stop \(.stop_seconds / $copy * 100 | round / 100) times that; complete \(.complete_seconds / $copy * 100 | round / 100) times"'
    job sparse --checkpoint-dir "$work/disk" |
        jq -r '.checkpoint_cost | "5% changed: \(.written_bytes / .state_bytes * 1e3 | round / 10)% written to memory"'
    local total
    total=$(cat "$(find "$work/disk" -maxdepth 1 -name 'ftcore-0*' | sort | tail -n 1)"/* | wc -c)
    jq -rn --argjson total "$total" '"5% changed: \($total / 536870912 * 1e3 | round / 10)% written to disk"'
}

encode() {
    cc -O2 bench-scripts/peers/isal.c -lisal -o "$work/isal"
    for parities in 1 2; do
        echo "8+$parities: ftcore $("$examples/encode" $parities) GB/s, ISA-L $("$work/isal" $parities) GB/s"
    done
}

speculation() {
    for workload in sweep "churn 16"; do
        for flags in "" --speculate; do
            job "$workload" $flags | jq -r --arg name "$workload $flags" \
                '"\($name): stop \(.checkpoint_cost.stop_seconds * 1e3 | round) ms; job \(.seconds * 100 | round / 100) s"'
        done
    done
}

daly() {
    for protocol in none checkpoint checkpoint none; do
        "$ftrma" fft3d --size 256x256x128 --iterations "${ITERATIONS:-2500}" -n 2 --protocol $protocol --mtbf 10m --json 2>/dev/null |
            jq -r '"\(.protocol): \(.seconds * 100 | round / 100) s, \(.checkpoints.coordinated) checkpoints"'
    done
}

(($#)) || set -- stop encode speculation daly
for part; do
    case $part in
    stop) stop ;;
    encode) encode ;;
    speculation) speculation ;;
    daly) daly ;;
    *) echo "unknown part: $part" >&2 && exit 2 ;;
    esac
done
