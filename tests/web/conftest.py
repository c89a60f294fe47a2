"""A workspace with tiny trained runs, a hub on loopback, `pipeline serve` on both, and Chromium."""

import json
import os
import shutil
import socket
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from pipeline.data import hub
from pipeline.data.demo_clips import plan_clips
from pipeline.extractors.siglip import Siglip2
from pipeline.extractors.weights import HubModel
from pipeline.stages.demo import write_clips
from pipeline.tracks import encoders
from pipeline.tracks.choice import SPEECH_MODEL
from tests.media import ffmpeg
from tests.pipeline.tiny_families import save_tiny
from tests.web.driving import VISION_MODEL, Server
from tests.web.stand_in_hub import padded_copy, stand_in_hub

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """The demo's clips. `left` and `right` are two of them, named for the way that their shape moves."""
    folder, planned = tmp_path_factory.mktemp("clips"), plan_clips("seen", 24, seed=1)
    write_clips(folder, planned)
    (folder / "dialogs.json").write_text(json.dumps([clip.dialogue() for clip in planned]))
    moving = {clip.facts["motion"]: folder / f"{clip.name}.mp4" for clip in planned}
    return SimpleNamespace(folder=folder, left=moving["left"], right=moving["right"])


@pytest.fixture(scope="session")
def film(tmp_path_factory):
    """Four seconds each of colour bars, a fractal and a chessboard. Somebody speaks during the fractal."""
    size = "s=160x120:r=5"
    scenes = [
        f"smptebars={size}",
        f"mandelbrot={size}",
        f"color={size},format=gray,geq='255*mod(floor(X/20)+floor(Y/20),2)'",
    ]
    graph = "".join(f"{scene},trim=0:4,format=yuv420p[{index}];" for index, scene in enumerate(scenes))
    graph += "[0][1][2]concat=3;flite=text='The train leaves for Boston at noon':voice=rms,adelay=5000,apad"
    return ffmpeg(f'-filter_complex "{graph}" -t 12', tmp_path_factory.mktemp("films") / "patterns.mp4")


@pytest.fixture(scope="session")
def trained(clips, command_line, tiny_backbone, tmp_path_factory):
    """A workspace whose default run, `shapes`, tells which way a shape moves. `untaught` does not."""
    folder = tmp_path_factory.mktemp("trained")
    recipe = f'[train]\nbackbone = "{tiny_backbone}"\nlearning_rate = 3e-3\ntrain_word_embeddings = true\n'
    (folder / "tiny.toml").write_text(
        recipe + 'setting = "video"\nepochs = 25\npatience = 25\n[decode]\nmethod = "greedy"'
    )
    cli = command_line(folder / "work")
    cli("extract", "--videos", clips.folder, "--features", "light", "--streams", "flow")
    cli("train", "--config", folder / "tiny.toml", "--run", "untaught", "--max-steps", 1)
    cli("train", "--config", folder / "tiny.toml", "--run", "shapes")
    return cli


@pytest.fixture(scope="session")
def stand_in(tiny_backbone, tmp_path_factory):
    """It has the starter's vision model, which is tiny and untrained here, in 25 MB."""
    folder = tmp_path_factory.mktemp("vision")
    tiny = save_tiny("llava_onevision", tiny_backbone, folder / "tiny")
    with stand_in_hub({VISION_MODEL: padded_copy(tiny, folder / "padded", 25)}) as server:
        yield server


@pytest.fixture(scope="session")
def new_server(stand_in, pytestconfig, tmp_path_factory):
    """Its cache has the real models of the timeline. It reaches the stand-in hub, and no other host."""
    real = [
        *Siglip2.weights,
        HubModel(SPEECH_MODEL),
        *(it for it in vars(encoders).values() if isinstance(it, HubModel)),
    ]
    snapshots = [hub.model_folder(model.repository, model.commit, model.needs) for model in real]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"

        def make(work, *options, cached=True):
            folder = tmp_path_factory.mktemp("server")
            (cache := folder / "hub").mkdir()
            for repository in (snapshot.parents[1] for snapshot in snapshots if cached):
                (cache / repository.name).symlink_to(repository)
            environment = {
                "HF_ENDPOINT": stand_in.address,
                "HF_HUB_CACHE": str(cache),
                "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
                "XDG_CACHE_HOME": str(pytestconfig.cache.mkdir("page")),  # which never has the sound model
                "https_proxy": proxy,
                "no_proxy": "127.0.0.1",
            }
            return Server(folder, work, environment, "--vision-model", VISION_MODEL, *options)

        yield make


@pytest.fixture(scope="module")
def server(new_server, trained):
    with new_server(trained.work, "--max-upload", 2) as running:
        yield running


@pytest.fixture
def copied_work(trained, tmp_path):
    """The trained runs in a workspace of their own, for a test that starts a server."""
    shutil.copytree(trained.work / "runs", tmp_path / "work/runs")
    return tmp_path / "work"


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a server's page as a new visitor. Its script must not fail, nor ask anything of another address."""
    contexts, faults = [], []

    def new_page(server, **options):
        contexts.append(context := browser.new_context(**options))
        context.on("request", lambda request: request.url.startswith((server.url, "data:")) or faults.append(request))
        context.on("weberror", lambda error: faults.append(error.error))
        page = context.new_page()
        page.goto(server.url)
        expect(page.get_by_label("Model", exact=True)).not_to_have_value("")
        return page

    yield new_page
    for context in contexts:
        context.close()
    assert faults == []
