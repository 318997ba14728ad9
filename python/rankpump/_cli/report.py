"""`rankpump report`."""

import argparse
import contextlib
import os

from rankpump._cli import output
from rankpump._logdir.format.paths import RUN_FIELD
from rankpump._logdir.format.result_file import encode_result, store_result
from rankpump._logdir.reading.earlier_runs import describe_earlier_runs
from rankpump._logdir.reading.job_evidence import trimmed_of
from rankpump._logdir.reading.page import page
from rankpump._logdir.reading.run import NoLogsError, StoredRun, open_run
from rankpump._logdir.reading.summary import Summary
from rankpump._logdir.reading.unrecorded import UNRECORDED
from rankpump._os import files


def report(options: argparse.Namespace) -> int:
    folder, *more = options.paths
    if not more and (os.path.isdir(folder) or RUN_FIELD in folder):
        with contextlib.suppress(NoLogsError):
            return _report_on_folder(open_run(folder, options.run, output.say), folder, options)
    return _report_on_other_logs(options)


def _report_on_other_logs(options: argparse.Namespace) -> int:
    from rankpump._otherlogs.report import LogReport  # a log folder's report need not load this reader

    if options.run is not None or options.html is not None:
        raise ValueError(f"--run and --html need one log folder of rankpump's, which {options.paths[-1]} is not")
    log_report = LogReport(options.paths)
    for note in log_report.notes() if options.json else ():
        output.say(note)
    text = encode_result(store_result(log_report.diagnosis, None, 0, {})) if options.json else f"{log_report.text()}\n"
    return output.print_all(text) or 1


def _report_on_folder(run: StoredRun, folder: str, options: argparse.Namespace) -> int:
    summary = Summary(run)
    if options.html is not None:
        html = page(summary).encode(errors="replace")
        try:
            with open(options.html, "wb") as file:
                file.write(html)
        except OSError as error:
            raise files.explain(error, "the page", options.html) from None
    if options.json:
        last, run_id = run.last_attempt(), None if run.id == UNRECORDED else run.id
        text = encode_result(store_result(summary.diagnosis, run_id, last, trimmed_of(run, last)))
    else:
        text = f"{summary.text(describe_earlier_runs(folder, run))}\n"
    return output.print_all(text) or int(not summary.has_succeeded) or output.SINK_FAILED * summary.has_lost_logs
