"""Clock times and amounts of time, as people write them in a question."""

import re
from functools import cache

from num2words import num2words

_CLOCK = r"(?<![\w:.])(?P<clock>\d{1,3}(?::[0-5]\d){1,2}(?:\.\d+)?)(?![\d:]|\s*[ap]\.?m\b)"
_NUMBER = r"\d+(?:\.\d+)?"
# A lone letter is not always a unit of time, as in "the 400 m" and "the 1990s".
_UNIT = r"(?:hours?|hrs?|h|minutes?|mins?|m(?=\s?\d)|seconds?|secs?|(?<!(?:19|20)\d0)s)(?![a-z])"
_SECONDS = {"h": 3600, "m": 60, "s": 1}


def named_seconds(question: str) -> list[float]:
    """In the order in which they are named."""
    found: list[float] = []
    last_unit, last_end, text = 0, 0, _with_digits(question.lower())
    for match in re.finditer(rf"{_CLOCK}|(?<![\d.$])(?P<number>{_NUMBER})[\s-]*(?P<unit>{_UNIT})?", text):
        if match["clock"]:
            found.append(sum(float(part) * 60**place for place, part in enumerate(match["clock"].split(":")[::-1])))
            last_unit = 0
            continue
        unit = _SECONDS[match["unit"][0]] if match["unit"] else 0
        goes_on = last_unit > max(unit, 1) and re.fullmatch(r"[\s,]*(and)?\s*", text[last_end : match.start()])
        if goes_on:  # as the 28 in "2 minutes 28"
            found[-1] += float(match["number"]) * (unit or last_unit / 60)
        elif unit:
            found.append(float(match["number"]) * unit)
        last_unit, last_end = unit, match.end()
    return found


def _with_digits(text: str) -> str:
    """Brings every wording of an amount to the form `number unit`."""
    text = re.sub(rf"(?<!\d[ -])(?<!\d)\b(minute|second) ({_NUMBER})(?![\d:])", r"\2 \1", text)
    text = re.sub(r"\ba hundred\b", "one hundred", text)
    words = _number_words()
    text = re.sub(rf"\b({'|'.join(words)})\b", lambda word: str(words[word[0]]), text)
    text = re.sub(r"(?<!\d )\bminute (\d+)\b(?![\d:]| second)", r"\1 minute", text)
    text = re.sub(rf"\bhalf an? ({_UNIT})", r"0.5 \1", text)
    text = re.sub(r"\b(?:an?|first|last|final|opening) (hour|minute)\b", r"1 \1", text)
    text = re.sub(rf"(\d+) and a half ({_UNIT})", r"\1.5 \2", text)
    text = re.sub(rf"(\d+) ({_UNIT}) and a half", r"\1.5 \2", text)
    return re.sub(rf"\b((?:between|from) {_NUMBER})(\s*(?:and|to|-)\s*{_NUMBER}\s*({_UNIT}))", r"\1 \3 \2", text)


@cache
def _number_words() -> dict[str, int]:
    """The longest first, so that "twenty one" is not read as two numbers."""
    return {spelt: n for n in range(599, -1, -1) for spelt in (num2words(n), num2words(n).replace("-", " "))}
