"""The rankpump on each node of a job with `slurm=True`. It decides nothing: the launcher does."""
