"""The addresses that the page calls. The browser names what it makes, so any request can safely be sent again."""

import asyncio
import time
from pathlib import Path
from typing import Annotated

import anyio
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi import Path as InPath
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, StringConstraints
from starlette.requests import ClientDisconnect

from pipeline.data.errors import UserError
from pipeline.web.conversations import KEPT_DAYS, Conversation, Conversations
from pipeline.web.frames import frame_jpeg
from pipeline.web.guard import give_cookie, guard, owner_of
from pipeline.web.intake import Intake, TooLargeError
from pipeline.web.library import Library
from pipeline.web.records import Record, TimelineRecord, Turn
from pipeline.web.views import View, conversation_view, summary_view
from pipeline.web.wording import UNEXPECTED
from pipeline.web.worker import Worker

_STATIC = Path(__file__).with_name("static")
_MAX_WAITING_QUESTIONS = 20
_FRAMES_AT_ONCE = 2
_NOT_HERE = "That conversation is not here. It has been deleted, or it belongs to another browser."
_ID_PATTERN = "^[0-9a-f]{32}$"

Id = Annotated[str, InPath(pattern=_ID_PATTERN)]
Owner = Annotated[str, Depends(owner_of)]
Seconds = Annotated[float, Query(ge=0, allow_inf_nan=False)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=1000)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]


class Beginning(BaseModel):
    name: Name
    model: Name | None = None
    previous: Annotated[str, StringConstraints(pattern=_ID_PATTERN)] | None = None
    library_key: Name | None = None  # for a video that a search has found; otherwise an upload follows


class Question(BaseModel):
    text: Text


class ModelChoice(BaseModel):
    model: Name


def build_app(conversations: Conversations, intake: Intake, worker: Worker, library: Library | None) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.frame_readers = asyncio.Semaphore(_FRAMES_AT_ONCE)
    app.middleware("http")(guard)
    app.mount("/static", StaticFiles(directory=_STATIC))
    app.include_router(_conversation_routes(conversations, intake, worker, library), prefix="/api/conversations")
    if library:
        app.include_router(_library_routes(conversations, worker, library), prefix="/api/library")

    @app.get("/")
    @app.get("/c/{conversation_id}")
    def page(request: Request) -> Response:
        give_cookie(request, response := FileResponse(_STATIC / "index.html"))
        return response

    @app.get("/api/overview")
    def overview(owner: Owner) -> View:
        return {
            "models": [{"name": name, "note": note} for name, note in worker.models.choices().items()],
            "conversations": [summary_view(it) for it in conversations.owned_by(owner)],
            "max_upload_mb": intake.max_upload_mb,
            "kept_days": KEPT_DAYS,
            "has_search": bool(library),
        }

    @app.exception_handler(RequestValidationError)
    def not_understood(_: Request, error: RequestValidationError) -> Response:
        return JSONResponse({"detail": f"The server did not understand that: {error.errors()[0]['msg']}."}, 422)

    @app.exception_handler(UserError)
    @app.exception_handler(OSError)
    def failed(_: Request, error: Exception) -> Response:
        status = 413 if isinstance(error, TooLargeError) else 409
        return JSONResponse({"detail": worker.explainer.explain(error)}, status)

    @app.exception_handler(Exception)
    def broke(_: Request, error: Exception) -> Response:
        """As JSON, or the page would take it for a lost connection and send the request for ever."""
        return JSONResponse({"detail": UNEXPECTED}, 500)  # uvicorn prints the traceback

    @app.exception_handler(ClientDisconnect)
    def hung_up(*_: object) -> Response:
        return Response(status_code=400)

    return app


def _conversation_routes(
    conversations: Conversations, intake: Intake, worker: Worker, library: Library | None
) -> APIRouter:
    router = APIRouter(prefix="/{conversation_id}")

    async def own_conversation(conversation_id: str, owner: Owner) -> Conversation:
        if not (conversation := conversations.find(conversation_id, owner)):
            raise HTTPException(404, _NOT_HERE)
        return conversation

    Own = Annotated[Conversation, Depends(own_conversation)]

    @router.put("", status_code=204)
    def begin(conversation_id: Id, owner: Owner, beginning: Beginning) -> None:
        if conversations.find(conversation_id, owner):
            return
        model = beginning.model or next(iter(worker.models.choices()))
        record = Record(owner=owner, name=beginning.name, model=model, opened_at=time.time())
        record.previous = beginning.previous
        if beginning.library_key:
            record.name, path = _found_video(library, beginning.library_key)
            record.workspace_video = str(path)
        conversations.begin(conversation_id, record)
        if not conversations.find(conversation_id, owner):
            raise HTTPException(404, _NOT_HERE)

    @router.get("")
    def state(conversation: Own, owner: Owner, left: str | None = None) -> View:
        """`left` is the conversation that this page showed before, which need not be prepared any more."""
        if earlier := conversations.find(left, owner):
            earlier.open_since = None
        is_newly_open = not conversation.open_since
        conversation.mark_open()
        intake.begin(conversation)
        if is_newly_open:
            conversations.changed.set()
        return conversation_view(conversation)

    @router.delete("", status_code=204)
    def delete(conversation_id: str, owner: Owner) -> None:
        if conversation := conversations.find(conversation_id, owner):
            conversations.delete(conversation)

    @router.put("/video", status_code=204)
    async def upload(conversation: Own, request: Request) -> None:
        await intake.receive(conversation, request.stream())

    @router.get("/video")
    def play(conversation: Own) -> Response:
        _require_accepted(conversation)
        return FileResponse(conversation.preview, media_type="video/mp4")

    @router.get("/frame")
    async def frame(conversation: Own, at: Seconds, request: Request) -> Response:
        _require_accepted(conversation)
        return await _frame_response(request, conversation.preview, at)

    @router.get("/timeline")
    def timeline(conversation: Own) -> TimelineRecord:
        return conversation.read_timeline()

    @router.put("/turns/{turn_id}", status_code=204)
    def ask(conversation: Own, turn_id: Id, question: Question) -> None:
        """A question that has failed is asked again, at the end."""
        with conversation.changing() as record:
            if (earlier := record.turn(turn_id)) and (earlier.is_waiting or earlier.answer is not None):
                return
            if sum(turn.is_waiting for turn in record.turns) >= _MAX_WAITING_QUESTIONS:
                raise HTTPException(409, f"{_MAX_WAITING_QUESTIONS} questions are waiting. Ask when some are answered.")
            record.turns = [turn for turn in record.turns if turn is not earlier]
            record.turns.append(Turn(id=turn_id, question=question.text))
        conversations.changed.set()

    @router.put("/model", status_code=204)
    def choose_model(conversation: Own, choice: ModelChoice) -> None:
        with conversation.changing() as record:
            record.model, conversation.problem = choice.model, None
        conversations.changed.set()

    @router.delete("/problems", status_code=204)
    def retry(conversation: Own) -> None:
        conversation.problem = conversation.timeline_problem = None
        conversations.changed.set()

    return router


def _library_routes(conversations: Conversations, worker: Worker, library: Library) -> APIRouter:
    router = APIRouter()

    @router.get("")
    async def search(owner: Owner, text: Annotated[Text, Query()]) -> list[View]:
        """Each result names this browser's conversation about that video, if it has one."""
        results = await asyncio.wrap_future(worker.submit(lambda: library.search(text)))
        begun = {it.record.workspace_video: it.id for it in conversations.owned_by(owner) if not it.record.refusal}
        return [hit | {"conversation": begun.get(str(_found_video(library, hit["key"])[1]))} for hit in results]

    @router.get("/{key}/frame", dependencies=[Depends(owner_of)])
    async def frame(key: str, at: Seconds, request: Request) -> Response:
        return await _frame_response(request, _found_video(library, key)[1], at)

    return router


def _found_video(library: Library | None, key: str) -> tuple[str, Path]:
    if not (found := library and library.video(key)):
        raise HTTPException(404, "The server has restarted since that search. Search again.")
    return found


def _require_accepted(conversation: Conversation) -> None:
    if not (conversation.is_accepted and conversation.preview.exists()):
        raise HTTPException(404, "That video is not ready.")


async def _frame_response(request: Request, video: Path, seconds: float) -> Response:
    async with request.app.state.frame_readers:
        content = await anyio.to_thread.run_sync(frame_jpeg, video, seconds)
    return Response(content, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})
