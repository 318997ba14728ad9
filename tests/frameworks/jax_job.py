"""A JAX job on CPUs, in which one rank goes wrong. Usage: jax_job.py FAULT GUILTY_RANK"""

import os
import sys
import time

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
jax.distributed.initialize(f"127.0.0.1:{os.environ['MASTER_PORT']}", size, rank, cluster_detection_method="deactivate")
total = jax.pmap(lambda part: jax.lax.psum(part, "ranks"), axis_name="ranks")


def load_batch():
    open("stuck", "w").close()
    time.sleep(600)


def train():
    for step in range(5):
        if step == 3 and rank == int(sys.argv[2]):
            if sys.argv[1] == "hang":
                load_batch()
            jnp.ones((2, 3)) @ jnp.ones((4, 5))
        print("step", step, total(jnp.ones(1)))


train()
