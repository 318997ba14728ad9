"""Masks the secrets in a command and in the texts that repeat them, since log folders get passed around."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from rankpump._logdir.format import codec

_T = TypeVar("_T")
MASK = "..."

_SHORTEST_REPEATED = 6  # a shorter secret would match other words
_ENOUGH_TO_JUDGE = 100  # of a value; to look at all of each would take quadratic time

_VALUE = re.compile(r""""[^"\n]*"|'[^'\n]*'|(?:\\ |[^\s"'`;&|)])+""")
_FIELD_VALUE = re.compile(r"""\\?"[^"\n]*"|'[^'\n]*'|[^\s"',}]+""")
_NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,100})"
_WHOLE_SETTING = re.compile(rf"\+{{0,2}}{_NAME}=(?P<value>.+)", re.DOTALL)
_FLAG = re.compile(r"--.*|-[a-z][a-z_-]*(?:=.*)?|-\w{0,4}", re.DOTALL)  # a value may begin with a dash too
_ANOTHER_COMMAND = re.compile(r"[\s;&|]")
_NAMED = [  # what comes before a value, and the value
    (re.compile(rf"{_NAME}="), _VALUE),
    (re.compile(rf"""{_NAME}(?:["']\])? ?= ?(?=["'])"""), _VALUE),  # as in Python code
    (re.compile(rf"""(?=-){_NAME}["']?(?:[ \t]|\\\r?\n)+(?![-\s]|["']-|\\\s)"""), _VALUE),
    (
        re.compile(rf"""{_NAME}\\?["']?:(?!//)[ \t]*(?:(?i:bearer|basic|token)[ \t]+)?"""),
        _FIELD_VALUE,
    ),  # a header, or JSON
]
_UNNAMED = [
    re.compile(r"://[^\s/:@]*:(?!\d{1,5}/)(?P<value>[^\s/]+|[^\s@]{1,200})@"),
    re.compile(r"://(?P<value>[\w-]{20,})@"),
    re.compile(r"(?<!\S)(?:-u|--user)[ =][\"']?[^\s:]+:(?!\d+(?!\S))(?P<value>[^\s\"'$][^\s\"']*)"),
    re.compile(r"[?&](?i:key|sig|signature|x-\w+-signature)=(?P<value>[^\s\"'&]+)"),
    re.compile(
        r"(?<![\w-])(?P<value>(?:hf_|gh[opsu]_|github_pat_|glpat-|sk-|xox[abp]-|AKIA|eyJ)(?=[\w.-]{16})[\w.-]+)"
    ),
]

_SECRET_ENDING = re.compile(
    r"(?:password|passwd|passphrase|secrets?|secretkeybase|apikeys?|credentials?|authorization)$"
)
# These words are secrets unless one of those beside them comes first, as in `--eos-token` and `--second-pass`.
_USUALLY_SECRET = ("token", "auth", "cookie", "pass", "pwd", "pat")
_HARMLESS_PREFIXES = {"bos", "eos", "pad", "unk", "sep", "cls", "mask", "start", "end", "stop", "special", "image"}
_HARMLESS_PREFIXES |= {"next", "per", "max", "min", "num", "first", "second", "last", "single", "multi", "no"}
_HARMLESS_PREFIXES |= {"forward", "backward"}
# `--sort-key` is more common than a secret key, so that word needs one of these, capitals, or a random value.
_PREFIXES_OF_SECRET_KEYS = {"api", "access", "secret", "private", "auth", "account", "license", "master", "signing"}
_PREFIXES_OF_SECRET_KEYS |= {"encryption", "app", "client", "service", "subscription", "wandb", "openai", "hf"}
_PLAIN_VALUE = re.compile(r"[\d.]{1,4}|true|false|none", re.IGNORECASE)
_RANDOM_VALUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z\d+/=-]{20,}")


class Secrets:
    """Remembers the secrets that it has seen. One thread gives it commands and variables, and any may give texts."""

    def __init__(self) -> None:
        self._known: tuple[str, ...] = ()  # the longest first

    def mask_command(self, words: list[str]) -> list[str]:
        """Masks the secrets in a command. After `env`, the values of all variables go, whatever their names."""
        masked = [self._mask_word(before, word) for before, word in zip(["", *words], words, strict=False)]
        if words and os.path.basename(words[0]) == "env":
            for place, word in enumerate(masked):
                masked[place] = re.sub(r"^(\w+=).*", rf"\1{MASK}", word, flags=re.DOTALL)
        return list(map(self.mask_repeats, masked))

    def note_variables(self, variables: Mapping[Any, Any]) -> None:
        """Remembers the secrets among them, since an error may quote one."""
        for name, value in (map(os.fsdecode, pair) for pair in variables.items()):
            is_file = os.path.isabs(value) and os.path.exists(value)  # as in GOOGLE_APPLICATION_CREDENTIALS
            self._remember([value] if _is_secret(name, value) and not is_file else _unnamed_secrets(value))

    def mask_repeats(self, value: _T) -> _T:
        """Masks the known secrets in a text, or in all the texts of a record."""
        return codec.map_texts(self._mask_known, value) if self._known else value

    def _mask_known(self, text: str) -> str:
        for secret in self._known:
            text = text.replace(secret, MASK)
        return text

    def _mask_word(self, before: str, word: str) -> str:
        setting = _WHOLE_SETTING.fullmatch(word)
        is_value = before.startswith("-") and "=" not in before and not _FLAG.fullmatch(word)
        if is_value and _is_secret(before, word):
            masked, found = MASK, [word]
        elif setting and _is_secret(setting["name"], setting["value"]) and not _is_script(before, word):
            masked, found = word[: setting.start("value")] + MASK, [setting["value"]]
        elif before in ("-u", "--user"):
            masked, found = _mask_line(f"{before} {word}")
            masked = masked.removeprefix(f"{before} ")
        else:
            masked, found = _mask_line(word)
        self._remember(found)
        return masked

    def _remember(self, secrets: list[str]) -> None:
        if new := {secret for secret in secrets if len(secret) >= _SHORTEST_REPEATED}.difference(self._known):
            self._known = tuple(sorted({*self._known, *new}, key=len, reverse=True))


def mask_line(text: str) -> str:
    """Masks the secrets in a launcher's error, which may quote a command that never started."""
    return _mask_line(text)[0]


def _is_script(before: str, word: str) -> bool:
    """Says whether a word is a script, as in `sh -c 'KEY=x python a.py'`, where more than a value follows `=`."""
    return bool(re.fullmatch(r"-[a-z]*c", before) and _ANOTHER_COMMAND.search(word))


def _mask_line(text: str) -> tuple[str, list[str]]:
    """Masks a text that may be a script of many words. It gives the secrets too."""
    spans = [found.span("value") for pattern in _UNNAMED for found in pattern.finditer(text)]
    spans += (span for before, value in _NAMED for span in _named_secrets(text, before, value))
    pieces, done = [], 0
    for start, end in sorted(spans):
        pieces += [text[done:start], MASK] if start >= done else []
        done = max(done, end)
    return "".join([*pieces, text[done:]]), [text[start:end].strip("\\\"'") for start, end in spans]


def _unnamed_secrets(text: str) -> list[str]:
    return [found["value"] for pattern in _UNNAMED for found in pattern.finditer(text)]


def _named_secrets(text: str, before: re.Pattern[str], value: re.Pattern[str]) -> Iterator[tuple[int, int]]:
    done = 0
    while named := before.search(text, done):
        done = named.end()
        if _is_secret(named["name"], _start_of(value, text, done)) and (found := value.match(text, done)):
            yield found.span()
            done = found.end()


def _start_of(value: re.Pattern[str], text: str, place: int) -> str:
    """Gives enough of the value at this place to judge it, even if its closing quote is far away."""
    found = value.match(text, place, place + _ENOUGH_TO_JUDGE)
    return found[0] if found else text[place : place + _ENOUGH_TO_JUDGE].strip()


def _is_secret(name: str, value: str) -> bool:
    value = value.strip("\"'")
    words: list[str] = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not words or not value or re.fullmatch(r"\$\{?[A-Z_]+\}?", value):  # a variable's name gives nothing away
        return False
    last, earlier = words[-1], words[-2] if words[1:] else ""
    if _SECRET_ENDING.search("".join(words)):
        return words[0] != "no"
    if _PLAIN_VALUE.fullmatch(value):
        return False
    if last == "key":
        return earlier in _PREFIXES_OF_SECRET_KEYS or name.isupper() or bool(_RANDOM_VALUE.fullmatch(value))
    return (last in _USUALLY_SECRET or last.endswith("token")) and earlier not in _HARMLESS_PREFIXES and name != "PWD"
