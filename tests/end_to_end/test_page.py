"""`pipeline serve` in headless Chromium."""

import json
import os
import shutil
import signal
import subprocess
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from pipeline.data.demo_clips import plan_clips
from pipeline.stages.demo import write_clips
from tests.media import ffmpeg

CLIPS = plan_clips("seen", 24, seed=1)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def server(command_line, tiny_backbone, tmp_path_factory):
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium")
    folder = tmp_path_factory.mktemp("page")
    write_clips(folder / "videos", CLIPS)
    dialogs = [clip.dialogue() for clip in CLIPS]
    (folder / "videos/dialogs.json").write_text(json.dumps(dialogs))
    recipe = f'[train]\nbackbone = "{tiny_backbone}"\nlearning_rate = 3e-3\ntrain_word_embeddings = true\n'
    (folder / "tiny.toml").write_text(recipe + 'setting = "video"\nepochs = 25\npatience = 25')
    cli = command_line(folder / "work")
    cli("extract", "--videos", folder / "videos", "--features", "light", "--streams", "flow")
    cli("train", "--config", folder / "tiny.toml", "--run", "untaught", "--max-steps", 1)
    cli("train", "--config", folder / "tiny.toml", "--run", "shapes")
    (temporary := folder / "tmp").mkdir()
    command, environment = cli.process_arguments("serve", "--port", 0, "--max-upload", 1), {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment) as process:
        try:
            yield SimpleNamespace(url=process.stdout.readline().strip(), folder=folder)
        finally:
            process.send_signal(signal.SIGTERM)
    assert not list(temporary.glob("pipeline-uploads-*"))


@pytest.fixture(scope="module")
def visit(server):
    """Opens the page as a new visitor. At the end, nothing may have been asked of another address."""
    asked = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)

        def new_page():
            page = browser.new_context().new_page()
            page.on("request", lambda request: asked.append(request.url))
            page.goto(server.url)
            expect(page.get_by_label("Model")).to_have_value("shapes")
            return page

        yield new_page
    assert [url for url in asked if not url.startswith((server.url, "data:", "blob:"))] == []


def drop(page, path, name=None):
    page.get_by_label("Video").set_input_files({"name": name or path.name, "mimeType": "", "buffer": path.read_bytes()})


def ask(page, question):
    expect(page.locator("#talk .note").first).to_be_visible()
    count = page.locator(".timeline").count()
    page.get_by_label("Question").fill(question)
    page.get_by_label("Question").press("Enter")
    expect(page.locator(".timeline")).to_have_count(count + 1)
    return page.locator(".answer").last.inner_text()


def test_a_visitor_drops_a_video_asks_jumps_to_the_evidence_and_picks_another_run(server, visit, tmp_path):
    page = visit()
    assert server.url.startswith("http://127.0.0.1:")
    drop(page, ffmpeg("-i {clip} -q:v 1", tmp_path / "old.avi", clip=server.folder / "videos/seen-000.mp4"))
    assert ask(page, "Which way does it move?") == (right := f"It moves {CLIPS[0].facts['motion']}.")
    page.locator(".timeline button").nth(2).click()
    expect(page.locator("video")).to_have_js_property("currentTime", 1.28)
    expect(page.locator("video")).to_have_js_property("videoWidth", 160)
    page.get_by_label("Model").click()
    page.get_by_label("Model").fill("untau")
    for key in ("ArrowDown", "Enter"):
        page.get_by_label("Model").press(key)
    expect(page.locator(".answer")).to_have_count(0)
    assert ask(page, "Which way does it move?") != right


def test_two_visitors_see_only_their_own_and_text_stays_text(server, visit):
    first, second = visit(), visit()
    text = "<img src=x onerror=\"document.title='ran'\"> **b** ${1+1} {{value}}"
    drop(first, server.folder / "videos/seen-000.mp4", name=text)
    drop(second, server.folder / "videos/seen-001.mp4")
    ask(first, text)
    ask(second, "What can you hear?")
    assert first.get_by_text(text, exact=True).count() == 2
    assert first.title() == "Talk about a video"
    assert second.locator(".question").all_inner_texts() == ["What can you hear?"]
    video = server.url + first.locator("video").get_attribute("src")
    assert (first.request.get(video).status, second.request.get(video).status) == (200, 404)


def test_bad_and_oversized_files_get_their_cause(server, visit, tmp_path):
    page = visit()
    (tmp_path / "notes.mp4").write_text("not a video")
    drop(page, tmp_path / "notes.mp4")
    expect(page.get_by_text("Cannot use notes.mp4: it is not a video")).to_be_visible()
    (tmp_path / "large.mp4").write_bytes(bytes(1_000_001))
    drop(page, tmp_path / "large.mp4")
    expect(page.get_by_text("over the limit of 1 MB")).to_be_visible()
    assert page.request.put(f"{server.url}/clip?name=a", data=bytes(1_000_001)).status == 413
    assert not list(server.folder.glob("tmp/*/*/notes.*")) + list(server.folder.glob("tmp/*/*/a.*"))


def test_no_other_file_is_served_or_taken(server, visit):
    request, private = visit().request, server.folder / "tmp/private.txt"
    private.write_text("private")
    for path in (f"gradio_api/file={private}", f"static/..%2F..%2F{private}", "gradio_api/upload", "clip/..%2Ftmp"):
        assert request.get(f"{server.url}/{path}").status in (403, 404)
    event = {"data": [None, {"path": str(private), "meta": {"_type": "gradio.FileData"}}], "fn_index": 3}
    assert request.post(f"{server.url}/gradio_api/queue/join", data=event).status == 403
    assert request.get(server.url, headers={"Host": "other.example"}).status == 400
