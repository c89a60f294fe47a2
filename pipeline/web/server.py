"""Starting and stopping the server. The models run in the calling thread, where Ctrl-C stops them as in any command."""

import ipaddress
import logging
import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from threading import Thread, current_thread, main_thread
from typing import Any

import uvicorn
from fastapi import FastAPI
from starlette.middleware.trustedhost import TrustedHostMiddleware

from pipeline import console
from pipeline.data.errors import UserError
from pipeline.data.ffmpeg_tools import require_ffmpeg
from pipeline.web.conversations import Conversations
from pipeline.web.intake import Intake
from pipeline.web.library import Library
from pipeline.web.loaded_models import LoadedModels
from pipeline.web.routes import build_app
from pipeline.web.wording import Explainer
from pipeline.web.worker import Worker
from pipeline.workspace import DEFAULT_FOLDER, Workspace, exclusive

_GRACE_SECONDS = 1  # for requests that are under way when the server stops


def serve(host: str, port: int, max_upload_mb: int, share_workspace: bool, model_options: dict[str, Any]) -> None:
    require_ffmpeg()
    workspace = Workspace(Path(model_options.get("work", DEFAULT_FOLDER)))
    folder = workspace.root / "conversations"
    with _listen(host, port) as listener, exclusive(folder, "serving the conversations"):
        folder.chmod(0o700)  # visitors' videos are not for the machine's other users
        address, port = listener.getsockname()[:2]
        shown, is_loopback = f"[{address}]" if ":" in address else address, ipaddress.ip_address(address).is_loopback
        conversations = Conversations(folder, shares_workspace=is_loopback or share_workspace)
        explainer = Explainer([workspace.root, Path.home(), Path(model_options.get("weights") or workspace.root)])
        intake = Intake(conversations, explainer, max_upload_mb)
        worker = Worker(conversations, LoadedModels(model_options), explainer)
        library = Library(workspace, model_options) if conversations.shares_workspace else None
        app = build_app(conversations, intake, worker, library)
        if is_loopback:  # or another site could point its own name at this port
            app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", shown])
        with suppress(KeyboardInterrupt), _signals_as_ctrl_c(), _answering_requests(app, listener), closing(intake):
            print(f"http://{shown}:{port}", flush=True)
            console.note("Open that address in a browser. Ctrl-C stops the server.")
            worker.run()
    console.note(f"Stopped. The conversations and their videos are kept in {folder}.")


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}:{port}: {error.strerror}. Pass another --port or --host.") from error


@contextmanager
def _signals_as_ctrl_c() -> Iterator[None]:
    with ExitStack() as restore:
        for ending in (signal.SIGTERM, signal.SIGHUP) if current_thread() is main_thread() else ():
            if signal.getsignal(ending) == signal.SIG_DFL:  # `nohup` has asked for SIGHUP to be ignored
                restore.callback(signal.signal, ending, signal.signal(ending, signal.default_int_handler))
        yield


@contextmanager
def _answering_requests(app: FastAPI, listener: socket.socket) -> Iterator[None]:
    config = uvicorn.Config(app, log_level="error", lifespan="off", timeout_graceful_shutdown=_GRACE_SECONDS)
    server = uvicorn.Server(config)
    thread = Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        yield
    finally:
        # It would print a traceback for each request that it cuts off. The page sends those again.
        logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)
        server.should_exit = True
        thread.join()
