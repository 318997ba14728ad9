"""`rankpump report`."""

import argparse

from rankpump._cli import output
from rankpump._logdir import folder_format
from rankpump._logdir.reading import outcome
from rankpump._logdir.reading.run import StoredRun, open_run
from rankpump._logdir.reading.summary import Summary
from rankpump._logdir.reading.unrecorded import UNRECORDED
from rankpump._os import files


def report(options: argparse.Namespace) -> int:
    run = open_run(options.folder, options.run, output.say)
    summary = Summary(run)
    if options.html is not None:
        from rankpump._logdir.reading.page import page  # deferred: the text needs none of it

        html = page(summary).encode(errors="replace")
        try:
            with open(options.html, "wb") as file:
                file.write(html)
        except OSError as error:
            raise files.explain(error, "the page", options.html) from None
    text = _as_json(run, summary) if options.json else f"{summary.text()}\n"
    return output.print_all(text) or int(not summary.has_succeeded) or output.SINK_FAILED * summary.has_lost_logs


def _as_json(run: StoredRun, summary: Summary) -> str:
    last, run_id = outcome.last_attempt(run), None if run.id == UNRECORDED else run.id
    return folder_format.encode_result(
        folder_format.result_fields(summary.result, run_id, last, outcome.trimmed_of(run, last))
    )
