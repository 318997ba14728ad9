"""How a `Job` places and starts its ranks: here, under Slurm, or on other hosts by ssh."""
