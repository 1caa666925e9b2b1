#!/usr/bin/env bash
# Measures checkpoints and recovery on 2 ranks, each beside its baseline in the same run.
#
#   bench-scripts/checkpoints.sh [stop|encode|speculation|recovery]...
#
# MIB is each rank's state (256), and RUNS the runs of which the median counts (3). `encode` needs
# libisal-dev.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

mib=${MIB:-256} runs=${RUNS:-3}
functions='
    def median(f): map(f) | sort | .[length / 2 | floor];
    def rounded: . * 100 | round / 100;'

# job WORKLOAD CHECKPOINTS [FLAG]...
job() {
    "$ftrma" run -n 2 --protocol checkpoint --interval 8 --json "${@:3}" -- \
        "$build/checkpoint_cost" "$1" "$2" "$mib" 2>/dev/null
}

stop() {
    for _ in $(seq "$runs"); do job dense 4; done | jq -rs "$functions"'
        def copies(f): median((.checkpoint_cost | f) / .result.memcpy_seconds) | rounded;
        "memcpy \(median(.result.memcpy_seconds * 1e3) | rounded) ms;"
        + " stop \(copies(.stop_seconds)) times that; complete \(copies(.complete_seconds)) times"'
    local report newest
    # A disk that fell behind would skip checkpoints, and write their changes together.
    local mib=$((mib / 4))
    report=$(job sparse 4 --checkpoint-dir "$work/disk")
    newest=$(find "$work/disk" -maxdepth 1 -name 'ftcore-0*' | sort | tail -n 1)
    jq -r --argjson disk "$(cat "$newest"/* | wc -c)" "$functions"'.checkpoint_cost
        | "5% changed: \(100 * .written_bytes / .state_bytes | rounded)% written to memory,"
        + " \(100 * $disk / .state_bytes | rounded)% to disk"' <<<"$report"
}

encode() {
    cc -O2 "$here/peers/isal.c" -lisal -o "$work/isal"
    for parities in 1 2; do
        for _ in $(seq "$runs"); do
            echo "[$("$build/encode" $parities), $("$work/isal" $parities)]"
        done | jq -rs --arg parities $parities "$functions"'
            "8+\($parities): ftcore \(median(.[0])) GB/s, ISA-L \(median(.[1])) GB/s"'
    done
}

speculation() {
    for workload in phases sweep churn; do
        for _ in $(seq "$runs"); do
            job $workload 6 | jq '.way = "incremental"'
            job $workload 6 --speculate | jq '.way = "speculative"'
        done | jq -rs --arg workload $workload "$functions"'group_by(.way)[]
            | "\($workload), \(.[0].way): stop \(median(.checkpoint_cost.stop_seconds * 1e3) | rounded) ms;"
            + " job \(median(.seconds) | rounded) s"'
    done
}

# From the kill until the replacement computes, and until the job is protected again.
recovery() {
    local mib=$((mib / 4))
    for _ in $(seq "$runs"); do
        for protocol in log checkpoint; do
            "$ftrma" run -n 2 --protocol $protocol --interval 8 --kill 1@18 --json -- \
                "$build/checkpoint_cost" churn 3 "$mib" 2>/dev/null
        done
    done | jq -rs --arg mib "$mib" "$functions"'map(.recoveries[0]) | group_by(.kind)[]
        | "\(.[0].kind), \($mib) MiB a rank: computing after \(median(.restart_seconds * 1e3) | round) ms,"
        + " protected after \(median(.seconds * 1e3) | round) ms"'
}

(($#)) || set -- stop encode speculation recovery
for part; do
    case $part in
        stop) stop ;;
        encode) encode ;;
        speculation) speculation ;;
        recovery) recovery ;;
        *) fail "there is no part called $part" ;;
    esac
done
