#!/usr/bin/env bash
# Times a logged ping-pong between two test hosts over TCP, beside a bare mpirun.
#
#   bench-scripts/two-hosts.sh
#
# Each host has one core. RUNS is the number of rounds (5): see timing.sh.
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

if [[ -z ${TEST_HOSTS_INSIDE:-} ]]; then
    "$here/test-hosts.sh" "$work" 2 1 "$0"
    exit
fi
cd "$work"
mpicc -O2 "$here/peers/pingpong.c" -o pingpong
# shellcheck disable=SC2016 # The variables are the new script's.
printf '#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do shift; done\nexec taskset -c $((${1#n} - 1)) %s "$@"\n' \
    "$OMPI_MCA_plm_rsh_agent" >pinning
chmod +x pinning
export OMPI_MCA_plm_rsh_agent=$work/pinning
# Hosts with one boot id count as one machine, whose cores they share.
for host in n1 n2; do
    cat /proc/sys/kernel/random/uuid >$host.boot
    ./pinning $host mount --bind "$work/$host.boot" /proc/sys/kernel/random/boot_id
done

echo "| Bytes | mpirun | ftrma run | Ratio | Of the means |"
echo "|---|---|---|---|---|"
for size in "8 20000" "1048576 500"; do
    read -ra words <<<"$size"
    enter theirs mpirun -H n1,n2 --bind-to none --mca pml ob1 --mca btl tcp,self ./pingpong "${words[@]}"
    enter ours "$ftrma" run -n 2 --hosts n1,n2 --protocol log -- ./pingpong "${words[@]}"
    take_turns 5
    summary --arg bytes "${words[0]}" '
        "| \($bytes) | \(cost("theirs"; .out[0]) | rounded) µs | \(cost("ours"; .out[0]) | rounded) µs"
        + " | \(ratio("ours"; "theirs"; .out[0]) | rounded) | \(ratio("ours"; "theirs"; .out[1]) | rounded) |"'
done
