"""`slurm=True`: one launcher for a whole Slurm allocation, with a relay on each node. `_relay` is the other end."""
