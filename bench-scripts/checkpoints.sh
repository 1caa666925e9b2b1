#!/usr/bin/env bash
# Measures checkpoints and recovery on 2 ranks, each beside its baseline in the same run.
#
#   bench-scripts/checkpoints.sh [stop|encode|speculation|recovery]...
#
# MIB is each rank's state (256), and RUNS the number of rounds (3): see timing.sh. `encode` needs
# libisal-dev.
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

mib=${MIB:-256}

# job WORKLOAD CHECKPOINTS [FLAG]...
job() {
    "$ftrma" run -n 2 --protocol checkpoint --interval 8 --json "${@:3}" -- \
        "$build/checkpoint_cost" "$1" "$2" "$mib"
}

stop() {
    enter dense job dense 4
    take_turns 3
    summary 'cost("dense"; .out.result.memcpy_seconds) as $copy
        | def copies(f): cost("dense"; .out.checkpoint_cost | f) / $copy | rounded;
        "memcpy \($copy * 1e3 | rounded) ms;"
        + " stop \(copies(.stop_seconds)) times that; complete \(copies(.complete_seconds)) times"'
    local report newest
    # A disk that fell behind would skip checkpoints, and write their changes together.
    local mib=$((mib / 4))
    report=$(job sparse 4 --checkpoint-dir "$work/disk" 2>/dev/null)
    newest=$(find "$work/disk" -maxdepth 1 -name 'ftcore-0*' | sort | tail -n 1)
    jq -r --argjson disk "$(cat "$newest"/* | wc -c)" 'def rounded: . * 100 | round / 100; .checkpoint_cost
        | "5% changed: \(100 * .written_bytes / .state_bytes | rounded)% written to memory,"
        + " \(100 * $disk / .state_bytes | rounded)% to disk"' <<<"$report"
}

encode() {
    cc -O2 "$here/peers/isal.c" -lisal -o "$work/isal"
    for parities in 1 2; do
        enter ftcore "$build/encode" $parities
        enter ISA-L "$work/isal" $parities
        take_turns 3
        summary --arg parities $parities '[rate("ftcore", "ISA-L"; .out)] as [$ours, $theirs]
            | "8+\($parities): ftcore \($ours) GB/s, ISA-L \($theirs) GB/s: \($ours / $theirs | rounded) times"'
    done
}

speculation() {
    for workload in phases sweep churn; do
        enter incremental job $workload 6
        enter speculative job $workload 6 --speculate
        take_turns 3
        summary --arg workload $workload 'names as $way
            | "\($workload), \($way): stop \(cost($way; .out.checkpoint_cost.stop_seconds * 1e3) | rounded) ms;"
            + " job \(cost($way; .out.seconds) | rounded) s"'
    done
}

# From the kill until the replacement computes, until the job is as far as before, and until it is protected again.
recovery() {
    local mib=$((mib / 4))
    for protocol in log checkpoint; do
        enter $protocol "$ftrma" run -n 2 --protocol $protocol --interval 8 --kill 1@18 --json -- \
            "$build/checkpoint_cost" churn 3 "$mib"
    done
    take_turns 3
    summary --arg mib "$mib" 'map({name: .out.recoveries[0].kind, out: .out.recoveries[0]}) | names as $kind
        | def ms(f): cost($kind; .out | f * 1e3) | round;
        "\($kind), \($mib) MiB a rank: computing after \(ms(.restart_seconds)) ms,"
        + " as far as before after \(ms(.lost_seconds)) ms, protected after \(ms(.seconds)) ms"'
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
