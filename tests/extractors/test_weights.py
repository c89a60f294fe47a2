"""Downloads, against a server on loopback."""

import hashlib
import io
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
import torch

from pipeline.data.catalogue import HashedFile
from pipeline.data.errors import UserError
from pipeline.extractors import weights
from pipeline.extractors.i3d import resnet as i3d_resnet
from pipeline.extractors.i3d.resnet import I3D_R50
from pipeline.extractors.weights import PublishedFile, WeightFinder

CONTENT = bytes(range(256)) * 4096
SHA256 = hashlib.sha256(CONTENT).hexdigest()


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        if self.server.state == "absent":
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(content := self.server.content)))
        self.end_headers()
        self.wfile.write({"good": content, "cut off": content[:1000], "corrupt": content[::-1]}[self.server.state])

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.state, server.requests, server.content = "good", 0, CONTENT
        server.file = PublishedFile(f"http://127.0.0.1:{server.server_port}/net.pt", sha256=SHA256[:8])
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    (tmp_path / "cache").mkdir()
    monkeypatch.setattr(weights, "user_cache_path", lambda *_, **__: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache"


def finder(progress=None):
    @contextmanager
    def show(name, size):
        yield lambda done: progress is None or progress.append(done / size)

    return WeightFinder({}, show)


def test_a_good_download_shows_progress_and_is_cached(server, cache):
    progress = []
    assert finder(progress).find(server.file, None).sha256 == SHA256
    assert progress == [0.25, 0.5, 0.75, 1]
    assert finder().find(server.file, None).path == str(cache / "net.pt")
    assert server.requests == 1


@pytest.mark.parametrize(("state", "cause"), [("cut off", "cut off"), ("corrupt", "checksum"), ("absent", "Not Found")])
def test_a_bad_download_names_the_remedies_and_leaves_nothing(state, cause, server, cache):
    server.state = state
    with pytest.raises(UserError) as refusal:
        finder().find(server.file, None)
    assert all(part in str(refusal.value) for part in (cause, server.file.url, "--weights", "--features light"))
    assert {path.name for path in cache.iterdir()} <= {".lock"}
    server.state = "good"
    assert finder().find(server.file, None).sha256 == SHA256


def test_a_damaged_cached_file_is_downloaded_again(server, cache):
    one = finder()
    one.find(server.file, None)
    for later in (one, finder()):
        (cache / "net.pt").write_bytes(CONTENT[:1000])
        assert later.find(server.file, None).sha256 == SHA256


def test_a_file_in_the_folder_is_known_by_its_own_hash(server, tmp_path):
    (tmp_path / "net.pt").write_bytes(b"other weights")
    found = finder().find(server.file, tmp_path)
    assert (found.sha256, server.requests) == (hashlib.sha256(b"other weights").hexdigest(), 0)
    with pytest.raises(UserError, match="not the published one"):
        finder().find(server.file, None, found.sha256)


def test_a_git_blob_id_is_the_one_that_git_gives(tmp_path):
    (tmp_path / "file").write_bytes(CONTENT)
    blob = subprocess.check_output(["git", "hash-object", "--stdin"], input=CONTENT).decode().strip()
    assert PublishedFile("", git_blob=blob).is_genuine(tmp_path / "file")
    assert not PublishedFile("", git_blob=SHA256).is_genuine(tmp_path / "file")


def checkpoint(state):
    torch.save({"model_state": state}, file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def r50(server, monkeypatch):
    """A file that has no published checksum, with a small network in the place of the ResNet."""
    monkeypatch.setattr(i3d_resnet, "_untrained", lambda: torch.nn.Linear(100, 100))
    server.content = checkpoint(torch.nn.Linear(100, 100).state_dict())
    return replace(I3D_R50, url=server.file.url)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda _: b"<html>Please sign in to use this network.</html>",
        lambda _: b"",
        lambda good: good[: len(good) // 2],
        lambda good: good[:20_000] + bytes(8) + good[20_008:],
        lambda _: checkpoint(torch.nn.Linear(3, 3).state_dict()),
    ],
    ids=["a web page", "empty", "half", "other values", "another network"],
)
def test_without_a_checksum_only_the_networks_weights_are_kept(spoil, r50, server, cache):
    good, server.content = server.content, spoil(server.content)
    with pytest.raises(UserError, match="does not have this network's weights"):
        finder().find(r50, None)
    assert not (cache / "net.pt").exists()
    server.content = good
    assert finder().find(r50, None).sha256 == hashlib.sha256(good).hexdigest()


def test_a_bad_reply_that_an_earlier_release_kept_is_replaced_and_a_good_one_is_judged_once(
    r50, server, cache, monkeypatch
):
    (path := cache / "net.pt").write_text("<html>")
    one = finder()
    one.known[str(path)] = HashedFile.of(path)
    assert one.find(r50, None).sha256 == hashlib.sha256(server.content).hexdigest()
    monkeypatch.delattr(i3d_resnet, "_untrained")
    finder().find(r50, None)
    assert server.requests == 1


def test_files_of_one_name_from_two_addresses_are_kept_apart(server):
    other = PublishedFile(server.file.url.replace("net.pt", "v2/net.pt"), hashlib.sha256(b"other").hexdigest())
    first = finder().find(server.file, None)
    server.content = b"other"
    assert finder().find(other, None).sha256 == other.sha256
    assert (finder().find(server.file, None), server.requests) == (first, 2)
