"""Finding a question that is too long for the model before any work is done, and not in the middle of it."""

from collections.abc import Iterable, Mapping
from functools import cache

from pipeline.data.dialogues import Dialogue
from pipeline.data.errors import UserError
from pipeline.data.features import FeatureSet
from pipeline.models.model import DialogueModel
from pipeline.training.dialogues import VALIDATION_MARK
from pipeline.workspace import Workspace

_BYTES_THAT_ALWAYS_FIT = 1 / 16  # as a share of the context; no token is shorter than a byte


def require_fit(
    model: DialogueModel,
    dialogues: Iterable[Dialogue],
    workspace: Workspace,
    feature_set: FeatureSet | None,
    contents: Mapping[str, str],
    answered_only: bool,
) -> None:
    """With `answered_only`, every answered turn is checked, as for training; otherwise each dialogue's last."""
    builder = model.builder

    @cache
    def row_count(video: str) -> int:
        count = len(workspace.store(feature_set).read_times(contents[video])) if feature_set else 0
        return min(count, model.max_rows or count)

    for dialogue in dialogues:
        for turn in dialogue.answered if answered_only else dialogue.turns[-1:]:
            is_short = len(turn.question.encode(errors="replace")) < builder.context * _BYTES_THAT_ALWAYS_FIT
            try:
                if not (is_short and model.max_rows):
                    builder.prompt(row_count(dialogue.video), "", (), turn.question)
            except UserError as error:
                video = dialogue.video.removesuffix(VALIDATION_MARK)
                raise UserError(f"{dialogue.file}, video {video}, question {turn.index + 1}: {error}") from error
