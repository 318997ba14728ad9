"""`rankpump report`."""

import argparse

from rankpump._cli import output
from rankpump._logdir.format.result_file import encode_result, store_result
from rankpump._logdir.reading.earlier_runs import describe_earlier_runs
from rankpump._logdir.reading.job_evidence import trimmed_of
from rankpump._logdir.reading.page import page
from rankpump._logdir.reading.run import open_run
from rankpump._logdir.reading.summary import Summary
from rankpump._logdir.reading.unrecorded import UNRECORDED
from rankpump._os import files


def report(options: argparse.Namespace) -> int:
    run = open_run(options.folder, options.run, output.say)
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
        text = f"{summary.text(describe_earlier_runs(options.folder, run))}\n"
    return output.print_all(text) or int(not summary.has_succeeded) or output.SINK_FAILED * summary.has_lost_logs
