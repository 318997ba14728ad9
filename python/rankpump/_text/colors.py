"""Keeps a rank's own colours from running into other ranks' lines."""

from rankpump._text.escapes import COLOR, RESET

_SLOTS = {
    **dict.fromkeys([*range(30, 40), *range(90, 98)], "foreground"),
    **dict.fromkeys([*range(40, 50), *range(100, 108)], "background"),
    **dict.fromkeys((58, 59), "underline colour"),
    **dict.fromkeys((4, 21, 24), "underline"),
    **dict.fromkeys((5, 6, 25), "blink"),
    **dict.fromkeys((3, 23), "italic"),
    **dict.fromkeys((7, 27), "reverse"),
    **dict.fromkeys((8, 28), "hidden"),
    **dict.fromkeys((9, 29), "struck"),
    **dict.fromkeys((53, 55), "overline"),
    1: "bold",
    2: "faint",
}
_SWITCHES_OFF = {23, 24, 25, 27, 28, 29, 39, 49, 55, 59}
_NORMAL_WEIGHT = 22
_EXTENDED = (38, 48, 58)
_EXTENDED_LENGTHS = {"5": 1, "2": 3}


class ColorState:
    """The colours and styles that one stream has switched on."""

    def __init__(self) -> None:
        self.sequence = ""  # switches them on again
        self._slots: dict[str, str] = {}

    def update(self, sequence: str) -> None:
        codes = iter(sequence[2:-1].split(";"))
        for code in codes:
            number = int(code.partition(":")[0][:9] or 0)
            if number in _EXTENDED and ":" not in code:
                mode = next(codes, "")
                code = ";".join([code, mode, *(next(codes, "") for _ in range(_EXTENDED_LENGTHS.get(mode, 0)))])
            if number == 0:
                self._slots.clear()
            elif number == _NORMAL_WEIGHT:
                self._slots.pop("bold", None)
                self._slots.pop("faint", None)
            elif number in _SWITCHES_OFF:
                self._slots.pop(_SLOTS[number], None)
            elif number in _SLOTS:
                self._slots[_SLOTS[number]] = code[:64]
        self.sequence = f"\x1b[{';'.join(self._slots.values())}m" if self._slots else ""

    def confine(self, block: str) -> str:
        """Makes each line switch on the colours that it inherits, and reset them at its end."""
        if "\x1b" not in block:
            return self.sequence + block.replace("\n", f"{RESET}\n{self.sequence}") + RESET if self.sequence else block
        lines = []
        for line in block.split("\n"):
            opening = self.sequence
            for sequence in (sequences := COLOR.findall(line)):
                self.update(sequence)
            lines.append(opening + line + RESET if opening or sequences else line)
        return "\n".join(lines)
