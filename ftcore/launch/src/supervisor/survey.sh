#!/bin/sh
# Describes this host in one line for survey.rs. $1 is the program, and the rest are directories
# for stores.
unset OMP_NUM_THREADS OMP_THREAD_LIMIT

memory=$(($(sed -n 's/^MemAvailable: *\([0-9]*\).*/\1/p' /proc/meminfo) * 1024))
# $1 is a hierarchy of cgroups, and $2 the group in it. The rest name its limit, its use and its
# caches, as in headroom.rs. A container may have the group itself at the top.
fit() {
    group=$2/
    while [ -n "$group" ]; do
        group=${group%/*}
        total=$(cat "$1$group/$3" 2>/dev/null)
        if [ "$total" -ge 0 ] 2>/dev/null && used=$(cat "$1$group/$4"); then
            caches=$(sed -nE "s/^($5) //p" "$1$group/memory.stat")
            for cache in $caches; do used=$((used - cache)); done
            left=$((used < 0 ? total : used < total ? total - used : 0))
            memory=$((left < memory ? left : memory))
        fi
    done
}
fit /sys/fs/cgroup "$(sed -n 's/^0:://p' /proc/self/cgroup)" \
    memory.max memory.current '(in)?active_file|slab_reclaimable'
fit /sys/fs/cgroup/memory "$(sed -nE 's/^[0-9]+:([^:]*,)?memory(,[^:]*)?://p' /proc/self/cgroup)" \
    memory.limit_in_bytes memory.usage_in_bytes 'total_(in)?active_file'

if [ -x "$1" ]; then program=found; else program=missing; fi
shift

free=
for directory; do
    while [ ! -d "$directory" ]; do directory=$(dirname "$directory"); done
    room=$(($(stat -f -c '%a * %S' "$directory")))
    if [ ! -w "$directory" ]; then room=0; fi
    # Stores fall back on no network file system.
    case ${free:+$(stat -f -c %t "$directory")} in
        6969 | bd00bd0 | 47504653 | 19830326 | c36400 | aad7aaea) room=0 ;;
    esac
    free=$free$room,
done

limit() { sed -n "s/^Max $1  *\([^ ]*\).*/\1/p" /proc/self/limits; }
limits="$(limit 'open files') $(limit 'address space') $(limit 'file size')"

fabric=
for device in /dev/cxi[0-9]* /dev/kgni[0-9]*; do
    if [ -e "$device" ]; then fabric=${device##*/}; fi
done
for port in /sys/class/infiniband/*/ports/*; do
    if grep -qs ACTIVE "$port/state"; then fabric=$(basename "${port%/ports/*}"); fi
done

number=${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-${PMIX_RANK:-$SLURM_PROCID}}}
kernel=$(cat /proc/sys/kernel/random/boot_id)
echo "ftcore-host $number $(uname -n) ${kernel:-$number} $(nproc) $memory $free $limits $program $fabric"
