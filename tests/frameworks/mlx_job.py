"""A job on mlx's ring, in which one rank goes wrong. Usage: mlx_job.py FAULT GUILTY_RANK"""

import sys
import time

import mlx.core as mx

world = mx.distributed.init(backend="ring", strict=True)
for step in range(5):
    if step == 3 and world.rank() == int(sys.argv[2]):
        if sys.argv[1] == "hang":
            open("stuck", "w").close()
            time.sleep(600)
        mx.ones((2, 3)) @ mx.ones((4, 5))
    mx.eval(mx.distributed.all_sum(mx.ones(4)))
    print("step", step)
