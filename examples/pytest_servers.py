"""A fixture that waits for servers, and attaches what they wrote during a test to that test's failure.

Run `pytest examples/pytest_servers.py`. The second test fails on purpose.
"""

import re
import sys
import urllib.request

import pytest

from rankpump import Callback, Handshake, Pump

SERVER = [sys.executable, "-u", "-m", "http.server", "--bind", "127.0.0.1", "0"]
PORT = re.compile(r"port (\d+)")


@pytest.fixture(scope="session")
def running_servers():
    lines, ready = [], Handshake(PORT)
    with Pump(Callback(lines.append), ready) as pump:
        for label in ("api", "files"):
            pump.spawn(SERVER, label=label)
        ports = {line.label: PORT.search(line.text)[1] for line in ready.wait(timeout=30).values()}
        yield pump, lines, {label: f"http://127.0.0.1:{port}" for label, port in ports.items()}
        pump.stop()


@pytest.fixture
def servers(running_servers, request):
    """Each server's address, by label."""
    pump, lines, addresses = running_servers

    class Attacher:
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_call(self, item):
            pump.flush()  # all that the servers have written until now is in `lines`
            lines.clear()
            try:
                return (yield)
            finally:
                pump.flush()
                item.add_report_section("call", "servers", "\n".join(f"{line.label} | {line.text}" for line in lines))

    request.config.pluginmanager.register(attacher := Attacher())
    yield addresses
    request.config.pluginmanager.unregister(attacher)


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.status


def test_the_front_page(servers):
    assert get(f"{servers['api']}/") == 200


def test_a_page_that_is_missing(servers):
    assert get(f"{servers['files']}/missing") == 200
