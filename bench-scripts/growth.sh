#!/usr/bin/env bash
# How time and memory grow with ten times the data, and with ten times the steps. Each application
# runs on 2 ranks under its default protection, with checkpoints.
#
#   bench-scripts/growth.sh [RUNS]
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

runs=${1:-3}

# grow NAME WORK "ARGUMENTS" "LARGER ARGUMENTS": WORK is a jq expression over a report.
grow() {
    for _ in $(seq "$runs"); do
        for arguments in "$3" "$4"; do
            # shellcheck disable=SC2086 # One word an argument.
            "$ftrma" $arguments -n 2 --json 2>/dev/null | jq -ce "select(.status == \"done\") | .work = ($2)"
        done | jq -s .
    done | jq -rs --arg name "$1" '
        def ratio(f): map((.[1] | f) / (.[0] | f)) | sort | .[length / 2 | floor] * 10 | round / 10;
        "| \($name) | \(ratio(.work)) | \(ratio(.seconds)) | \(ratio(.peak_memory_bytes)) |"'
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
