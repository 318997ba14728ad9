import importlib.util
import os
import shutil
import signal
import sys
import zlib

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

HAS_EXTENSION = importlib.util.find_spec("rankpump._rust") is not None
MAY_LACK_EXTENSION = not shutil.which("cargo") and not os.environ.get("CI")
ENGINES = ["rust", "python"] if HAS_EXTENSION or not MAY_LACK_EXTENSION else ["python"]


def pytest_configure():
    # A run in the background or under nohup inherits these as ignored, and the command would rightly leave them so.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in ("SIGHUP", "SIGQUIT", "SIGTERM", "SIGTSTP", "SIGUSR1", "SIGUSR2"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    if "rust" in ENGINES and not HAS_EXTENSION:
        raise pytest.UsageError("the Rust extension is missing: build it with `make test`")


def pytest_collection_modifyitems(config, items):
    """Thins out the tests above the engines' layer, if TEST_ONE_ENGINE or TEST_HALF says so. A test's name decides."""

    def is_left_out(item):
        if item.path.parent.name in ("engine", "os"):
            return False
        rest, engine_number = divmod(zlib.crc32(item.originalname.encode()), len(ENGINES))
        engine = item.callspec.params.get("engine") if hasattr(item, "callspec") else None
        if os.environ.get("TEST_ONE_ENGINE") and engine in ENGINES and engine != ENGINES[engine_number]:
            return True
        return os.environ.get("TEST_HALF") not in (None, str(1 + rest % 2))

    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item)])
    items[:] = [item for item in items if not is_left_out(item)]


def pytest_terminal_summary(terminalreporter):
    if "rust" not in ENGINES:
        terminalreporter.write_line("There is no cargo here, so only the Python engine was tested.", yellow=True)


@pytest.fixture(params=ENGINES)
def engine(request, monkeypatch):
    """Chosen through the environment, so that it reaches the launchers that a test starts too."""
    monkeypatch.setenv("RANKPUMP_ENGINE", request.param)
    return request.param


@pytest.fixture
def engines():
    return ENGINES


@pytest.fixture(autouse=True)
def _plain_surroundings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("NO_COLOR", "MASTER_ADDR", "MASTER_PORT", "SLURM_STEP_ID", "PYTHONUNBUFFERED", "RANKPUMP_ENGINE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")


@pytest.fixture(autouse=True)
def _no_pump_is_left_open():
    yield
    if leaving := sys.modules.get("rankpump._pump.leaving"):
        left_open = len(leaving.OPEN_PUMPS)
        leaving.close_open_pumps()
        assert not left_open


@pytest.fixture
def clock():
    """The clock of all deadlines, to turn. It goes on at its usual rate afterwards."""
    from rankpump._util.clock import CLOCK

    yield CLOCK
    CLOCK.set_rate(1)
