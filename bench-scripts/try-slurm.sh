#!/bin/bash
# Checks job.sbatch and --launcher srun against a real one-node Slurm, which runs in namespaces of
# its own, and talks on loopback. Needs root, and Debian's slurm-wlm and munge. Takes about 4 minutes.
#
#   try-slurm.sh FTRMA [srun|template]
set -euo pipefail

if [ -z "${TRY_SLURM_INSIDE:-}" ]; then
    TRY_SLURM_INSIDE=1 exec unshare --net --uts --pid --mount-proc --kill-child "$0" "$@"
fi
FTRMA=$(realpath "$1") part=${2:-all}
template=$(realpath "$(dirname "$0")/job.sbatch")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
chmod 755 .
export FTRMA SLURM_CONF=$work/slurm.conf
hostname localhost
ip link set lo up
# Slurm resolves no IPv4 address on a host that has only 127.0.0.1.
ip link add name dead-end up type bridge
ip address add 10.77.0.1/32 dev dead-end

fail() { echo "try-slurm: $1" >&2; tail -n 40 ./*.out >&2; exit 1; }
digest() { grep -o '"digest":"[0-9a-f]*"' "$@"; }
# Waits up to $1 seconds for a command to succeed.
await() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@"; do
        [ "$SECONDS" -lt "$deadline" ] || fail "timed out waiting for $*"
        sleep 1
    done
}
is_idle() { sinfo --noheader --format=%t 2>/dev/null | grep -qx idle; }
is_over() {
    # Slurm would hold a requeued job back for a while.
    scontrol update JobId="$1" StartTime=now 2>/dev/null || true
    [ -z "$(squeue --noheader --jobs "$1")" ]
}

cat >slurm.conf <<CONF
ClusterName=try
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work/munge.socket,cred_expire=5
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
SlurmctldLogFile=$work/slurmctld.log
SlurmdLogFile=$work/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MailProg=/bin/true
NodeName=localhost NodeAddr=127.0.0.1 CPUs=$(nproc)
PartitionName=all Nodes=localhost Default=YES
CONF
echo 'SwitchName=s0 Nodes=localhost' >topology.conf
mkdir state spool
mungekey --create --keyfile munge.key
munged --force --key-file "$work/munge.key" --socket "$work/munge.socket" \
    --pid-file "$work/munged.pid" --log-file "$work/munged.log" --seed-file "$work/munged.seed"
slurmctld
slurmd
await 60 is_idle

if [ "$part" != template ]; then
    fft=(fft3d --class S -n 2 --interval 2 --json)
    "$FTRMA" "${fft[@]}" >clean.json 2>clean.out || fail "the clean job failed"
    for launcher in mpirun srun; do
        salloc --quiet --exclusive "$FTRMA" "${fft[@]}" --launcher "$launcher" --kill 1@3 \
            >killed.json 2>killed.out || fail "the job under $launcher failed"
        [ "$(digest killed.json)" = "$(digest clean.json)" ] || fail "$launcher: another digest"
        echo "$launcher: recovered, $(grep -o '"kind":"[a-z]*"' killed.json)"
    done
fi
[ "$part" != srun ] || exit 0

edge=${EDGE:-180}
solve=(pcg --poisson "$edge" -n 1 --protocol checkpoint --json)
start=$SECONDS
"$FTRMA" "${solve[@]}" >clean.json 2>clean.out || fail "the clean solve failed"
# A minute is Slurm's shortest limit, so each job idles until a quarter of the solve's time is left,
# and what ftrma keeps for stopping: 5 seconds, and two writes of 150 bytes a row at 100 MB/s.
idle=$((60 - 5 - 3 * edge ** 3 / 1000000 - (SECONDS - start) / 4 - 1))
printf '#!/bin/sh\nsleep %s\nexec "%s" "$@"\n' "$((idle > 0 ? idle : 0))" "$FTRMA" >late
chmod +x late
job=$(FTRMA=$work/late sbatch --parsable --time 1 --signal B:USR1@0 --output job.out "$template" "${solve[@]}")
await 900 is_over "$job"
stops=$(grep -c 'stopped ahead of the end of the allocation' job.out || true)
[ "$stops" -ge 2 ] || fail "the solve was stopped $stops times: raise EDGE"
[ "$(digest job.out)" = "$(digest clean.json)" ] || fail "the solve has another digest"
echo "template: the solve finished in $((stops + 1)) time-limited jobs, with the clean digest"

job=$(sbatch --parsable --time 30 --output warned.out "$template" "${solve[@]}")
await 60 grep -qs 'protected by' warned.out
scancel --batch --signal USR1 "$job"
await 900 is_over "$job"
grep -q 'stopped by SIGUSR1' warned.out || fail "the warning signal did not reach the supervisor"
[ "$(digest warned.out)" = "$(digest clean.json)" ] || fail "the warned solve has another digest"
echo "template: the warning signal stopped the job, which was requeued and finished"
