"""Over random histories of a project's files, a dialogue never gets another file's rows."""

import json
import random
import shutil
from collections import defaultdict
from itertools import product

import pytest

from pipeline.catalogue.lookup import _required
from pipeline.catalogue.update import CatalogueUpdate, find_videos
from pipeline.data.dialogues import Dialogue
from pipeline.data.errors import UserError
from pipeline.data.files import file_sha256
from pipeline.workspace import Workspace

FOLDERS, STEMS, EXTENSIONS = ["day1", "day2", "day3"], ["1", "2"], [".mp4", ".mov"]
FILES = [f"{folder}/{stem}{extension}" for folder, stem, extension in product(FOLDERS, STEMS, EXTENSIONS)]


class Project:
    """The files are a few bytes each: the catalogue never decodes them, and rows are keyed by their content."""

    def __init__(self, root, seed):
        self.root, self.draws = root, random.Random(seed)
        self.once_held = defaultdict(set)  # by file, every content that it has had
        self.stored, self.extracted, self.catalogued = set(), set(), {}
        for folder in FOLDERS:
            (root / folder).mkdir(parents=True)
            (root / folder / "dialogs.json").write_text(json.dumps([]))

    def now(self):
        return {file: file_sha256(self.root / file) for file in FILES if (self.root / file).exists()}

    def step(self):
        present, target = list(self.now()), self.root / self.draws.choice(FILES)
        source = self.root / self.draws.choice(present) if present else target
        action = self.draws.choice(["add", "copy", "move", "replace", "delete", "extract", "extract", "project"])
        if action in ("add", "replace") or not present:
            (target if action == "add" else source).write_bytes(self.draws.randbytes(8))
        elif action in ("copy", "move") and source != target:
            (shutil.copy if action == "copy" else shutil.move)(source, target)
        elif action == "delete":
            source.unlink()
        elif action == "extract":
            self.extract(self.draws.choice([source.parent, source.parent, self.root]))
        elif action == "project":
            there = self.root.with_name(self.draws.randbytes(4).hex())
            self.root = self.draws.choice([shutil.copytree, shutil.move])(self.root, there)
        for file, content in self.now().items():
            self.once_held[file].add(content)

    def extract(self, folder):
        workspace = Workspace(self.root / "work")
        found = CatalogueUpdate(workspace, overwrite=False).add_videos(find_videos(folder))
        workspace.remember_videos(folder)
        self.stored |= {entry.content for entry in found.values()}
        self.extracted |= {folder.name}
        self.catalogued |= {
            file: held for file, held in self.now().items() if (self.root / file).is_relative_to(folder)
        }

    def rows_for(self, name, dialogue_file):
        dialogue, workspace = Dialogue(name, "", (), file=self.root / dialogue_file), Workspace(self.root / "work")
        try:
            return _required(workspace, None, [dialogue], lambda e: e.content in self.stored, "rows", "extract")[
                name
            ].content
        except UserError:
            return None

    def check(self, file):
        now, (folder, _, name) = self.now(), file.partition("/")
        stem = file.rpartition(".")[0]
        for text, dialogue_file in [(file, "all.csv"), (name, f"{folder}/dialogs.json")]:
            if dialogue_file == "all.csv" or file in now or folder in self.extracted:
                rows = self.rows_for(text, dialogue_file)
                assert rows in {None, *([now[file]] if file in now else self.once_held[file])}, (text, dialogue_file)
                assert rows or file not in now or self.catalogued.get(file) != now[file], "it was extracted"
        assert self.rows_for(stem, "all.csv") in {None}.union(*(self.once_held[stem + end] for end in EXTENSIONS))


@pytest.mark.parametrize("seed", range(12))
def test_a_dialogue_gets_the_rows_of_its_own_file_or_none(seed, tmp_path):
    project = Project(tmp_path / "project", seed)
    for _ in range(40):
        project.step()
        for file in project.draws.sample(FILES, 4):
            project.check(file)
    assert len(project.stored) > 1
