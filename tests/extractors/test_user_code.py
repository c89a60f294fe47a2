"""Which edits change the key of a user's extractor."""

import re
import sys

import pytest

from pipeline.extractors import registry, user_code

FILES = {
    "pk/__init__.py": "from .inner import exported",
    "pk/inner.py": "def exported(): return 'R-exported'\nUNUSED = 'H-unused'",
    "spaced/part.py": "def used(): return 'R-namespace'\nOTHER = 'H-other'",
    "lazy.py": "LATE = 'R-late'",
    "script.py": """
import dataclasses, functools
import numpy as np
import pk
from spaced import part
from pipeline import api

SETTINGS, SIZE, window = {}, 'R-size', 'R-shadowed'
SETTINGS["k"] = 'R-subscript'
TABLE = np.array([len('R-array')])

@dataclasses.dataclass
class Options:
    level: str

OPTIONS = Options('R-instance')

def make(argument):
    class Mine(api.RowExtractor):
        name, stream, width, SIZE = "mine", "rgb", 1, SIZE
# a comment at the margin: H-comment
        def prepare(self, window, default=SIZE):
            'H-docstring'
            from lazy import LATE
            return [pk.exported(), part.used(), SETTINGS, argument, LATE, helper(), self.kept, TABLE, OPTIONS]

        @functools.cached_property
        def kept(self):
            return window, 'R-property'
    return Mine

if __name__ == "__main__":
    Mine, question = api.register_extractor(make('R-closure')), 'H-question'
    Mine.extra = 'R-attribute'

    @functools.cache
    def helper():
        return 'R-helper'
""",
}
EDITS = re.findall(r"R-(\w+)", "".join(FILES.values()))


def run(script):
    exec(compile(script.read_text(), script, "exec"), names := {"__name__": "__main__"})
    return names


@pytest.fixture
def key_after(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def key(old):
        folder = tmp_path / (old or "first")
        for name, text in FILES.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text.replace(old, "other") if old else text)
        user_code.is_installed.cache_clear()
        with monkeypatch.context() as patch:
            patch.syspath_prepend(folder)
            found = registry.code_version(run(folder / "script.py")["Mine"])
        for module in ("pk", "pk.inner", "spaced", "spaced.part", "lazy"):
            del sys.modules[module]
        return found

    return key


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_that_can_change_the_rows_changes_the_key(edit, key_after):
    assert key_after(f"R-{edit}") != key_after("")


@pytest.mark.parametrize("edit", ["unused", "other", "comment", "docstring", "question"])
def test_a_harmless_edit_does_not(edit, key_after):
    assert key_after(f"H-{edit}") == key_after("")
