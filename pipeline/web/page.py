"""What the visitor sees, and what each action does. All text from a visitor or a model is escaped here."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from html import escape
from importlib.resources import files
from typing import Any

import gradio as gr

from pipeline import api
from pipeline.data.errors import UserError
from pipeline.extractors.video.preview import write_preview
from pipeline.extractors.video.probe import VideoError
from pipeline.models.evidence import NOTABLE_DROP, Evidence
from pipeline.web.visits import COOKIE, Visits

LOOK: dict[str, Any] = {
    "theme": gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),  # none to download
    "css": files(__package__).joinpath("page.css").read_text(),
}
_ONE_AT_A_TIME: dict[str, Any] = {"concurrency_id": "models", "api_visibility": "undocumented"}
_PROGRESS = gr.Progress()  # as a default, it asks Gradio for the event's own


def build(visits: Visits, model_options: dict[str, Any], max_upload_mb: int) -> gr.Blocks:
    def models() -> dict[str, str]:
        return api.list_models(**{key: value for key, value in model_options.items() if key == "work"})

    @lru_cache(maxsize=2)
    def loaded(run: str, _saved_at: float) -> api.Model:
        return api.load_model(run, **model_options)

    def uploaded(earlier: str, event: gr.EventData, request: gr.Request) -> tuple[str, str, str]:
        with _shown_errors():
            visit = visits.find(event.token, request.cookies.get(COOKIE))
            try:
                write_preview(visit.video, visit.preview)
            except VideoError as error:
                visits.end(visit.token)
                raise UserError(f"Cannot use {visit.name}: {error}.") from error
        if earlier != visit.token:
            visits.end(earlier)
        return (
            visit.token,
            f'<video controls src="/clip/{visit.token}"></video><p class="note">{escape(visit.name)}</p>',
            "",
        )

    def chosen(token: str, run: str, request: gr.Request, progress: gr.Progress = _PROGRESS) -> Any:
        with _shown_errors():
            if not token or (visit := visits.find(token, request.cookies.get(COOKIE))).run == run:
                return gr.skip()
            if not (note := models().get(run)):
                raise UserError(f"There is no model {run} any more. Choose another.")
            progress(0, "Loading the model")
            folder = api.load_model(run, **model_options).folder
            with api.progress_to(progress):
                visit.chat, visit.run = (
                    loaded(run, folder.stat().st_mtime if folder else 0).talk_about(visit.video),
                    run,
                )
        note = f"Caption (machine-written): {visit.chat.caption}" if visit.chat.caption else note
        visit.turns = [f'<p class="note">{escape(note)}</p>']
        return visit.turns[0]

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
                run = gr.Dropdown(list(models()), label="Model", allow_custom_value=True)
            with gr.Column():
                talk = gr.HTML(elem_id="talk", min_height=280, max_height=460, autoscroll=True)
                question = gr.Textbox(label="Question", max_length=2000, max_lines=1, submit_btn="Ask")
        blocks.load(lambda: gr.Dropdown(list(models()), value=next(iter(models()))), None, run)
        shown = drop.submit(uploaded, token, [token, player, talk], show_progress_on=talk, **_ONE_AT_A_TIME)
        for event in (shown.success, run.change):
            event(chosen, [token, run], talk, **_ONE_AT_A_TIME)
        question.submit(asked, [token, question], [talk, question], show_progress="minimal", **_ONE_AT_A_TIME)
    return blocks


@contextmanager
def _shown_errors() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise gr.Error(escape(str(error)), print_exception=False) from error


def _timeline(evidence: Evidence) -> str:
    most = max(NOTABLE_DROP, *(span.drop for span in evidence.spans))
    buttons = "".join(
        f'<button data-seconds="{span.start_seconds}" title="{span.start_seconds:.1f}-{span.end_seconds:.1f} s" '
        f'style="flex: {span.end_seconds - span.start_seconds}; --weight: {max(0, span.drop) / most:.2f}"></button>'
        for span in evidence.spans
    )
    return f'<div class="timeline">{buttons}</div><p class="note">{escape(evidence.describe())}</p>'
