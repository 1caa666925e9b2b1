#!/usr/bin/env bash
# Times what the watch on files costs, beside a bare mpirun, on 2 ranks.
#
#   bench-scripts/files.sh [stream|small|growth|block|tcp]...
#
# Needs GNU time, and 10 GiB on the disk of the build. RUNS is the number of rounds (5): see
# timing.sh. MIB (1024), FILES (50000) and LONG (10G) are the sizes.
# shellcheck disable=SC2016,SC2034 # The variables in single quotes are jq's, and `row` uses arrays by their names.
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

before_each_run() { rm -rf run && mkdir run && sync; }

# Runs a command in the empty directory. Prints the seconds of its loop, and the MiB of its largest process.
measure() {
    cd run && command time -o ../memory -f %M "$@" >../output &&
        echo "{\"loop\": $(<../output), \"mib\": $(($(<../memory) / 1024))}"
}

# row NAME COMMAND ARGUMENT...: COMMAND names one of the arrays above.
row() {
    local -n contender=$2
    enter theirs measure "${bare[@]}" "${@:3}"
    enter ours measure "${contender[@]}" "${@:3}"
    take_turns 5
    summary --arg name "$1" '
        "| \($name) | \(cost("theirs"; .wall) | rounded) s | \(cost("ours"; .wall) | rounded) s"
        + " | \(ratio("ours"; "theirs"; .wall) | rounded) | \(ratio("ours"; "theirs"; .out.loop) | rounded)"
        + " | \(median("ours"; .out.mib) | round) |"'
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
