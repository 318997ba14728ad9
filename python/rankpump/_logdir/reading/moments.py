"""Times as users type them for `since` and `until`, and as they are shown."""

import datetime
import re
import time

Moment = str | float | datetime.datetime | None

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_LENGTH = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) *(d|h|min|m|s) *")
_CLOCK = re.compile(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}(?:\.[0-9]+)?))?")


def to_seconds(name: str, moment: Moment, start: float, end: float) -> float | None:
    """Turns a moment into Unix seconds. `start` and `end` are the run's."""
    if isinstance(moment, datetime.datetime):
        return moment.timestamp()
    if not isinstance(moment, str):
        if moment is not None and not (isinstance(moment, int | float) and 0 <= moment < 1 << 40):
            raise ValueError(f"{name} must be text, a datetime or Unix seconds, not {moment!r}")
        return moment
    text = moment.strip()
    try:
        if re.fullmatch(f"(?:{_LENGTH.pattern})+", text.lower()):
            return end - sum(float(number) * _UNITS[unit[0]] for number, unit in _LENGTH.findall(text.lower()))
        if clock := _CLOCK.fullmatch(text):
            return _nearest(datetime.time(int(clock[1]), int(clock[2])), float(clock[3] or 0), start, end)
        if "-" in text:
            return datetime.datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
    except (ValueError, OverflowError, OSError):
        pass
    raise ValueError(f"{name} must be like 03:14, 2026-01-31 03:14:07, or 10m for the last 10 minutes, not {moment!r}")


def _nearest(clock: datetime.time, seconds: float, start: float, end: float) -> float:
    """The last time that the clock showed this during the run, or else the time that is nearest to the run."""
    last_day = datetime.date.fromtimestamp(end)
    days = (last_day + datetime.timedelta(days) for days in (1, 0, -1))
    times = (datetime.datetime.combine(day, clock).timestamp() + seconds for day in days)
    return min(times, key=lambda when: max(start - when, when - end, 0))


def clock(when: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(when))


def date_and_clock(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(when))


def length(seconds: float) -> str:
    if seconds < 60:
        return f"{max(seconds, 0):.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
