#!/usr/bin/env bash
# Times what the watch on files costs, beside a bare mpirun, on 2 ranks.
#
#   bench-scripts/files.sh [stream|small|growth|block|tcp]...
#
# Needs GNU time, and 10 GiB on the disk of the build. RUNS is the number of runs of which the median
# counts (5). MIB (1024), FILES (50000) and LONG (10G) are the sizes.
# shellcheck disable=SC2034 # `row` uses arrays by their names.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

mib=${MIB:-1024} files=${FILES:-50000} long=${LONG:-10G}
cd "$work"
ln -s "$build/deps/libftcore_c.so" libftcore.so.0
mpicc -O2 "$here/peers/files.c" -o plain
mpicc -O2 -DMARKED -I"$here/../bindings/c/include" "$here/peers/files.c" libftcore.so.0 \
    -Wl,-rpath,"$work" -o marked

bare=(mpirun -n 2 ../plain)
watched=("$ftrma" run -n 2 -- ../plain)
saved=("$ftrma" run -n 2 --checkpoint-dir saved --interval 1s -- ../marked)

# Runs a command in an empty directory. Prints its seconds, those of its loop, and the MiB of its largest process.
measure() {
    rm -rf run && mkdir run && sync
    local start=$EPOCHREALTIME
    (cd run && command time -o ../memory -f %M "$@") >output 2>errors </dev/null || fail "$(tail errors)"
    echo "[$EPOCHREALTIME - $start, $(<output), $(<memory) / 1024]"
}

# row NAME COMMAND ARGUMENT...: COMMAND names one of the arrays above.
row() {
    local -n contender=$2
    for _ in $(seq "${RUNS:-5}"); do
        jq -nc "[$(second measure "${bare[@]}" "${@:3}"), $(second measure "${contender[@]}" "${@:3}")]"
    done | jq -rs --arg name "$1" '
        def median(f): map(f) | sort | .[length / 2 | floor];
        def rounded: . * 100 | round / 100;
        def ratio(i): median(.[1][i]) / median(.[0][i]) | rounded;
        "| \($name) | \(median(.[0][0]) | rounded) s | \(median(.[1][0]) | rounded) s"
        + " | \(ratio(0)) | \(ratio(1)) | \(median(.[1][2]) | round) |"'
}

(($#)) || set -- stream small growth block tcp
echo "| | mpirun | ftrma run | Ratio | Of the loop alone | MiB |"
echo "|---|---|---|---|---|---|"
for part; do
    case $part in
        stream) row "$mib MiB in pieces of 1 MiB" watched stream "$mib" ;;
        small)
            row "$files small files" watched small "$files"
            row "The same, with a checkpoint on disk each second" saved small "$files"
            ;;
        growth)
            RUNS=1 row "$((files * 10)) small files" watched small $((files * 10))
            RUNS=1 row "The same, with a checkpoint on disk each second" saved small $((files * 10))
            ;;
        block)
            rm -rf run && mkdir run && fallocate -l "$long" run/long
            status=0
            (cd run && "$ftrma" run -n 2 --checkpoint-dir saved --interval 100 --kill 0@50 \
                --on-failure abort -- ../marked block 100) 2>errors </dev/null || status=$?
            ((status == 3)) || fail "$(tail errors)"
            echo "One changed block of $long leaves a journal of $(find run/saved/ftcore-files -type f -exec cat {} + | wc -c) bytes."
            ;;
        tcp)
            hosts=("$ftrma" run -n 2 --protocol checkpoint --network tcp -- ../plain)
            OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self OMPI_MCA_btl_tcp_if_include=lo \
                row "$files round trips over TCP, on the host's MPI" hosts bounce "$files"
            ;;
        *) fail "there is no part called $part" ;;
    esac
done
