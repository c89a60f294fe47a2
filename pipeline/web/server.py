"""The server around the page. Videos go through its own two routes; Gradio's routes for files are closed."""

import ipaddress
import re
import secrets
import signal
import socket
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import gradio
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, PlainTextResponse
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect

from pipeline import console
from pipeline.data.errors import UserError
from pipeline.data.ffmpeg_tools import require_ffmpeg
from pipeline.web import page
from pipeline.web.visits import COOKIE, Visits

_OPEN_PATHS = re.compile(
    r"/(config|theme\.css|clip|(clip|assets|static|svelte)/.+|gradio_api/(info|queue/join|queue/data|heartbeat/\w+))?"
)
_OWN_CONTENT_ONLY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"
_MAX_EVENT_BYTES = 100_000


def serve(host: str, port: int, max_upload_mb: int, model_options: dict[str, Any]) -> None:
    require_ffmpeg()
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}:{port}: {error.strerror}. Pass another --port or --host.") from error
    address, port = listener.getsockname()[:2]
    shown = f"[{address}]" if ":" in address else address
    for ending in (signal.SIGTERM, signal.SIGHUP):  # so that they too delete the uploads
        signal.signal(ending, signal.default_int_handler)
    with listener, tempfile.TemporaryDirectory(prefix="pipeline-uploads-") as folder:
        visits = Visits(Path(folder))
        app = _app(visits, max_upload_mb)
        if ipaddress.ip_address(address).is_loopback:  # or another site could point its own name at this port
            app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", shown])
        blocks = page.build(visits, model_options, max_upload_mb)
        gradio.mount_gradio_app(app, blocks, "", ssr_mode=False, show_error=False, footer_links=[], **page.LOOK)
        print(f"http://{shown}:{port}", flush=True)
        console.note("Open that address in a browser. Ctrl-C stops the server and deletes the uploads.")
        uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1)).run([listener])


def _app(visits: Visits, max_upload_mb: int) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.middleware("http")
    async def guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        if not _OPEN_PATHS.fullmatch(request.scope["path"]):
            return Response(status_code=404)
        if request.method != "GET" and (COOKIE not in request.cookies or not await _is_plain(request)):
            return PlainTextResponse("Reload the page.", 403)
        response = await proceed(request)
        response.headers["Content-Security-Policy"] = _OWN_CONTENT_ONLY
        if COOKIE not in request.cookies and request.scope["path"] == "/":
            response.set_cookie(COOKIE, secrets.token_urlsafe(), httponly=True, samesite="lax")
        return response

    @app.put("/clip")
    async def upload(request: Request, name: str) -> Response:
        visit, size = visits.begin(request.cookies[COOKIE], name[:200]), 0
        try:
            with visit.video.open("wb") as file:
                async for block in request.stream():
                    if (size := size + file.write(block)) > max_upload_mb * 1e6:
                        raise UserError(f"That file is over the limit of {max_upload_mb} MB.")
        except (UserError, ClientDisconnect, OSError) as error:
            visits.end(visit.token)
            return PlainTextResponse(str(error), 507 if isinstance(error, OSError) else 413)
        return PlainTextResponse(visit.token)

    @app.get("/clip/{token}")
    async def play(request: Request, token: str) -> Response:
        try:
            preview = visits.find(token, request.cookies.get(COOKIE)).preview
        except UserError:
            return Response(status_code=404)
        return FileResponse(preview) if preview.exists() else Response(status_code=404)

    return app


async def _is_plain(request: Request) -> bool:
    """An upload, or an event of text alone. Gradio would fetch any value that looks like a file or an address."""
    if request.scope["path"] == "/clip":
        return True
    try:
        is_small = int(request.headers["content-length"]) <= _MAX_EVENT_BYTES
        return is_small and all(isinstance(value, str | None) for value in (await request.json())["data"])
    except (ValueError, LookupError, TypeError):
        return False
