#!/bin/bash
# The full experiments on a Slurm cluster, from the root of a checkout after `make benchmarks`:
#
#   sbatch --nodes 18 --time 12:00:00 bench-scripts/reproduce.sbatch results [EXPERIMENT]...
#
# Allow for 640 processes, a core each. The directory must be shared by all nodes. A job that runs out
# of time continues where it stopped when it is submitted again.
#
#SBATCH --job-name=ftrma-experiments
#SBATCH --exclusive
#SBATCH --no-kill
exec bench-scripts/reproduce.sh full "$@"
