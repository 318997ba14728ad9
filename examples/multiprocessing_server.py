"""A server whose workers are processes of `multiprocessing`. Their output is labelled, and a crash is explained."""

import multiprocessing

from rankpump import Console, Handshake, Pump


def serve(requests, replies):
    print("model loaded")
    for number in iter(requests.get, None):
        replies.put(number * number)


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    requests, replies, ready = context.Queue(), context.Queue(), Handshake("model loaded")
    with Pump(Console("{label} | "), ready) as pump:
        for number in range(2):
            pump.start(context.Process(target=serve, args=(requests, replies)), label=f"worker{number}")
        ready.wait(timeout=60)  # it raises with the worker's last lines if one dies first
        for number in range(4):
            requests.put(number)
        pump.say(f"answers: {sorted(replies.get(timeout=60) for _ in range(4))}", "stdout")
        for _ in range(2):
            requests.put(None)
        pump.wait().check()
