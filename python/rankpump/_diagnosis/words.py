"""Says what a line of output speaks of: a timeout, a peer, a hardware fault and so on. It knows no rank and no job."""

import functools
import re
from collections.abc import Iterable
from typing import Literal

from rankpump._diagnosis.peer_texts import PHRASES, Meaning

Topic = Literal[
    "trouble",
    "notice",
    "no answer",
    "long wait",
    "lost connection",
    "gone",
    "mismatch",
    "other ranks",
    "collectives",
    "outside",
    "data ended",
    "service",
    "hard fault",
    "local matter",
    "status code",
]
Signs = frozenset[Topic | Meaning]

_LONGEST_LINE = 1000

# These are tried on lower-case words, with CamelCase and snake_case split up, and with 0 in place of each digit.
_TOPICS: dict[Topic, str] = {
    "trouble": (
        r"err(?:or|no)|fail|fatal|abort|exception|severe|panic|caught|exceed|due to|cannot|unable"
        r"|\b[ef]0{3,4} |\[[ef] "  # the levels of C++ loggers
    ),
    # NCCL calls its errors warnings.
    "notice": r"\[w0* |^w0{4} |(?<!nccl )\bwarn(?:ing)?\b|\binfo\b|\bdebug\b|retrying|will retry|retry loop",
    "no answer": (
        r"tim(?:ed|ing) ?out|deadline|unresponsive|no (?:response|answer|reply|heartbeat|ack)"
        r"|(?:timer|lease|wait) expired"
        r"|(?:not|n't|never) (?:respond|answer|arriv|repl[yi]|join|acknowledg|reach|show up|check in|report)"
    ),
    # Healthy ranks print these too, so they count only in an error. A timeout with a value is a setting.
    "long wait": (
        r"time ?out(?!(?:\(ms\)| is| of| to)?\W{1,4}0)|\bstuck\b|\bstall(?:ed)?\b|\bh[au]ng(?:s|ing)?\b(?! up)"
        r"|no progress|(?:gave|giving) up|waited"
    ),
    "lost connection": (
        r"(?:connection|socket|link|channel|endpoint)\b.{0,40}\b(?:closed|reset|refused|lost|abort|broke|drop|down\b)"
        r"|(?:closed|lost|dropped|broken) .{0,30}(?:connection|link|socket|contact|channel)|connection error"
        r"|broken pipe|unreachable|no route|disconnect|not connected|h[au]ng ?up|retry (?:count )?exceeded"
        r"|(?:n't|not|unable to|failed to) (?:connect|reach)\b"
    ),
    # These are a loss only if they are said of another rank.
    "gone": (
        r"\b(?:gone|went away|vanished|died|dead|left(?! on)|lost|exited|departed|crashed|aborted|shut ?down"
        r"|unavailable|closed|evicted|dropped|offline|missing|no longer)\b"
    ),
    "mismatch": r"mismatch|inconsistent|(?:not|n't) match|disagree|desync|out of sync",
    "other ranks": (
        r"(?<!reset by )\bpeers?\b|\b(?:neighbou?r|leader|coordinator|partner|quorum)\b"
        r"|\b(?:member|replica) (?:0|group)"
        r"|(?:with|from|to|waiting for) (?:rank|node|replica)s? \W?0|remote (?:error|side|call|target|memory)"
        r"|(?:other|one|one of the|some|master|remote) (?:rank|process|task|worker|node|host|replica|member|partic)"
    ),
    "collectives": (
        r"collective|\ball ?(?:reduce|gather|to ?all)|reduce ?scatter|barrier|\bbcast|communicat|\bcomms?\b|rendezvous"
        r"|ccl\b|gloo|\bc00d\b|\bp?mpi|\buc[xc]\b|rdma|infiniband|shmem|horovod|\[ring\]|\brpc\b|coordination"
        r"|process ?group|distributed[. ](?:dist|service|runtime)|watchdog|heartbeat|\bi?recv\b"
        r"|launch failure"  # a kernel that gives up waiting for a peer ends like this
    ),
    # These leave open whether something outside the rank has brought its error about.
    "outside": (
        r"socket|connection|network (?:error|is|fail|issue)|time ?out|expired|after 0+ ?(?:s|sec\w*|ms|min\w*)\b"
        r"|\b(?:tcp|link|transport|endpoint|handshake|world(?! size)|cancell?ed|revoked|poison\w*|torn down)\b"
    ),
    "data ended": (
        r"\beof\b|end of (?:file|stream)|ran out of input|short read|incomplete read|prematurely|requires a buffer"
        r"|was truncated|expecting value: line 0 column 0 \(char 0\)"
    ),
    "service": r"\bhttps?\b(?!://)|\burl\b|download|upload|\bssl\b|database|license server",
    "hard fault": (
        r"out.of.(?:\w+ )?memory|\boom\b|(?:not|n't|failed to|unable to) allocate|bad alloc|memory error"
        r"|resource exhausted|no space left|quota exceeded|input/output error|too many open files"
        r"|\becc\b|\bxid\b|off the bus|hardware|illegal (?:memory|instruction|address)|misaligned|memory access fault"
        r"|device.side assert\b|assertion (?:.{1,300} )?fail|segmentation|segfault|sig(?:segv|bus|fpe|ill)|bus error"
        r"|double free|invalid pointer|stack smashing|corrupted (?:size|double|top)"
    ),
    # What a rank deals with by itself: its tensors, files, settings and device.
    "local matter": (
        r"\b(?:shapes?|dim(?:ension)?s?|dtype|index|indices|bounds?|nan|finite|overflow|divi[sd]\w+|grad(?:ients?)?"
        r"|(?<!end of )files?|directory|path|permission|data ?set|tokeniz\w+|pars(?:e|er|ing)|syntax|validation"
        r"|argument|parameter|usage|(?:mis)?config\w*|import|cuda error|cudnn|cublas|hip error|triton|compil\w+"
        r"|bad address|in use|out of range|unsupported|not (?:supported|implemented))\b"
    ),
    # A library's tag, or a bare number, in place of an explanation.
    "status code": (
        r"(?:error|exception|what\(\)): +\[(?!errno|enforce)[\w -]{1,20}\] "
        r"|\b(?:status|code|rc|ret|error)[ =:(]{1,3}-?0"
    ),
}
_PATTERNS = {topic: re.compile(pattern) for topic, pattern in _TOPICS.items()}

# The patterns are slow. So a line of ordinary output is tried only if it has one of these, which few do.
_LOSS_STEMS = (
    *("timed", "timeout", "time out", "timing out", "deadline", "respon", "answer", "heartbeat", "stuck", "expired"),
    *("connect", "socket", "broken", "unreach", "errno", "lost", "peer", "remote", "terminated", "shut", "died"),
    *("abort", "mismatch", "truncat", "failed", "exited", "no longer"),
)
_TROUBLE_STEMS = (
    *_LOSS_STEMS,
    *("err", "fail", "fatal", "exce", "severe", "panic", "cannot", "unable", "n't ", "did not", "of memory", "fault"),
    *("double free", "corrupt", "no space", "illegal", "link"),
)

# Linux and macOS number these differently.
_ERRNOS = {
    **dict.fromkeys(("32", "54", "104", "57", "107", "61", "111", "65", "113"), "connection lost"),
    **dict.fromkeys(("60", "110"), "timed out"),
    "12": "out of memory",
    "14": "bad address",
}
_ERRNO = re.compile(r"(?<=errno)[ =:]{1,2}(\d{1,3})\b")
_WORD_BREAK = re.compile(r"_|(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])")
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)


def signs_in(line: str) -> Signs:
    line = line[:_LONGEST_LINE]
    if "errno" in line:
        line = _ERRNO.sub(lambda number: f"{number[0]} {_ERRNOS.get(number[1], '')}", line)
    return signs_in_masked(line.translate(_DIGITS_TO_ZERO))


def signs_in_all(lines: Iterable[str]) -> Signs:
    return frozenset().union(*map(signs_in, lines))


def may_tell_of_loss(line: str) -> bool:
    return any(map(line[:_LONGEST_LINE].lower().__contains__, _LOSS_STEMS))


def may_tell_of_trouble(line: str) -> bool:
    return any(map(line[:_LONGEST_LINE].lower().__contains__, _TROUBLE_STEMS))


@functools.lru_cache(maxsize=1024)
def signs_in_masked(line: str) -> Signs:
    """The lines of a job's ranks mostly differ only in digits, so this seldom has to work."""
    meanings = {meaning for meaning, phrases in PHRASES.items() if any(re.search(one, line) for one in phrases)}
    if "to be ignored" in meanings:
        return frozenset()
    words = _WORD_BREAK.sub(" ", line).lower().strip()
    return frozenset({*meanings, *(topic for topic, pattern in _PATTERNS.items() if pattern.search(words))})
