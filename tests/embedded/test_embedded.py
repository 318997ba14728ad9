"""The library in a process that another program has changed: gevent, eventlet or a Jupyter kernel."""

import subprocess

import pytest

from support import PATIENCE, both_engines, script

pytestmark = both_engines

PATCHES = {
    "from gevent import monkey; monkey.patch_all()": "gevent",
    "from gevent import monkey; monkey.patch_all(thread=False)": "gevent",
    "from gevent import monkey; monkey.patch_socket()": None,
    "import eventlet; eventlet.monkey_patch()": "eventlet",
    "import eventlet; eventlet.monkey_patch(socket=True)": None,
}


@pytest.mark.parametrize("patch", PATCHES)
def test_under_gevent_or_eventlet_a_job_works_or_is_refused_by_name(patch):
    program = script(f"{patch}\nimport rankpump; rankpump.run(['echo', 'hi'], timeout=30, cwd='.')")
    done = subprocess.run(program, capture_output=True, text=True, timeout=PATIENCE, check=False)
    if name := PATCHES[patch]:
        assert done.returncode == 1
        assert f"which {name} has replaced" in done.stderr.splitlines()[-1]
    else:
        assert done.returncode == 0
        assert done.stdout == "[0] hi\n"


@pytest.mark.parametrize("patch", PATCHES)
def test_under_gevent_or_eventlet_workers_work_or_are_refused_by_name(patch):
    program = script(f"""
        {patch}
        import multiprocessing, rankpump
        fork = multiprocessing.get_context("fork")
        with rankpump.Pump(rankpump.Console()) as pump:
            pump.start(fork.Process(target=print, args=["hi"])).wait(30)
            pump.flush()
            pump.initializer()
    """)
    done = subprocess.run(program, capture_output=True, text=True, timeout=PATIENCE, check=False)
    name = "gevent" if "gevent" in patch else "eventlet"
    assert done.returncode == 1, done.stderr
    assert f"which {name} has replaced" in done.stderr.splitlines()[-1], done.stderr
    assert done.stdout == ("" if PATCHES[patch] else "[0] hi\n")


def test_a_jobs_output_shows_under_the_notebook_cell_that_runs_it():
    cells = "import rankpump; job = rankpump.Job(['echo', 'hi'])", "job.reconfigure(1); job.wait(); job.close()"
    client = script(f"""
        from jupyter_client.manager import start_new_kernel
        manager, client = start_new_kernel()
        try:
            for number, cell in enumerate({cells!r}):
                show = lambda message: message["msg_type"] == "stream" and print(number, message["content"]["text"])
                client.execute_interactive(cell, output_hook=show, timeout=30)
        finally:
            manager.shutdown_kernel(now=True)
    """)
    assert subprocess.check_output(client, text=True, timeout=PATIENCE).split() == ["1", "[0]", "hi"]
