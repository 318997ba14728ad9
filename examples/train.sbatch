#!/bin/bash
#SBATCH --nodes=2

# One launcher for the whole allocation, with two ranks on each node. On GPUs, use `-n gpu`.
# With `exec`, Slurm's signals reach rankpump and not this shell.
exec rankpump run --slurm -n 2 --max-restarts 2 --hang-timeout 1800 --log-dir "logs-$SLURM_JOB_ID" "$@"
