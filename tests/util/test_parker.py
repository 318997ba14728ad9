"""The wait that the Python engine's threads sleep in."""

from rankpump._os.threads import Parker
from support import Background


def test_a_timeout_that_runs_out_within_the_call_still_ends_the_wait():
    def park_briefly():
        for nanoseconds in range(1, 3000):
            parker = Parker()
            parker.unpark()
            parker.park()
            parker.park(nanoseconds * 1e-9)

    Background(park_briefly).result()
