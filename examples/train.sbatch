#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1

# One launcher on each node, with two ranks each. A failure on one node ends the others.
# After SIGTERM the ranks have as long to save as Slurm allows (KillWait, 30 s by default).
srun --kill-on-bad-exit --output='train-%j-node%n.out' \
  rankpump run -n 2 --log-dir "logs-$SLURM_JOB_ID" "$@"
