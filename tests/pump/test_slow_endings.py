"""On the way out, a sink that is making progress gets everything, and every long wait says what it is for."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from rankpump import Callback, Capture, Pump, run
from support import (
    PATIENCE,
    Background,
    Gate,
    await_files,
    both_engines,
    eventually,
    fast_clock,
    fast_rankpump,
    linux_only,
    numbered,
    py,
    read_pid,
    script,
    started,
    unix_only,
    with_descendant,
)

pytestmark = both_engines


@unix_only("such signals")
@pytest.mark.parametrize("cause", ["SIGTERM", "SIGINT", "SIGHUP", "timeout"])
def test_a_slow_pipe_gets_every_line_after(cause):
    flags = ["--timeout", "40"] * (cause == "timeout")
    args = [*fast_rankpump(10), "run", "--prefix=", *flags, *py("numbered(20_000); touch('said'); hang()")]
    with started(args, bufsize=0) as launcher:
        await_files("said")
        if cause != "timeout":
            launcher.send_signal(getattr(signal, cause))
        output = b""
        while piece := launcher.stdout.read(1 << 16):  # 1.3 MB/s, or 130 kB/s on the launcher's clock
            output += piece
            time.sleep(0.05 if cause != "timeout" else 0.17)
    assert output == numbered(20_000)


ENDINGS = {
    "exit in a with": "with pump: pump.spawn(args).wait(); sys.exit(0)",
    "exception in a with": "with pump: pump.spawn(args).wait(); 1 / 0",
    "close": "pump.spawn(args).wait(); pump.close()",
    "the interpreter's exit": "pump.spawn(args).wait()",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_slow_callback_gets_every_line_at(ending):
    slow = "lambda line: (time.sleep(0.03), print(line.text))"  # 15 s for all, on the launcher's clock
    setup = f"import rankpump\n{fast_clock(10)}args = {py('numbered(50)')!r}\n"
    setup += f"pump = rankpump.Pump(rankpump.Callback({slow}))"
    done = subprocess.run(script(f"{setup}\n{ENDINGS[ending]}"), capture_output=True, timeout=PATIENCE)
    assert done.stdout.splitlines() == numbered(50).splitlines()
    assert b"to take the last output" in done.stderr


def test_a_close_gives_up_on_a_sink_that_is_stuck(clock, caplog):
    pump = Pump(stuck := Callback(gate := Gate(), raw=True), capture := Capture())
    pump.spawn(py("numbered(5000)")).wait()
    clock.set_rate(20)
    pump.close()
    gate.open()
    assert list(pump.snapshot().lost) == [stuck]
    assert capture.stdout(0) == numbered(5000)
    assert "it had not taken them when the pump closed" in caplog.text


def test_a_sinks_failure_is_logged_when_it_happens(caplog):
    pump = Pump(Callback(lambda line: 1 / 0))
    pump.spawn(py("out('line\\n'); await_file('go')"))
    eventually(lambda: "has failed, and loses the output from now on: ZeroDivisionError" in caplog.text)
    Path("go").touch()
    pump.stop()
    pump.close()
    assert caplog.text.count("has failed") == 1


@unix_only("bash")
def test_a_scripts_slow_filter_gets_its_lines_out():
    result = run(["bash", "-c", "exec > >(sleep 3; cat); seq 1000"], sinks=[capture := Capture()])
    assert capture.stdout(0).split() == [b"%d" % number for number in range(1, 1001)]
    assert result.complete


def test_the_grace_names_the_process_that_holds_the_pipe(clock, caplog):
    holder = with_descendant("touch('pid', os.getpid()); await_file('go')", "await_file('pid'); os._exit(0)")
    with Pump() as pump:
        pump.spawn(holder).wait(until="exit")
        clock.jump(2)
        eventually(lambda: "for the output of rank 0 to end: it is held open by" in caplog.text)
        assert (f"(pid {read_pid('pid')})" if sys.platform == "linux" else "another process") in caplog.text
        Path("go").touch()


@linux_only
def test_the_grace_tells_a_launcher_that_has_kept_the_write_end(clock, caplog):
    read_end, write_end = os.pipe()
    with Pump() as pump:
        pump.add_pipes(read_end).finish(0)
        clock.jump(2)
        eventually(lambda: "it is held open by the launcher itself" in caplog.text)
        os.close(write_end)


def test_an_added_rank_is_read_for_minutes_after_ctrl_c(clock, caplog):
    def interrupted():
        with Pump(capture) as pump:
            pump.add(process)
            raise KeyboardInterrupt

    capture = Capture()
    with started(py("await_file('go'); out('saved')")) as process:
        launcher = Background(interrupted)
        eventually(lambda: clock.jump(0.05) or caplog.text.count("for rank 0 to end") == 2)
        Path("go").touch()
        with pytest.raises(KeyboardInterrupt):
            launcher.result()
    assert capture.stdout(0) == b"saved"
