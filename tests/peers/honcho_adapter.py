"""`honcho` with rankpump in place of its manager, its helper processes and its printer. It takes the same arguments."""

import signal
import subprocess
import time

from honcho import command

import rankpump


class PumpManager:
    def __init__(self, printer):
        self.returncode = None
        self._has_prefix, self._color = printer.prefix, "auto" if printer.colour else "never"
        self._programs = {}
        self._shown = []

    def add_process(self, name, cmd, quiet=False, env=None, cwd=None):
        self._programs[name] = {"args": cmd, "env": env, "cwd": cwd}
        self._shown += [] if quiet else [name]

    def loop(self):
        width = max(map(len, ["system", *self._programs]))
        prefix = f"{{time}} {{label:{width}}} | " if self._has_prefix else ""

        def say(text):
            pump.say(f"{time.strftime('%X')}     {'system':{width}} | " * self._has_prefix + text, "stdout")

        def on_signal(number, frame):
            say(f"{signal.Signals(number).name} received")
            self.returncode = 128 + number
            pump.stop(wait=False)

        with rankpump.Pump(rankpump.Console(prefix, color=self._color, ranks=self._shown)) as pump:
            for name, program in self._programs.items():
                rank = pump.spawn(**program, label=name, shell=True, stdin=None, stderr=subprocess.STDOUT)
                say(f"{name} started (pid={rank.pid})")
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, on_signal)
            for rank in pump.as_completed():
                say(f"{rank.label} stopped (rc={rank.returncode})")
                self.returncode = rank.returncode if self.returncode is None else self.returncode
                pump.stop(wait=False)


if __name__ == "__main__":
    assert callable(command.Manager)
    command.Manager = PumpManager
    command.main()
