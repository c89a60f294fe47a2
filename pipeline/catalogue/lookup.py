"""From the names in dialogues to videos in the catalogue."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pipeline import console
from pipeline.catalogue.update import hashed_videos
from pipeline.data.catalogue import Entry
from pipeline.data.dialogues import Dialogue
from pipeline.data.errors import UserError, name_some
from pipeline.data.features import FeatureSet
from pipeline.data.texts import TextTrack, joined
from pipeline.data.video_names import VideoFinder
from pipeline.tracks.decoder_upgrade import note_wrong_rows
from pipeline.workspace import Workspace


def videos_of(workspace: Workspace, feature_set: FeatureSet | None, dialogues: Sequence[Dialogue]) -> dict[str, Entry]:
    """By the names in one file's dialogues. Each must have current features, or the file to make frame tokens from."""
    if not feature_set:
        return _known_videos(workspace, dialogues)
    store = workspace.store(feature_set)
    if feature_set.frame_tokens:
        paths = {entry.path for entry in workspace.catalogue().entries}
        stems = {Path(path).stem for path in paths}

        def is_usable(entry: Entry) -> bool:
            """One that the user did not give must lie with the dialogues, and have no namesake that was given."""
            home = dialogues[0].file and dialogues[0].file.parent.resolve()
            is_meant = entry.path in paths or (entry.is_under(home) and Path(entry.path).stem not in stems)
            return is_meant and not (entry.is_gone() and store.missing(entry.content))

        return _required(workspace, None, dialogues, is_usable, "video", "Pass their folder as --videos DIR")
    what, remedy = f"{feature_set.key} features for", f"Run `{workspace.command_to_make(feature_set, 'DIR')}` on them"
    found = _required(workspace, feature_set, dialogues, lambda entry: not store.missing(entry.content), what, remedy)
    note_wrong_rows(workspace, feature_set, [entry.sources[0] for entry in found.values()])
    return found


def with_descriptions(workspace: Workspace, dialogues: Sequence[Dialogue], captions: TextTrack) -> list[Dialogue]:
    """Each dialogue that has no caption gets its video's machine-written one."""
    bare = [dialogue for dialogue in dialogues if not dialogue.caption]
    remedy = f"Run `{workspace.command('describe', '--videos', 'DIR')}` on them"
    found = _required(workspace, None, bare, lambda entry: captions.has(entry.content), "description of", remedy)
    return [replace(d, caption=d.caption or joined(captions.read(found[d.video].content))) for d in dialogues]


def _required(
    workspace: Workspace,
    feature_set: FeatureSet | None,
    dialogues: Sequence[Dialogue],
    is_usable: Callable[[Entry], bool],
    what: str,
    remedy: str,
) -> dict[str, Entry]:
    if not dialogues:
        return {}
    catalogue, is_imported = workspace.catalogue(feature_set), bool(feature_set and feature_set.imported)
    hashed = workspace.catalogue().entries if is_imported else ()
    finder = VideoFinder(catalogue, is_imported, dialogues[0].file, hashed)
    usable, missing = {}, list[str]()
    for name, entry in finder.find_all(dialogue.video for dialogue in dialogues).items():
        if entry and is_usable(entry) and not entry.is_stale():
            usable[name] = entry
        elif entry and (cause := catalogue.failures.get(entry.path)):
            raise UserError(f"{entry.path} failed: {cause}.\nReplace it, or remove its dialogues.")
        elif len(missing) < 2 and (others := finder.namesakes(name)) and not (entry and entry.path in others):
            missing.append(f"{entry.path if entry else name} (not the same file as {others[0]})")
        else:
            missing.append(name)
    if missing:
        raise UserError(f"No current {what} {name_some(missing)}.\n{remedy}, or correct the ids.")
    elsewhere = {it.folder for it in usable.values() if it.folder != finder.home} | {*finder.guesses.values()}
    if elsewhere and finder.home and not is_imported:
        console.note(f"Taking videos for {finder.dialogue_file} from {name_some(sorted(map(str, elsewhere)))}.")
    return usable


def _known_videos(workspace: Workspace, dialogues: Sequence[Dialogue]) -> dict[str, Entry]:
    """For a model that reads no video: those that the workspace can tell, by which copies are recognised."""
    in_use = workspace.feature_set_in_use()
    if dialogues and (catalogue := workspace.catalogue(in_use)).videos:
        with suppress(UserError):  # such a model needs no video, so an unclear name is no obstacle
            finder = VideoFinder(catalogue, bool(in_use and in_use.imported), dialogues[0].file)
            return {name: entry for name, entry in finder.find_all(d.video for d in dialogues).items() if entry}
    return {}


def imported_entry(workspace: Workspace, feature_set: FeatureSet, video: Path) -> Entry:
    """The imported rows of a video file: by its content if `export` wrote them, and otherwise by its path."""
    catalogue, video = workspace.catalogue(feature_set), video.parent.resolve() / video.name
    entry = None
    if any(known.video_sha256 for known in catalogue.videos.values()):
        sha256 = hashed_videos(workspace, [video])[0].sha256
        entry = next((known for known in catalogue.videos.values() if known.video_sha256 == sha256), None)
    if not entry:
        [entry] = VideoFinder(catalogue, True, None).find_all([str(video)]).values()
        if entry and (entry.video_sha256 or _names_a_namesake(entry, video)):
            raise UserError(f"{entry.path} holds the rows of another video than {video}.\nImport this one's too.")
        if entry:
            console.note(f"Going by its name, the rows of {video.name} are {entry.path}.")
    if not entry or entry.is_stale():
        raise UserError(
            f"This model was trained on imported features, and there are no current ones for {video}.\n"
            "Import them, or train on features from `pipeline extract` to chat about any clip."
        )
    return entry


def _names_a_namesake(entry: Entry, video: Path) -> bool:
    """Whether the array's path points to a neighbouring folder, as `train/rgb/1.npy` does for `test/1.mp4`."""
    folders = set(Path(entry.path).parts[1:-1]) - set(video.parts)
    return any((video.parent.parent / folder / video.name).is_file() for folder in folders)
