"""`mlx.launch` with rankpump in place of its loop. It takes the same arguments."""

import contextlib

from mlx._distributed_utils import launch

import rankpump


def launch_with_pump(command_class, arguments, verbose):
    # Each rank's first line is the path of a file with its pid, which mlx needs to stop it on another host.
    pid_files = rankpump.Handshake("/", hide=True, streams="stdout")
    with rankpump.Pump(rankpump.Console(prefix=""), pid_files) as pump:
        commands = [command_class(*args, **keywords) for args, keywords in arguments]
        for command in commands:
            pump.add(command.process, terminate=command.terminate)
        pump.forward_stdin()
        try:
            with contextlib.suppress(rankpump.HandshakeError):  # that rank's exit is told below
                for line in pid_files.as_completed():
                    commands[line.rank].preprocess_output(f"{line.text}\n", is_stdout=True)
            if any(rank.returncode for rank in pump.as_completed(until="exit")):
                pump.stop()
        except KeyboardInterrupt:
            pump.say("waiting for the ranks to save; press Ctrl-C again to leave them")
        result = pump.wait()
        if result.returncode or verbose:
            pump.say(result.report())
    raise SystemExit(1 if result.returncode else 0)


if __name__ == "__main__":
    assert callable(launch._launch_with_io)
    launch._launch_with_io = launch_with_pump
    launch.main()
