"""The chat stage: a conversation about one clip."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import numpy as np

from data.descriptions import joined
from data.dialogues import Turn
from data.errors import UserError
from data.features import FeatureSet
from models.card import CARD_FILE, ModelCard
from models.settings import DecodeSettings
from models.text_style import to_reader
from pipeline import console
from pipeline.describe import Describer
from pipeline.device import choose_device
from pipeline.extract import features_of_file
from pipeline.generate import caption_source
from pipeline.runs import all_runs, find_model
from pipeline.workspace import Workspace

STARTER = "starter"


class Chat(Protocol):
    """A conversation about one clip, with a trained run or with the starter model."""

    history: list[Turn]

    def ask(self, text: str) -> str: ...


def start(
    workspace: Workspace,
    run: str | None,
    video: Path | None,
    caption: str | None,
    settings: DecodeSettings,
    weights: Path | None = None,
    device: str | None = None,
    describer: Describer | None = None,
) -> Chat:
    if video and not video.is_file():
        raise UserError(f"There is no file {video}. Check the path after --video.")
    describer = describer or Describer(workspace, device=device)
    trained = [known.name for known in all_runs(workspace) if known.has_model()]
    if (run == STARTER and run not in trained) or not (run or trained):
        return _start_starter(describer, video, caption or "", settings)
    folder = find_model(workspace, run)
    card = ModelCard.read(folder / CARD_FILE)
    source = caption_source(card, "given" if caption else None)
    rows = None
    if card.feature_set:
        if video is None:
            raise UserError("This model answers about a video. Name one with --video FILE.")
        rows = _rows(workspace, card.feature_set, video, weights, device)
    else:
        console.note("This is a text-only model: it knows of the video only what a caption tells it.")

    from models.answering import Conversation, write_captions
    from models.model import DialogueModel

    model = DialogueModel.load(folder, choose_device(device))
    written = None
    if source == "written" and rows is not None:
        written = to_reader(write_captions(model, [rows])[0], card.text_style)
    elif video and not caption and (rows is None or card.settings.caption_share == 1):  # it never learnt to do without
        content, _ = describer.watch_file(video, ["caption"])
        written = joined(describer.stores["caption"].read(content))
    if written:
        console.note(f"Caption (machine-written): {written}")
    return Conversation(model, rows, written or caption or "", settings)


def _start_starter(describer: Describer, video: Path | None, caption: str, settings: DecodeSettings) -> Chat:
    if video is None:
        raise UserError("Name the clip to talk about with --video FILE.")
    console.note(
        f"The pretrained starter model answers ({describer.stores['caption'].model}), and is often wrong. "
        f"To train your own, begin with `{describer.workspace.command('extract', '--videos', 'DIR')}`."
    )
    content, watched = describer.watch_file(video, ["transcript", "pictures"])
    assert watched and watched.pictures

    from models.starter import DECODING, StarterConversation

    sight = describer.viewer.see(watched.pictures, watched.duration_seconds)
    settings = DECODING.model_copy(update=settings.model_dump(exclude_unset=True))
    return StarterConversation(describer.viewer, sight, describer.stores["transcript"].read(content), caption, settings)


def ask_all(conversation: Chat, questions: Sequence[str]) -> Iterator[dict[str, str]]:
    for question in questions:
        yield {"question": question, "answer": conversation.ask(question)}


def ask_typed(conversation: Chat, prompt: bool) -> Iterator[dict[str, str]]:
    """Questions from standard input, until it ends."""
    if sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401  (importing it gives `input` line editing and recall)

        console.note("Ask about the video. /reset forgets the conversation; /quit or Ctrl-D leaves.")
    while True:
        try:
            question = input("> " if prompt and sys.stdin.isatty() else "").strip()
            if question == "/quit":
                return
            if question == "/reset":
                conversation.history.clear()
            elif question:
                yield from ask_all(conversation, [question])
        except EOFError:
            return
        except UserError as error:
            console.note(str(error))
        except KeyboardInterrupt:
            if not sys.stdin.isatty():
                raise
            console.note("\n(/quit or Ctrl-D leaves)")


def _rows(
    workspace: Workspace, feature_set: FeatureSet, video: Path, weights: Path | None, device: str | None
) -> np.ndarray:
    if not feature_set.imported:
        return features_of_file(workspace, feature_set, video, weights, device).rows
    if not workspace.catalogue(feature_set).find(video.stem):
        raise UserError(
            f"This model was trained on imported features, and there are none for {video.stem}.\n"
            "Import them, or train on features from `pipeline extract` to chat about any clip."
        )
    return workspace.store(feature_set).read(workspace.contents(feature_set, [video.stem])[video.stem]).rows
