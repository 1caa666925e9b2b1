#!/bin/sh
# Describes this host in one line for survey.rs. $1 is the directory for stores.
unset OMP_NUM_THREADS OMP_THREAD_LIMIT

memory=$(($(sed -n 's/^MemAvailable: *\([0-9]*\).*/\1/p' /proc/meminfo) * 1024))
group=$(sed -n 's/^0:://p' /proc/self/cgroup)/
while [ -n "$group" ]; do
    group=${group%/*}
    limit=$(cat "/sys/fs/cgroup$group/memory.max" 2>/dev/null)
    if [ "$limit" -lt "$memory" ] 2>/dev/null; then memory=$limit; fi
done

directory=$1
while [ ! -d "$directory" ]; do directory=$(dirname "$directory"); done
free=$(($(stat -f -c '%a * %S' "$directory")))

fabric=
for device in /dev/cxi[0-9]* /dev/kgni[0-9]*; do
    if [ -e "$device" ]; then fabric=${device##*/}; fi
done
for port in /sys/class/infiniband/*/ports/*; do
    if grep -qs ACTIVE "$port/state"; then fabric=$(basename "${port%/ports/*}"); fi
done

number=${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-${PMIX_RANK:-$SLURM_PROCID}}}
kernel=$(cat /proc/sys/kernel/random/boot_id)
echo "ftcore-host $number $(uname -n) ${kernel:-$number} $(nproc) $memory $free $fabric"
