"""Labelled questions, made by filling the templates in examples.toml."""

import random
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files

_FILLINGS = 6  # of each template
_TIMES = (
    "{m}:{s:02}", "{m}:{s:02}", "0{m}:{s:02}", "{total} seconds", "{total}s", "second {total}", "minute {m}",
    "{m} minutes and {s} seconds", "{m} min {s} sec", "{m}m{s}s", "two minutes", "thirty seconds",
)  # fmt: skip
_AMOUNTS = ("10 seconds", "minute", "two minutes", "thirty seconds", "5 s")


@dataclass(frozen=True)
class Example:
    template: str
    text: str
    subjects: list[range]  # the characters that say what to look for
    labels: dict[str, str]  # form, source and place


def examples() -> list[Example]:
    table = tomllib.loads(files(__package__).joinpath("examples.toml").read_text(encoding="utf-8"))
    fillers, made = _Fillers(table["fillers"], random.Random(0)), []
    for group in table["groups"]:
        labels = {
            "form": group["form"],
            "source": group.get("source", "picture"),
            "place": group.get("place", "anywhere"),
        }
        for template in group["questions"]:
            for filling in range(_FILLINGS if "{" in template else 4):
                source = "sound" if group.get("also_heard") and filling % 5 == 0 else labels["source"]
                text = fillers.fill(template, is_heard=source == "sound")
                text = (text.rstrip("?.") or text) if filling % 2 else text  # as many people type
                made.append(
                    Example(template, re.sub(r"[][]", "", text), list(_spans(text)), labels | {"source": source})
                )
    return made


def _spans(text: str) -> Iterator[range]:
    """Of the bracketed parts, once the brackets are gone."""
    for before, found in enumerate(re.finditer(r"\[.*?]", text)):
        yield range(found.start() - 2 * before, found.end() - 2 * before - 2)


@dataclass
class _Fillers:
    lists: dict[str, list[str]]
    draws: random.Random

    def fill(self, template: str, is_heard: bool) -> str:
        return re.sub(r"{(\w+)}", lambda slot: self._filler(slot[1], is_heard), template)

    def _filler(self, slot: str, is_heard: bool) -> str:
        pick, minutes, seconds = self.draws.choice, self.draws.randrange(10), self.draws.randrange(60)
        if slot == "time":
            return pick(_TIMES).format(m=minutes, s=seconds, total=60 * minutes + seconds)
        if slot == "amount":
            return pick(_AMOUNTS)
        if slot in ("topic", "sound"):
            return f"[{pick(self.lists[f'{slot}s'])}]"
        if slot == "thing" or (slot == "noun" and self.draws.random() < 0.25):
            return f"[{pick(self.lists['sounds' if is_heard else 'things'])}]"
        action = f"{pick(self.lists['subjects'])} {pick(self.lists['actions'])}"
        event, form = pick(self.lists["sound_events"]) if is_heard else action, ("base", "clause", "noun").index(slot)
        return "[" + re.sub(r"\S+/\S+", lambda verb: verb[0].split("/")[form], event) + "]"
