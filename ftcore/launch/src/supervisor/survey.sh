#!/bin/sh
# Describes this host in one line for survey.rs. $1 is the program, and the rest are directories
# for stores.
unset OMP_NUM_THREADS OMP_THREAD_LIMIT

memory=$(($(sed -n 's/^MemAvailable: *\([0-9]*\).*/\1/p' /proc/meminfo) * 1024))
group=$(sed -n 's/^0:://p' /proc/self/cgroup)/
while [ -n "$group" ]; do
    group=${group%/*}
    limit=$(cat "/sys/fs/cgroup$group/memory.max" 2>/dev/null)
    if [ "$limit" -lt "$memory" ] 2>/dev/null; then memory=$limit; fi
done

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
