"""Sets of numbers as people write them: 0-4,6-63."""

from collections.abc import Iterable

MOST_NUMBERS = 1 << 20


def show(numbers: Iterable[int], most_runs: int | None = None) -> str:
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    text = ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs[:most_runs])
    left_out = sum(last - first + 1 for first, last in runs[most_runs:]) if most_runs else 0
    return f"{text} and {left_out} more" if left_out else text


def name_ranks(numbers: Iterable[int]) -> str:
    """A subject for a sentence, short whatever the numbers."""
    distinct = set(numbers)
    return f"rank{'s' * (len(distinct) != 1)} {show(distinct, most_runs=5)}"


def expand(text: str) -> list[str]:
    """Lists the numbers, each as wide as the first of its range is written: 08-10 gives 08, 09 and 10."""
    numbers: list[str] = []
    for part in text.split(","):
        first, dash, last = (piece.strip() for piece in part.partition("-"))
        last = last if dash else first
        if not (part.isascii() and first.isdigit() and last.isdigit()) or int(last) < int(first):
            raise ValueError(f"{part!r} is not a number or a rising range such as 4-7")
        if len(numbers) + int(last) - int(first) >= MOST_NUMBERS:
            raise ValueError(f"{text!r} has more than {MOST_NUMBERS:,} numbers")
        numbers += (str(number).zfill(len(first)) for number in range(int(first), int(last) + 1))
    return numbers
