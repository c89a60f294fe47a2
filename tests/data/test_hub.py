"""Loading a model by name, against a hub on loopback."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from huggingface_hub import constants

from pipeline.data.errors import UserError
from pipeline.extractors.dinov2 import Dinov2
from pipeline.extractors.weights import WeightFinder
from pipeline.models.backbones.causal import load_backbone
from pipeline.models.settings import TrainSettings
from pipeline.tracks.choice import encoder_spec

COMMIT = "a" * 40


class Hub(BaseHTTPRequestHandler):
    """Serves `server.folder` as every repository, or answers everything with `server.refusal`."""

    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.clients.add(self.headers["User-Agent"])
        files = {path.name: path.read_bytes() for path in self.server.folder.iterdir()}
        path = self.path.partition("?")[0]
        (status, code), body = self.server.refusal or (200, ""), b""
        if status != 200:
            pass
        elif "/resolve/" in path and (name := path.rpartition("/")[2]) in files:
            body = files[name]
        elif "/tree/" in path and path.endswith(("main", COMMIT)):
            listed = [{"type": "file", "path": n, "size": len(c), "oid": _sha1(c)} for n, c in files.items()]
            body = json.dumps(listed).encode()
        elif path.startswith("/api/models/") and "/tree/" not in path:
            body = json.dumps({"id": "maker/model", "sha": COMMIT}).encode()
        else:
            status, code = 404, "EntryNotFound"
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Repo-Commit": COMMIT, "ETag": _sha1(body), "Content-Length": len(body)}
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def _sha1(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture
def hub(tiny_backbone, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.refusal, server.requests, server.clients = tiny_backbone, None, [], set()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)  # it keeps the first address
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def backbone(revision=None):
    return load_backbone("maker/model", TrainSettings(), revision)


def test_a_downloaded_model_loads_without_a_request(hub):
    _, downloaded = backbone()
    assert hub.requests
    hub.requests.clear()
    for revision in (None, COMMIT):
        assert backbone(revision)[1].encode("a red square") == downloaded.encode("a red square")
    assert hub.requests == []


@pytest.mark.parametrize("lost", ["model.safetensors", "tokenizer.json"])
def test_a_download_that_was_stopped_is_completed(lost, hub, tmp_path):
    backbone()
    (path := next(tmp_path.glob(f"hub/*/snapshots/*/{lost}"))).unlink()
    backbone()
    assert path.exists()


@pytest.mark.parametrize(
    "load",
    [
        backbone,
        lambda: WeightFinder({}, None).find(Dinov2.weights[0], None),
        lambda: encoder_spec("maker/model", WeightFinder({}, None), []),
    ],
    ids=["backbone", "extractor", "encoder"],
)
@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        ((401, "GatedRepo"), "gated model.\nAsk for access at http.*hf auth login"),
        ((403, "GatedRepo"), "gated model"),
        ((401, "RepoNotFound"), "no public model"),
        ((403, ""), "refuses access"),
        ((503, ""), "HTTP 503"),
    ],
)
def test_the_hubs_reason_is_named_and_not_called_a_connection_problem(load, refusal, words, hub):
    hub.refusal = refusal
    with pytest.raises(UserError, match=words) as error:
        load()
    assert "connection" not in str(error.value)


def test_a_mistyped_folder_is_not_looked_for_on_the_hub(hub, tmp_path):
    with pytest.raises(UserError, match="no such folder"):
        load_backbone(str(tmp_path / "absent"), TrainSettings())
    assert hub.requests == []


def test_a_download_reports_no_usage_and_leaves_the_users_setting_alone(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    backbone()
    assert hub.clients and not any("torch" in client or "agent" in client for client in hub.clients)
    assert constants.HF_HUB_DISABLE_TELEMETRY is False


def test_a_dry_run_sizes_a_download_without_making_it(hub, tiny_backbone, tmp_path):
    finder = WeightFinder({}, None, skipped={})
    assert finder.skips("maker/model", None)
    assert finder.skipped == {"maker/model": sum(path.stat().st_size for path in tiny_backbone.iterdir())}
    assert not list(tmp_path.glob("hub/*/blobs/*"))
