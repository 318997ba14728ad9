"""What `torchrun --logs-specs rankpump` loads. It is the only module that imports torch, and no other imports it."""

import atexit
import itertools
import os
import sys
from typing import Any

from torch.distributed.elastic.multiprocessing import api  # type: ignore[import-not-found]

from rankpump._os.abilities import HAS_POSIX_SHELL
from rankpump.compat._under_torchrun import LocalConsole, TorchrunPump

_UNSUPPORTED = ("--run-path", "--duplicate-stdout-filters", "--duplicate-stderr-filters")
_BEFORE_THE_SCRIPT = ("-m", "--module", "--no-python", "--no_python")


class LogsSpecs(api.LogsSpecs):  # type: ignore[misc]
    def __init__(
        self,
        log_dir: str | None = None,
        redirects: Any = api.Std.NONE,
        tee: Any = api.Std.NONE,
        local_ranks_filter: set[int] | None = None,
    ) -> None:
        super().__init__(log_dir, redirects, tee, local_ranks_filter)
        self._log_dir = None if log_dir == os.devnull else log_dir
        self._pump: TorchrunPump | None = None
        if not HAS_POSIX_SHELL:
            sys.exit("rankpump: --logs-specs rankpump does not work on Windows: use `rankpump run`")
        _refuse_unsupported_flags()

    @property
    def root_log_dir(self) -> str:
        return self._log_dir or os.devnull

    def reify(self, envs: dict[int, dict[str, str]]) -> Any:
        """Makes an attempt's pipes. torchrun calls it before each, with the variables of each local rank."""
        if not (pump := self._pump):
            try:
                pump = self._pump = TorchrunPump(LocalConsole(self._shows), self._log_dir, envs[0])
            except OSError as error:  # torchrun would bury it in a traceback
                sys.exit(f"rankpump: {error}")
            atexit.register(pump.close)
        pump.begin_attempt(envs)
        stdouts, stderrs, errors = (
            {rank: pump.path(rank, name) for rank in envs} for name in ("stdout", "stderr", "json")
        )
        for rank, env in envs.items():
            env["TORCHELASTIC_ERROR_FILE"] = errors[rank]  # where `@record` leaves an error for torchrun's summary
        return api.LogsDest(stdouts=stdouts, stderrs=stderrs, error_files=errors)

    def _shows(self, local_rank: int, stream: str) -> bool:
        """Says whether a stream is shown. Without a log folder --redirects hides nothing, or it would be lost."""
        bit = api.Std.OUT if stream == "stdout" else api.Std.ERR
        is_redirected, is_teed = (
            api.to_map(flag, local_rank + 1)[local_rank] & bit for flag in (self._redirects, self._tee)
        )
        is_only_logged = self._log_dir and is_redirected and not is_teed
        return not is_only_logged and (not self._local_ranks_filter or local_rank in self._local_ranks_filter)


def _refuse_unsupported_flags() -> None:
    """Exits if torchrun has a flag that needs regular files. Only its command line shows those flags."""
    own_words = itertools.takewhile(
        lambda word: not word.endswith(".py") and word not in _BEFORE_THE_SCRIPT, sys.argv[1:]
    )
    if flag := next((word for word in own_words if word.replace("_", "-").partition("=")[0] in _UNSUPPORTED), None):
        sys.exit(
            f"rankpump: {flag} cannot be used with --logs-specs rankpump, which gives torchrun pipes and not files"
        )
