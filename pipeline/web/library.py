"""Search over the workspace's videos. A browser knows a video by a key, and never by its path."""

import hmac
import secrets
from pathlib import Path
from typing import Any

from pipeline import api
from pipeline.workspace import Workspace

_RESULTS = 12
_SHOWN_FIELDS = ("video", "start_seconds", "end_seconds", "score", "source", "text")


class Library:
    def __init__(self, workspace: Workspace, model_options: dict[str, Any]) -> None:
        self._workspace = workspace
        self._options = {key: value for key, value in model_options.items() if key in ("work", "weights", "device")}
        self._index: Any = None
        self._index_stamp: list[int] = []
        self._secret = secrets.token_bytes()  # so that a key confirms no guess at a path
        self._found: dict[str, tuple[str, Path]] = {}

    def search(self, text: str) -> list[dict[str, Any]]:
        """It uses a model, so it runs in the worker's thread."""
        # A folder's time changes when a track is stored in it, as by a `search --videos` in another terminal.
        stored = [path for path in sorted(self._workspace.features.glob("[!.]*")) if path.name != "search"]
        if (stamp := [path.stat().st_mtime_ns for path in stored]) != self._index_stamp or self._index is None:
            self._index = None  # so that two are never in memory
            self._index, self._index_stamp = self._open_index(), stamp
        results = []
        for hit in self._index.search(text, top=_RESULTS):
            key = hmac.new(self._secret, str(hit["path"]).encode(), "sha256").hexdigest()[:32]
            self._found[key] = hit["video"], Path(hit["path"])
            results.append({field: hit[field] for field in _SHOWN_FIELDS} | {"key": key})
        return results

    def _open_index(self) -> Any:
        try:
            return api.open_index(**self._options)
        except api.UserError as error:  # `serve` has no such option
            remedy = "Run `pipeline search TEXT --videos DIR` on the server, then search again"
            raise api.UserError(str(error).replace("Pass --videos DIR", remedy)) from error

    def video(self, key: str) -> tuple[str, Path] | None:
        """The id and path of a video that a search has found since the server started."""
        return self._found.get(key)
