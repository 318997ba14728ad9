"""Sends orders to the relays. A thread does the writing, so that a stuck srun blocks no caller."""

import contextlib
import os
import queue
import selectors
import threading
import time
from typing import IO

from rankpump._launch.allocation.messages import Credit, Input, Order, Signal
from rankpump._launch.allocation.wire import encode_orders
from rankpump._os import threads

# Every node wakes for each batch, so the more nodes there are, the longer orders are gathered.
_GATHERING_TIME, _GATHERING_PER_NODE = 0.002, 0.00005
_FLUSH_TIME = 2.0
_INPUT_BLOCK = 1 << 18


class Orders:
    def __init__(self, pipe: IO[bytes], nodes: int) -> None:
        self._pipe, self._gathering_time = pipe, _GATHERING_TIME + nodes * _GATHERING_PER_NODE
        self._waiting: queue.SimpleQueue[Order | threading.Event | None] = queue.SimpleQueue()
        self._has_ended = False
        threads.start("orders", self._write)

    def send(self, order: Order) -> None:
        self._waiting.put(order)

    def flush(self) -> bool:
        """Waits a moment for srun to take the orders so far, and says whether it has."""
        self._waiting.put(sent := threading.Event())
        return sent.wait(_FLUSH_TIME)

    def end(self) -> None:
        """Sends EOF, on which the relays stop what is left and exit."""
        self._waiting.put(None)

    def forward_input(self, ranks: dict[int, int]) -> None:
        """Begins to send ranks what comes from pipes. `ranks` has their numbers, by descriptor."""
        threads.start("input", lambda: self._forward(ranks))

    def _forward(self, ranks: dict[int, int]) -> None:
        with selectors.DefaultSelector() as selector:
            for descriptor in ranks:
                selector.register(descriptor, selectors.EVENT_READ)
            while selector.get_map():
                for key, _ in selector.select():
                    self.send(Input(ranks[key.fd], (data := os.read(key.fd, _INPUT_BLOCK)).decode("latin-1")))
                    if not data:
                        selector.unregister(key.fd)
                        os.close(key.fd)
                while not (self._has_ended or self.flush()):  # or input would pile up here
                    pass

    def _write(self) -> None:
        threads.block_io_signals()
        while not self._has_ended:
            batch = [self._waiting.get()]
            time.sleep(self._gathering_time)
            batch += (self._waiting.get() for _ in range(self._waiting.qsize()))
            data = memoryview(encode_orders(_merged([order for order in batch if isinstance(order, tuple)])))
            with contextlib.suppress(OSError):  # srun has ended, which its stdout will show
                while data:
                    data = data[self._pipe.write(data) :]
            self._has_ended = None in batch
            for event in batch:
                if isinstance(event, threading.Event):
                    event.set()
        self._pipe.close()


def _merged(orders: list[Order]) -> list[Order]:
    """Joins all credits, and the same signal for several ranks."""
    merged: list[Order] = []
    taken: dict[str, int] = {}
    for order in orders:
        last = merged[-1] if merged else None
        if isinstance(order, Credit):
            taken |= order.taken
        elif isinstance(order, Signal) and isinstance(last, Signal) and order[:2] == last[:2]:
            last.ranks.extend(order.ranks)
        else:
            merged.append(order)
    return [*merged, Credit(taken)] if taken else merged
