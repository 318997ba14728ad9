#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1

# One launcher on each node, with two ranks each. A failure on one node ends the others.
# After SIGTERM the ranks have 30 s to save, which is what Slurm allows by default (KillWait).
srun --kill-on-bad-exit --output='train-%j-node%n.out' \
  rankpump run -n 2 --stop-timeout 30 --log-dir "logs-$SLURM_JOB_ID" "$@"
