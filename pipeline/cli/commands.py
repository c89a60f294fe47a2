"""The commands. Each passes its options to the function of its name in `pipeline.api`, and prints the report."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import typer

from pipeline import api, console
from pipeline.cli import options as o
from pipeline.cli import terminal, text
from pipeline.cli.options import REQUIRED, file, folder, option
from pipeline.cli.registration import command, show, show_report
from pipeline.data.output_files import is_stream
from pipeline.stages.chat import CaptionSource
from pipeline.stages.search import require_query


@command(
    o.videos,
    *o.FEATURES,
    option("dry_run", bool, "Only say what is to do, and the downloads, disk space and time that it takes."),
    *o.EXECUTOR,
    o.overwrite,
)
def extract(as_json: bool, **options: Any) -> None:
    """Turn videos into feature rows."""
    report = api.extract(**options, each=as_json)
    show_report(report, text.dry_run if "dry_run" in options else text.extracted, as_json)
    _end_with_failures(report)


@command(*o.TRAINING, o.features, o.videos_of_dialogues, o.overwrite, o.device)
def train(as_json: bool, **options: Any) -> None:
    """Train the dialogue model, or resume its training."""
    if report := api.train(**options):
        show_report(report, text.trained, as_json)


@command(
    file("video", "The clip. It is extracted if need be."),
    option("question", list[str], "Ask this and exit. Repeatable.", metavar="TEXT"),
    option("caption", str, "A description of the clip.", metavar="TEXT"),
    option("start", str, "Keep to the video from here on: seconds, or as in 2:28.", metavar="TIME"),
    option("end", str, "Keep to the video up to here.", metavar="TIME"),
    option("evidence", bool, "For a trained run: which stream and seconds each answer depends on most."),
    *[o.model, *o.DECODING, o.weights, *o.PRETRAINED, o.device],
)
def chat(as_json: bool, question: Sequence[str] = (), evidence: bool = False, **options: Any) -> None:
    """Hold a conversation about a clip."""
    if not all(asked.strip() for asked in question):
        raise api.UserError("A --question is empty.")
    conversation = api.chat(**options)
    answered = (terminal.ask(conversation, asked, with_evidence=as_json) for asked in question)
    turns = answered if question else terminal.ask_typed(conversation, as_json)
    if as_json:
        show_report(list(turns), str, as_json)
    for turn in turns if not as_json else ():
        show(turn["answer"])
        if conversation.moments:
            console.note(terminal.cited(conversation))
        if evidence:
            console.note(terminal.why(conversation))


@command(
    o.query,
    folder("videos", "Search these, and first index the new ones. Default: all that the workspace has indexed."),
    option("top", int, "How many moments to give.", 10, min=1),
    option("per_video", int, "How many of them may be in one video.", 1, min=1),
    *[o.weights, *o.PRETRAINED[1:], *o.EXECUTOR],
)
def search(as_json: bool, query: str, top: int, per_video: int, **options: Any) -> None:
    """Find the moments that match a text, in picture, speech, sounds and text on screen."""
    require_query(query)
    index = api.open_index(**options)
    show_report(index.search(query, top, per_video), text.found, as_json)
    _end_with_failures({"failures": index.failures})


@command(
    option("host", str, "The address to listen on. Anyone who reaches it can use the page.", "127.0.0.1"),
    option("port", int, "0 takes any free one.", 7860, min=0, max=65535),
    option("max_upload", int, "The largest video that is taken.", 500, min=1, metavar="MB"),
    option("share_workspace", bool, "Let visitors search and play the workspace's videos, also off loopback."),
    *[o.weights, *o.PRETRAINED, o.device],
)
def serve(**options: Any) -> None:
    """Offer the chat as a web page."""
    api.serve(**options)


@command(
    o.videos,
    option("tracks", str, "Some of caption,transcript,frames. Default: the first two."),
    *[*o.PRETRAINED, *o.EXECUTOR, o.overwrite],
)
def describe(as_json: bool, **options: Any) -> None:
    """Write a caption and a transcript for each video."""
    show_report(report := api.describe(**options), text.described, as_json)
    _end_with_failures(report)


@command(
    file("dialogs", "The questions: JSON, JSON Lines, CSV or TSV."),
    option("question", list[str], "Instead of --dialogs: ask this of all --videos. Repeatable.", metavar="TEXT"),
    file("output", "Where the answers go: .json, .jsonl, .csv or .tsv.", REQUIRED),
    *[o.model, *o.DECODING, o.config],
    option("captions", CaptionSource, "The file's; those, else `describe`'s; none; its own. Default: as trained."),
    option("shuffle_videos", bool, "The grounding control: give each dialogue another one's video."),
    option("every_turn", bool, "Default: all questions that do not serve as history.", flag="--every-turn/--last-turn"),
    option("answers_only", bool, "Leave questions and history out."),
    folder("videos", "Those to ask --question; or a vision-language model's, if they are not with the dialogues."),
    *[o.weights, *o.PRETRAINED, o.overwrite, o.device],
)
def generate(as_json: bool, output: Path, **options: Any) -> None:
    """Answer a file of questions or dialogues, or the same questions about every video."""
    report = api.generate(output=output, **options)
    wrote = f"Wrote {console.count(report['answers'], 'answer')} to {output}."
    if is_stream(output) and not as_json:  # which may be standard output itself
        console.note(wrote)
    else:
        show_report(report, lambda _: wrote, as_json)
    _end_with_failures(report)


@command(
    file("answers", "Answers, in any form that `generate` writes."),
    file("references", "The challenge's references, or labelled dialogues.", REQUIRED),
    file("compare", "Other answers, for a paired comparison."),
    option("run", str, "Instead of --answers: a run, a model folder or `starter`, to ask.", metavar="NAME"),
    file("dialogs", "What to ask it. Default: the references' questions."),
    *[o.videos_of_dialogues, o.weights, *o.PRETRAINED, o.rules, o.device],
)
def evaluate(as_json: bool, **options: Any) -> None:
    """Score answers: accuracy, and the challenge's metrics."""
    report = api.evaluate(**options)
    labels = (options["answers"].name, options["compare"].name) if "compare" in options else ("score",)
    show_report(report, text.scored_run if "run" in options else partial(text.scores, labels=labels), as_json)


@command(
    folder("videos", "Videos to extract first."),
    file("test", "Questions to score. Default: validation's."),
    file("references", "References for --test."),
    option("table", str, "Run each row of table1, table2, table3, table3-text, table4 or a file."),
    *[o.rules, *o.TRAINING, o.method, *o.FEATURES, *o.PRETRAINED, o.overwrite, o.device],
)
def run(as_json: bool, **options: Any) -> None:
    """Extract, train, generate and evaluate, as far as not done."""
    show_report(report := api.run(**options), text.paper_table if "table" in options else text.scored_run, as_json)
    if report["failures"]:
        raise typer.Exit(1)


@command(option("each", bool, "List every video, however many there are."))
def status(as_json: bool, **options: Any) -> None:
    """Show what is done, stale or failed, and what to run next."""
    show_report(api.status(**options), text.status, as_json)


@command(
    folder("output", "Gets a folder for each track, with a file for each video.", REQUIRED),
    o.features,
    option("subtitles", Literal["srt", "vtt"], "SubRip or WebVTT.", "srt"),
    o.overwrite,
)
def export(as_json: bool, **options: Any) -> None:
    """Write features as .npy files, and captions and transcripts as subtitles and JSON."""
    show_report(api.export(**options), text.exported, as_json)


@command(
    *(folder(stream, "<id>.npy files, [rows, values].") for stream in ("rgb", "flow", "audio")),
    option("name", str, "The feature set's name. Give each recipe its own.", "imported"),
    option("rate", float, "The first stream's rows a second. Default: as exported, else AVSD's.", min=0.001),
    o.overwrite,
)
def import_(as_json: bool, **options: Any) -> None:
    """Take in ready features, such as the challenge's."""
    show_report(report := api.import_features(**options, each=as_json), text.extracted, as_json)
    _end_with_failures(report)


@command(o.device)
def demo(as_json: bool, **options: Any) -> None:
    """Try the whole pipeline on clips that it makes itself."""
    show_report(api.demo(**options), text.demo, as_json)


def _end_with_failures(report: dict[str, Any]) -> None:
    if failures := report.get("failures"):
        console.note_failures(failures)
        raise api.UserError(f"{console.count(len(failures), 'file')} failed. Put that right, then run again.")
