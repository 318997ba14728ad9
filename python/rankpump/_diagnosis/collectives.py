"""Reads what a rank's last output says of its collectives: which one it waited in, and which ranks it accuses."""

import re

from rankpump._diagnosis.origin import CodeLine
from rankpump._model.evidence import Waiting
from rankpump._text.plain import strip_controls

_MOST_NAMED = 64
_NUMBERS = r"(\d{1,9}(?:, ?\d{1,9}){0,63})"
_ACCUSATIONS = (
    r"\(RANK (\d{1,9})\)",  # torch's distributed checkpoint
    r"^/job:\w{1,40}/replica:0/task:(\d{1,9})",  # JAX lists the tasks that did not come
    r"(?:[Ww]ait(?:ing|ed) (?:for|on)|[Ll]ost|[Mm]issing|onnection (?:to|with)|(?:response|reply|answer) from"
    rf"|(?:rror|xception|ailure) (?:with|on|in|from)) (?:rank|peer)s?[ :=\[]{{1,3}}{_NUMBERS}(?![.\d]\d)",
    rf"(?:[Rr]ank|[Pp]eer)s? {_NUMBERS} (?:did not|failed|died|raised|never|went away|is (?:dead|gone|unre)"
    r"|has (?:died|failed|left|exited))",
)
_ACCUSATION = re.compile("|".join(_ACCUSATIONS), re.MULTILINE)
_CALL = re.compile(r"SeqNum=\d{1,18}, OpType=\w{1,40}(?:, NumelIn=\d{1,18})?")
_COUNTS = re.compile(r"ast enqueued (?:NCCL )?work: (-?\d{1,18}),.{0,80}? last completed (?:NCCL )?work: (-?\d{1,18})")
# A group's GUID is the same on all its ranks, while its ID need not be.
_GROUP = re.compile(r"PG GUID (\w{1,64})|\[PG (\d{1,9})[ (]")
# In these, ranks rightly give different sizes or even calls.
_UNEVEN_CALLS = ("ALLTOALL", "SEND", "RECV", "COALESCED")


def accused_in(text: str) -> tuple[int, ...]:
    if not any(word in text for word in ("RANK ", "/task:", "ank", "eer")):
        return ()
    lists = (found[found.lastindex or 0] for found in _ACCUSATION.finditer(text))
    return tuple(sorted({int(number) for numbers in lists for number in numbers.split(",")}))[:_MOST_NAMED]


def read_waiting(frames: list[CodeLine], lines: list[str]) -> Waiting:
    """`frames` are those of the rank's error, the outermost first, and `lines` are its last."""
    waiting = Waiting()
    if own := [frame for frame in frames if frame.is_users]:
        file, line, function, code = own[-1]
        waiting = Waiting(strip_controls(f"{file}:{line} in {function}"), strip_controls(code))
    for text in lines:
        if not waiting.call and (call := _CALL.search(text)) and not any(kind in call[0] for kind in _UNEVEN_CALLS):
            waiting = waiting._replace(call=call[0])
        if waiting.entered is None and (counts := _COUNTS.search(text)):
            group = "".join(found.groups("")) if (found := _GROUP.search(text)) else ""
            waiting = waiting._replace(group=group, entered=int(counts[1]), completed=int(counts[2]))
    return waiting
