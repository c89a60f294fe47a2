"""`generate --question`: the same questions, asked of every video in a folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline import console
from pipeline.catalogue.update import catalogued
from pipeline.data.answers import answer_file_bytes
from pipeline.data.catalogue import HashedFile
from pipeline.data.errors import UnusableVideoError, UserError
from pipeline.data.files import Document, file_sha256, key_of, remove_partials
from pipeline.data.output_files import is_stream, require_free, write_output
from pipeline.stages.chat import Model
from pipeline.stages.generate import answering_key, require_answer_path


class _VideoAnswers(Document):
    answers: list[str]
    moments: list[str]  # for each answer, as in "0:04-0:10 picture"


class _Written(Document):
    """What this stage last wrote to an output, which it may therefore bring up to date."""

    sha256: str = ""


def survey(model: Model, videos: Path, questions: Sequence[str], output: Path, overwrite: bool) -> dict[str, Any]:
    """Each question stands alone. A video's answers are kept by its content, so only new videos are asked again."""
    if not all(question.strip() for question in questions):
        raise UserError("A --question is empty.")
    require_answer_path(output)
    entries, failures = catalogued(model.workspace, videos)
    folder = model.workspace.answers / key_of([answering_key(model), questions])
    model.workspace.remove_partials()
    remove_partials(folder, is_shared=True)
    record = folder.with_name(f"written-{key_of(str(output.absolute()))}.json")
    written = _Written.read_or_new(record)

    def require_free_output() -> None:
        require_free(output, overwrite, lambda: file_sha256(output) == written.sha256)

    require_free_output()
    paths = {it.content: folder / f"{_name(model, it.content)}.json" for it in entries.values()}
    new = {it.content: it.sources[0] for it in entries.values() if not paths[it.content].exists()}
    causes = model.extract(list(new.values()))
    with console.Meter("Answering", len(new)) as meter:
        for done, (content, video) in enumerate(new.items(), start=1):
            try:
                if content not in causes:
                    _ask(model, video, questions).write(paths[content])
            except UnusableVideoError as error:
                causes[content] = error.cause
            meter.update(done, f"{done:,}/{len(new):,} videos")

    results = []
    for name, entry in sorted(entries.items()):
        if entry.content in causes:
            failures[entry.path] = causes[entry.content]
            continue
        stored = _VideoAnswers.read(paths[entry.content])
        for turn, (question, answer, moments) in enumerate(zip(questions, stored.answers, stored.moments, strict=True)):
            dialog = [{"question": question, "answer": answer}]
            results.append({"image_id": name, "turn": turn, "dialog": dialog, "moments": moments})
    if results:
        require_free_output()  # answering can take hours
        write_output(output, answer_file_bytes(output, results, {"model": model.name, "key": folder.name}))
        if not is_stream(output):
            _Written(sha256=file_sha256(output)).write(record)
    return {"output": str(output), "answers": len(results), "model": model.name, "failures": failures}


def _name(model: Model, content: str) -> str:
    """The starter reads a video's captions, so its answers from before `describe` no longer hold."""
    captions = None if model.folder else model.texts["caption"].read_any(content)
    return f"{content}-{key_of([line.model_dump() for line in captions])}" if captions else content


def _ask(model: Model, video: HashedFile, questions: Sequence[str]) -> _VideoAnswers:
    chat, answers, moments = model.talk_about(video, keeps_looks=False), [], []
    for question in questions:
        chat.history.clear()
        answers.append(chat.ask(question))
        moments.append(", ".join(moment.cite() for moment in chat.moments))
    return _VideoAnswers(answers=answers, moments=moments)
