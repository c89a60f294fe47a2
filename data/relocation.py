"""Following a project that was moved or copied, with its workspace and its videos in it."""

import os
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

from pipeline.data.catalogue import Catalogue

_ENTRIES_TO_TRY = 20


@dataclass(frozen=True)
class Move:
    """A workspace's absolute path when it stored its paths, and now."""

    old: Path
    new: Path

    def folder(self, folder: Path) -> Path:
        """A folder that came along lies where it did, as seen from the workspace. Any other has stayed."""
        way = Path(os.path.relpath(folder, self.old))
        levels_up = way.parts.count("..")
        if levels_up > len(self.new.parents):
            return folder
        there = Path(os.path.normpath(self.new / way))
        was_deleted_from_the_project = levels_up <= 1 and not folder.exists()
        return there if there.exists() or was_deleted_from_the_project else folder

    def file(self, path: str) -> str:
        there = self.folder(Path(path).parent) / Path(path).name
        return str(there) if there.exists() else path

    def apply_to(self, catalogue: Catalogue) -> None:
        folder_now, paths = cache(self.folder), {}
        for entry in catalogue.entries:
            for place, source in enumerate(entry.sources):
                folder = Path(source.path).parents[entry.depth - 1]
                paths[source.path] = str(folder_now(folder) / Path(source.path).relative_to(folder))
                entry.sources[place] = source.model_copy(update={"path": paths[source.path]})
        catalogue.failures = {paths.get(path) or self.file(path): cause for path, cause in catalogue.failures.items()}


def guess_former_location(root: Path, catalogue: Catalogue) -> Path:
    """For a workspace that did not record where it was: by finding its videos again beside it."""
    for entry in islice(catalogue.videos.values(), _ENTRIES_TO_TRY):
        path = Path(entry.path)
        if path.is_relative_to(root.parent) and path.exists():
            continue
        for project in reversed([entry.folder, *entry.folder.parents]):
            here = root.parent / path.relative_to(project)
            was_left_behind = not path.exists() or (project / root.name / "workspace.json").exists()
            if was_left_behind and here.is_file() and here.stat().st_size == entry.sources[0].stamp[0]:
                return project / root.name
    return root
