"""A run as one page of HTML, which needs no network and no script. All text from the folder is escaped here."""

from collections import defaultdict
from html import escape

from rankpump._logdir.reading.narration import narrate
from rankpump._logdir.reading.summary import AttemptSummary, Summary
from rankpump._logdir.reading.timeline import MARKS, Timeline
from rankpump._results import Result
from rankpump._text.plain import mask_numbers, strip_controls_in_lines
from rankpump._util.ranges import name_ranks

_MOST_ATTEMPTS, _MOST_TEXTS, _MOST_EVENTS = 50, 10, 500

_HEAD = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; --page: #fff; --ink: #1c2128; --soft: #57606a; --panel: #f3f5f7; --silent: #dde2e7;
  --output: #3874b8; --some: #9dbfe3; --failed: #c62828; --victim: #b86e00; --succeeded: #1f7a3a; }
@media (prefers-color-scheme: dark) {
  :root { --page: #14181d; --ink: #e3e8ee; --soft: #9aa5b1; --panel: #1f252c; --silent: #343c46;
    --output: #5b9be0; --some: #35597f; --failed: #ff6b6b; --victim: #f0a83c; --succeeded: #5bc77d; }
}
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--page); max-width: 1040px;
  margin: 24px auto; padding: 0 16px; overflow-wrap: anywhere; }
h1 { font-size: 24px; margin: 0 0 4px; }
h1::first-letter { text-transform: uppercase; }
h2 { font-size: 17px; margin: 24px 0 8px; }
p { margin: 2px 0; color: var(--soft); white-space: pre-wrap; }
pre { font: 13px/1.45 ui-monospace, monospace; background: var(--panel); padding: 10px 12px; margin: 8px 0;
  border-radius: 6px; white-space: pre-wrap; }
summary { cursor: pointer; }
details details { margin-left: 18px; }
svg { width: 100%; font-size: 12px; }
text { fill: var(--soft); }
.label { text-anchor: end; } .time { text-anchor: middle; } .fault { fill: var(--failed); font-weight: 700; }
.grid { stroke: var(--silent); } .restart { stroke: var(--ink); stroke-dasharray: 4 3; }
.silent { color: var(--silent); } .output { color: var(--output); } .some { color: var(--some); }
.failed { color: var(--failed); } .victim { color: var(--victim); } .stopped { color: var(--soft); }
.succeeded { color: var(--succeeded); }
rect, .mark { fill: currentColor; } .mark { stroke: var(--page); stroke-width: 2; paint-order: stroke; }
.mark.failed { stroke: currentColor; stroke-width: 3; }
.key span { margin: 0 5px 0 14px; }
</style>"""

_KEY = {"output": "printing", "some": "some of the ranks printing", "silent": "running, but silent"}
_KEY |= {"failed": "failed", "victim": "lost a peer", "stopped": "stopped", "succeeded": "exit code 0"}


def page(summary: Summary) -> str:
    run = summary.run
    style = "succeeded" if summary.has_succeeded else "stopped" if run.is_running else "failed"
    parts = [_HEAD, f"<title>rankpump: {_text(summary.verdict())}</title>"]
    parts.append(f'<h1 class="{style}">{_text(summary.verdict())}</h1>')
    parts += (f"<p>{_text(line)}</p>" for line in [*summary.facts(), *summary.remarks(), *sorted(run.folder.problems)])
    if report := summary.report():
        parts.append(f"<pre>{_text(report)}</pre>")
    if any(map(run.has_times, run.launchers)) and summary.job.ranks:
        picture = Timeline(summary).svg()
        shown = (style for style in _KEY if f'{style}" ' in picture)
        key = "".join(f'<span class="{style}">{MARKS.get(style, "█")}</span>{_KEY[style]}' for style in shown)
        parts += ["<h2>Ranks against time</h2>", picture, f'<p class="key">{key}</p>']
    if summary.attempts:
        parts += ["<h2>Attempts</h2>", *(_attempt(attempt, summary) for attempt in summary.attempts[-_MOST_ATTEMPTS:])]
    story = [entry for launcher in run.launchers for entry in launcher.story]
    if events := [told.text for told in narrate(story, len(run.launchers) > 1)]:
        heading = f"the last {_MOST_EVENTS} of {len(events):,}" if events[_MOST_EVENTS:] else f"{len(events)} events"
        parts += ["<h2>Events</h2>", _folded(heading, "\n".join(events[-_MOST_EVENTS:]))]
    return "\n".join([*parts, "</html>\n"])


def _attempt(attempt: AttemptSummary, summary: Summary) -> str:
    """Renders an attempt: its report, unless that stands at the top, and its errors and stacks in full."""
    result, parts = Result(attempt.diagnosis), []
    if attempt.diagnosis is not summary.diagnosis and result.outcome != "succeeded":
        parts.append(f"<pre>{_text(result.report())}</pre>")
    for what, texts in (("error", [rank.error for rank in result]), ("stack", [rank.stack for rank in result])):
        groups: dict[str, list[tuple[int, str]]] = defaultdict(list)
        for rank, text in zip(result, texts, strict=True):
            if text:
                groups[mask_numbers(text) if what == "error" else text].append((rank.rank, text))
        for alike in sorted(groups.values(), key=len)[:_MOST_TEXTS]:
            parts.append(_folded(f"the {what} of {name_ranks(number for number, _ in alike)}", alike[0][1]))
        if len(groups) > _MOST_TEXTS:
            parts.append(f"<p>and {len(groups) - _MOST_TEXTS} other {what}s</p>")
    if not parts:
        return f"<div>{_text(attempt.headline())}</div>"
    return f"<details><summary>{_text(attempt.headline())}</summary>{''.join(parts)}</details>"


def _folded(heading: str, text: str) -> str:
    return f"<details><summary>{_text(heading)}</summary><pre>{_text(text)}</pre></details>"


def _text(text: str) -> str:
    return escape(strip_controls_in_lines(text))
