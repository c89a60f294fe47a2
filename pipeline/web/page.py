"""What the visitor sees, and what each action does. All text from a visitor or a model is escaped here."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gradio as gr

from data.errors import UserError
from extractors.preview import write_preview
from extractors.probe import VideoError
from models.settings import DecodeSettings
from pipeline import console
from pipeline.describe import Describer
from pipeline.runs import Run, all_runs
from pipeline.speakers import STARTER, Speaker, Starter, choose_speaker
from pipeline.web.visits import COOKIE, Visit, Visits

if TYPE_CHECKING:
    from models.evidence import Evidence

LOOK: dict[str, Any] = {
    "theme": gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),  # none to download
    "css": files(__package__).joinpath("page.css").read_text(),
}
_ONE_AT_A_TIME: dict[str, Any] = {"concurrency_id": "models", "api_visibility": "undocumented"}
_PROGRESS = gr.Progress()  # as a default, it asks Gradio for the event's own


def build(visits: Visits, describer: Describer, weights: Path | None, max_upload_mb: int) -> gr.Blocks:
    workspace = describer.workspace

    def run_names() -> list[str]:
        names = [run.name for run in all_runs(workspace) if run.has_model()]
        return [*sorted(names, key=lambda name: name != workspace.memory.run), STARTER]

    @lru_cache(maxsize=2)
    def speaker(run: str, _version: float) -> Speaker:
        return choose_speaker(describer, run, DecodeSettings(), weights)

    def watch(token: object, run: str, request: gr.Request, progress: gr.Progress) -> tuple[str, str, str]:
        with _shown_errors() as found:
            found.append(visit := visits.find(token, request.cookies.get(COOKIE)))
            visit.chat = None
            if run not in run_names():
                raise UserError("Choose a model from the list.")
            if not visit.preview.exists():
                progress(0, "Preparing the player")
                write_preview(visit.video, visit.preview)
            progress(0, "Loading the model")
            model = Run(workspace.run_folder(run)).model
            chosen = speaker(run, model.stat().st_mtime if model.exists() else 0)
            with console.progress_to(progress):
                visit.chat = chosen.talk_about(visit.video)
        note = "The pretrained starter model answers, and is often wrong." if isinstance(chosen, Starter) else ""
        note = f"Caption (machine-written): {visit.chat.caption}" if visit.chat.caption else note
        visit.turns = [f'<p class="note">{escape(note or "Ask about the video.")}</p>']
        player = f'<video controls src="/clip/{visit.token}"></video><p class="note">{escape(visit.name)}</p>'
        return visit.token, player, visit.turns[0]

    def uploaded(
        earlier: str, run: str, event: gr.EventData, request: gr.Request, progress: gr.Progress = _PROGRESS
    ) -> Any:
        shown = watch(event.token, run, request, progress)
        if earlier != event.token:
            visits.end(earlier)
        return shown

    def chosen(token: str, run: str, request: gr.Request, progress: gr.Progress = _PROGRESS) -> Any:
        return watch(token, run, request, progress) if token else gr.skip()

    def asked(token: str, text: str, request: gr.Request) -> Iterator[Any]:
        with _shown_errors():
            visit = visits.find(token, request.cookies.get(COOKIE))
            if not visit.chat or not text.strip():
                raise UserError("Type a question." if visit.chat else "Choose a model that can read this video.")
            answer = visit.chat.ask(text)
        visit.turns.append(f'<p class="question">{escape(text)}</p><p class="answer">{escape(answer)}</p>')
        yield "".join(visit.turns), ""
        if evidence := visit.chat.evidence():
            visit.turns.append(_timeline(evidence))
            yield "".join(visit.turns), gr.skip()

    with gr.Blocks(title="Talk about a video", analytics_enabled=False) as blocks:
        token = gr.State("", delete_callback=visits.end)
        gr.HTML("<h1>Talk about a video</h1>")
        with gr.Row():
            with gr.Column():
                player = gr.HTML()
                drop = gr.HTML(
                    f'<label class="drop" data-limit="{max_upload_mb}"><input type="file" aria-label="Video">'
                    "<span>Drop a video here, or click to choose one</span></label>",
                    js_on_load=files(__package__).joinpath("page.js").read_text(),
                )
                run = gr.Dropdown(run_names(), label="Model", filterable=False, allow_custom_value=True)
            with gr.Column():
                talk = gr.HTML(elem_id="talk", min_height=280, max_height=460, autoscroll=True)
                question = gr.Textbox(label="Question", max_length=2000, max_lines=1, submit_btn="Ask")
        blocks.load(lambda: gr.Dropdown(run_names(), value=run_names()[0]), None, run)
        drop.submit(uploaded, [token, run], [token, player, talk], show_progress_on=talk, **_ONE_AT_A_TIME)
        run.select(chosen, [token, run], [token, player, talk], show_progress_on=talk, **_ONE_AT_A_TIME)
        question.submit(asked, [token, question], [talk, question], show_progress="minimal", **_ONE_AT_A_TIME)
    return blocks


@contextmanager
def _shown_errors() -> Iterator[list[Visit]]:
    """A visit that is put in the list lends the message its file's own name."""
    found: list[Visit] = []
    try:
        yield found
    except UserError as error:
        message = f"Cannot use {found[0].video}: {error}." if isinstance(error, VideoError) else str(error)
        for visit in found:
            message = message.replace(str(visit.video), visit.name)
        raise gr.Error(escape(message), print_exception=False) from error


def _timeline(evidence: "Evidence") -> str:
    most = max(1e-6, *(span.drop for span in evidence.spans))
    buttons = "".join(
        f'<button data-seconds="{span.start_seconds}" title="{span.start_seconds:.1f}-{span.end_seconds:.1f} s" '
        f'style="flex: {span.end_seconds - span.start_seconds}; --weight: {max(0, span.drop) / most:.2f}"></button>'
        for span in evidence.spans
    )
    return f'<div class="timeline">{buttons}</div><p class="note">{escape(evidence.describe())}</p>'
