"""A Hugging Face hub on loopback, which serves folders as repositories."""

import hashlib
import json
import re
import shutil
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import numpy as np
from safetensors.numpy import load_file, save_file

COMMIT = "a" * 40
SOUND_MODEL = b"a stand-in"  # the file's contents
HELD_AFTER_BYTES = 11_000_000  # the client counts in blocks of 10 MiB, so it reports "10 MB"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.clients.add(self.headers["User-Agent"])
        path = self.path.partition("?")[0]
        commit = next(iter(re.findall("[0-9a-f]{40}", path)), COMMIT)  # it has whichever one is asked for
        status, code, body = (*self.server.refusal, b"") if self.server.refusal else self._reply(path, commit)
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Repo-Commit": commit, "ETag": _sha1(body), "Content-Length": len(body)}
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):  # the client has been stopped
                self.wfile.write(body[:HELD_AFTER_BYTES])
                if len(body) > HELD_AFTER_BYTES:
                    self.server.flowing.wait()
                    self.wfile.write(body[HELD_AFTER_BYTES:])

    do_HEAD = do_GET

    def _reply(self, path, commit):
        repository = "/".join(path.removeprefix("/api/models").split("/")[1:3])
        if not (folder := self.server.repositories.get(repository, self.server.folder)):
            return 401, "RepoNotFound", b""
        files = {file.name: file for file in folder.iterdir() if file.is_file()}
        if "/resolve/" in path and (name := path.rpartition("/")[2]) in files:
            return 200, "", files[name].read_bytes()
        if "/tree/" in path and path.endswith(("main", commit)):
            listed = [
                {"type": "file", "path": name, "size": file.stat().st_size, "oid": _sha1(file.read_bytes())}
                for name, file in files.items()
            ]
            return 200, "", json.dumps(listed).encode()
        if path.startswith("/api/models/") and "/tree/" not in path:
            return 200, "", json.dumps({"id": repository, "sha": commit}).encode()
        return 404, "EntryNotFound", b""

    def log_message(self, *_):
        pass


def _sha1(content):
    return hashlib.sha1(content).hexdigest()


@contextmanager
def stand_in_hub(repositories=None, folder=None):
    """Serves `repositories` by name, and `folder` as any other.

    Set `refusal` to a status and an error code to refuse everything. Clear `flowing` to hold large files part-way.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.repositories, server.folder, server.refusal = repositories or {}, folder, None
        server.requests, server.clients, server.flowing = [], set(), Event()
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.flowing.set()
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.flowing.set()
            server.shutdown()


def padded_copy(model, folder, megabytes):
    """The model with an unused tensor that brings its weights to this size, so that their download can be held."""
    weights = shutil.copytree(model, folder) / "model.safetensors"
    padding = np.zeros(round(megabytes * 1e6) - weights.stat().st_size, np.uint8)
    save_file(load_file(weights) | {"padding": padding}, weights, metadata={"format": "pt"})
    return folder
