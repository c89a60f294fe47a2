"""Which videos are kept out of training. The choice depends on neither order, seed nor setting."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from pipeline.data.errors import UserError
from pipeline.data.files import key_of
from pipeline.data.video_names import VideoName


def video_groups(names: Iterable[str], contents: Mapping[str, str]) -> dict[str, str]:
    """For each name, the one spelling that stands for its video and for any copies of it.

    `cat`, `cat.mp4` and `clips/cat.mp4` are one video, unless the names also have a `cat` in another folder.
    """
    parts = {name: VideoName.parse(name).parts for name in names}
    spellings = set(parts.values())
    endings = {spelling[start:] for spelling in spellings for start in range(1, len(spelling))}
    longest = defaultdict(list)  # for each ending, the fullest spellings that have it
    for spelling in spellings - endings:
        for start in range(len(spelling)):
            longest[spelling[start:]].append(spelling)
    groups = {name: "/".join(longest[own][0] if len(longest[own]) == 1 else own) for name, own in parts.items()}
    first_copy: dict[str, str] = {}
    for name in sorted(contents.keys() & groups.keys(), key=groups.__getitem__):
        first_copy.setdefault(contents[name], groups[name])
    copies = {groups[name]: first_copy[contents[name]] for name in sorted(contents.keys() & groups.keys())}
    return {name: copies.get(group, group) for name, group in groups.items()}


def held_out_videos(videos: set[str]) -> set[str]:
    """A tenth of the videos, at most 500."""
    if len(videos) < 2:
        raise UserError("Validation needs a second video. Add dialogues about another, or pass --valid FILE.")
    return set(sorted(videos, key=key_of)[: min(500, max(1, round(len(videos) / 10)))])


def video_keys(names: Iterable[str], contents: Mapping[str, str]) -> dict[str, list[str]]:
    """Short keys by which a video is known again in another file: of its content if that is known, and of its name."""
    return {name: [key_of(it) for it in (contents.get(name), VideoName.parse(name).parts) if it] for name in names}
