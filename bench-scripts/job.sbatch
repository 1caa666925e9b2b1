#!/bin/bash
# Runs an ftrma job to its end across as many allocations as it takes:
#
#   sbatch --nodes 9 --time 12:00:00 job.sbatch pcg --poisson 2000 -n 256 --spare-nodes 1
#
# ftrma stops by itself ahead of the allocation's end. The signal is for when Slurm ends the job
# sooner. Checkpoints go to FTCORE_CHECKPOINT_DIR, which all nodes must share.
#
#SBATCH --job-name=ftrma
#SBATCH --exclusive
#SBATCH --no-kill
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

# A requeued job keeps its id, and so its directory.
export FTCORE_CHECKPOINT_DIR=${FTCORE_CHECKPOINT_DIR:-$PWD/checkpoints-$SLURM_JOB_ID}
export FTCORE_RESUME=true
most_requeues=${MOST_REQUEUES:-100}

# The shell runs a trap only between commands, so the supervisor runs in the background.
"${FTRMA:-ftrma}" "$@" &
supervisor=$!
trap 'kill -USR1 "$supervisor"' USR1
# scancel must end the job for good, and Slurm requeues a preempted one by itself.
trap 'most_requeues=0; kill -TERM "$supervisor"' TERM

# A trap interrupts the wait. Waiting again gives the supervisor's own status.
while kill -0 "$supervisor" 2>/dev/null; do wait "$supervisor"; done
wait "$supervisor"
status=$?

if [ "$status" -eq 75 ] && [ "${SLURM_RESTART_COUNT:-0}" -lt "$most_requeues" ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
