#!/usr/bin/env bash
# How time and memory grow with ten times the data, and with ten times the steps. Each application
# runs on 2 ranks under its default protection, with checkpoints.
#
#   bench-scripts/growth.sh [RUNS]
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

RUNS=${1:-${RUNS:-3}}

# grow NAME WORK "ARGUMENTS" "LARGER ARGUMENTS": WORK is a jq expression over a report.
grow() {
    local small large
    read -ra small <<<"$3"
    read -ra large <<<"$4"
    enter small "$ftrma" "${small[@]}" -n 2 --json
    enter large "$ftrma" "${large[@]}" -n 2 --json
    take_turns 3
    summary --arg name "$1" "def work: $2;"'
        def grown(f): median("large"; .out | f) / median("small"; .out | f) | rounded(10);
        "| \($name) | \(grown(work)) | \(ratio("large"; "small"; .out.seconds) | rounded(10))"
        + " | \(grown(.peak_memory_bytes)) |"'
}

operations='.rate.value * .seconds'
fft="fft3d --interval 10 --size"
echo "| Ten times | Work | Time | Memory |"
echo "|---|---|---|---|"
grow "fft3d's points" "$operations" "$fft 128x128x64 --iterations 20" "$fft 256x256x160 --iterations 20"
grow "fft3d's steps" "$operations" "$fft 128x128x64 --iterations 20" "$fft 128x128x64 --iterations 200"
grow "dht's inserts" "$operations" "dht --interval 4 --inserts 2000000" "dht --interval 4 --inserts 20000000"
grow "pdgemm's elements" "$operations" "pdgemm --size 1024" "pdgemm --size 3238"
grow "pdgemm's steps" "$operations" "pdgemm --size 1024 --block 128" "pdgemm --size 1024x1024x10240 --block 128"
entries='.result.iterations * .result.nonzeros'
grow "pcg's rows" "$entries" "pcg --interval 50 --poisson 110" "pcg --interval 50 --poisson 237"
grow "pcg's steps" "$entries" "pcg --interval 10 --poisson 80 --tol 1e-1" "pcg --interval 10 --poisson 80 --tol 1e-11"
