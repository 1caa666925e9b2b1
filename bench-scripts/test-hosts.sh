#!/bin/bash
# Makes test hosts n1, n2, ... on this machine, and runs a command on a further one, "head".
#
#   test-hosts.sh DIRECTORY HOSTS LINKS COMMAND...
#
# Each host has its own name, network, processes and /dev/shm, and nothing reaches beyond them.
# Link L of host nH is ethL there and nH-L on the head. With several links, Multipath TCP is set
# up. RATE, such as 100mbit, limits each link. DIRECTORY gets each host's first process as
# NAME.pid, and "agent", which stands in for ssh. The hosts end with the command.
set -euo pipefail

if [ -z "${TEST_HOSTS_INSIDE:-}" ]; then
    TEST_HOSTS_INSIDE=1 exec unshare --user --map-root-user --net --uts "$0" "$@"
fi
directory=$(realpath "$1") hosts=$2 links=$3
shift 3
export PATH=$PATH:/usr/sbin:/sbin
# Open MPI names its files by host and user, which are the same in everybody's test hosts.
export TMPDIR=$directory

# Prints the commands for `ip` that give a host, by its last octet, its addresses.
addresses() {
    echo "link set lo up"
    for link in $(seq "$links"); do
        echo "address add 10.77.$link.$1/24 dev eth$link"
        echo "link set eth$link up"
        if [ "$links" -gt 1 ]; then
            echo "mptcp endpoint add 10.77.$link.$1 dev eth$link signal"
            echo "mptcp limits set subflows 8 add_addr_accepted 8"
        fi
    done
}

hostname head
for link in $(seq "$links"); do ip link add "eth$link" type bridge; done
addresses 254 | ip -batch -

cat >"$directory/agent" <<'AGENT'
#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
directory=$(dirname "$0")
first=$(cat "$directory/$1.pid") || exit 255
shift
exec nsenter --target "$first" --net --uts --mount --pid \
    env -i PATH="$PATH" HOME="$HOME" TMPDIR="$directory" sh -c "$*"
AGENT
chmod +x "$directory/agent"

for host in $(seq "$hosts"); do
    exec {booted}< <(exec setpriv --pdeathsig KILL \
        unshare --net --uts --pid --mount-proc --kill-child \
        bash -c "hostname n$host && mount -t tmpfs tmpfs /dev/shm && echo up && { sleep infinity & wait; }")
    read -r -t 60 -u "$booted" _
    exec {booted}<&-
    first=$(tr -d ' ' <"/proc/$!/task/$!/children")
    echo "$first" >"$directory/n$host.pid"
    for link in $(seq "$links"); do
        ip link add "n$host-$link" up master "eth$link" type veth peer name "eth$link" netns "$first"
        if [ -n "${RATE:-}" ]; then
            "$directory/agent" "n$host" tc qdisc add dev "eth$link" root tbf rate "$RATE" burst 128k latency 20ms
        fi
    done
    addresses "$host" | "$directory/agent" "n$host" ip -batch -
done

export OMPI_MCA_plm_rsh_agent=$directory/agent PRTE_MCA_plm_ssh_agent=$directory/agent
# The hosts cannot look up the head's name, so Hydra gives them its address.
export HYDRA_LAUNCHER=rsh HYDRA_LAUNCHER_EXEC=$directory/agent HYDRA_IFACE=eth1
exec "$@"
