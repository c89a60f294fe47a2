"""In Chromium: what the page shows of the models' work, its failures, the timeline and search, and to whom."""

import re
import shutil
import signal
import uuid

import pytest
from playwright.sync_api import expect

from pipeline.extractors.sounds import YAMNET
from tests.media import ffmpeg
from tests.web.driving import (
    VISION_MODEL,
    WHICH_WAY,
    answers,
    ask,
    choose,
    choose_model,
    conversation_id,
    open_video,
    player_seconds,
    send,
)
from tests.web.stand_in_hub import SOUND_MODEL

PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}


@pytest.fixture
def hub(stand_in):
    yield stand_in
    stand_in.refusal = None
    stand_in.flowing.set()


@pytest.fixture(scope="module")
def indexed(server, trained, film, clips, tmp_path_factory):
    """The server's workspace, with two videos that another command has indexed while the server runs."""
    folder = tmp_path_factory.mktemp("collection")
    shutil.copy(film, folder / "patterns.mp4")
    shutil.copy(clips.left, folder / "shape.mp4")
    server.run_beside("search", "anything", "--videos", folder)
    return folder


def test_a_failed_download_stays_until_retry_and_then_shows_its_bytes_and_the_answer_its_times(
    server, visit, hub, film
):
    page = visit(server)
    page.clock.install()
    choose_model(page, "starter")
    hub.refusal = 503, ""
    choose(page, film)
    send(page, "When is a chessboard shown?")
    problem = page.locator("#problem")
    expect(problem).to_contain_text("HTTP 503")
    page.clock.fast_forward("10:00")
    expect(problem).to_be_visible()
    page.reload()
    expect(problem).to_contain_text("HTTP 503")

    hub.refusal = None
    hub.flowing.clear()
    problem.get_by_role("button", name="Retry").click()
    expect(page.locator("#activity")).to_contain_text(f"Downloading {VISION_MODEL}: 10 MB of 25 MB")
    assert page.locator("#activity progress").evaluate("bar => bar.value") == pytest.approx(0.42, abs=0.01)
    expect(problem).to_be_hidden()
    hub.flowing.set()

    assert "0:08" in answers(page, 1)[0]
    page.locator(".answer").get_by_role("button", name="0:08").click()
    assert player_seconds(page) == 8
    expect(page.locator(".turn .moment img").first).to_have_js_property("naturalWidth", 160)
    expect(page.locator(".turn .moment").first).to_contain_text("seen")
    assert ask(page, "How long is this clip?") == "The video is 12 seconds long."
    expect(page.locator(".turn").last.locator(".moment")).to_have_text("The whole video")


def test_a_stalled_download_blocks_no_answer_other_model_or_ctrl_c(new_server, copied_work, visit, hub, clips):
    with new_server(copied_work, cached=False) as server:
        page, other = visit(server), visit(server)
        open_video(page, clips.left)  # and this hub has no model for the timeline
        expect(page.locator("#timeline-problem")).to_contain_text("There is no timeline, but you can still ask.")
        hub.flowing.clear()
        choose_model(other, "starter")
        choose(other, clips.right)
        expect(other.locator("#activity")).to_contain_text("10 MB of 25 MB")
        assert ask(page, WHICH_WAY) == "It moves left."
        choose_model(other, "shapes")
        assert ask(other, WHICH_WAY) == "It moves right."
        assert server.stop(signal.SIGINT) == 0
    assert "Traceback" not in server.log
    assert not list(server.folder.glob("hub/**/*.incomplete"))


def test_a_model_that_fails_to_load_is_not_stood_in_for(server, visit, clips):
    page = visit(server)
    open_video(page, clips.left)
    right_answer = ask(page, WHICH_WAY)
    weights = next((server.work / "runs/untaught/model").rglob("*.safetensors"))
    whole = weights.read_bytes()
    weights.write_bytes(whole[:100])
    try:
        choose_model(page, "untaught")
        send(page, WHICH_WAY)
        expect(page.locator("#problem")).to_be_visible()
        expect(page.locator(".turn[data-state=waiting]")).to_have_count(1)
        assert "/" not in page.locator("#problem").inner_text()
        assert answers(page, 1) == [right_answer]
        expect(page.get_by_text("Answered by shapes")).to_be_visible()
    finally:
        weights.write_bytes(whole)
    page.locator("#problem").get_by_role("button", name="Retry").click()
    assert answers(page, 2)[1] != right_answer == "It moves left."


def test_a_question_that_fails_holds_up_no_other_and_can_be_retried(server, visit, clips):
    page = visit(server)
    open_video(page, clips.left)
    with server.holding("failing"):
        send(page, WHICH_WAY)
        expect(page.locator(".turn .problem")).to_contain_text("The server has too little free memory.")
    send(page, "What colour is the shape?")
    answers(page, 1)
    page.locator(".turn").get_by_role("button", name="Retry").click()
    assert answers(page, 2)[1] == "It moves left."
    expect(page.locator(".turn .problem")).to_have_count(0)


def test_the_timeline_fills_in_and_moves_the_player_while_questions_are_answered(
    server, stand_in, visit, film, tmp_path
):
    page = visit(server)
    with server.holding("timeline"):
        open_video(page, ffmpeg("-i {film} -crf 20", tmp_path / "unseen.mkv", film=film))
        expect(page.locator(".scenes button")).to_have_count(3)
        expect(page.locator(".speech")).to_contain_text("Not ready yet")
        assert ask(page, WHICH_WAY)
    page.locator(".speech").get_by_role("button", name="Boston").click()
    assert player_seconds(page) == pytest.approx(5, abs=0.5)
    expect(page.locator("#now")).to_contain_text("Boston")
    expect(page.locator(".sounds")).to_contain_text("The model that names sounds is not available")
    assert f"/{YAMNET.name}" in stand_in.requests
    assert YAMNET.url not in server.log
    page.get_by_role("button", name="0:08–0:12").click()  # noqa: RUF001
    assert player_seconds(page) == 8
    expect(page.locator(".scenes img").last).to_have_js_property("naturalWidth", 160)
    assert all(frame.bounding_box()["width"] < 120 for frame in page.locator(".scenes img").all()), "none is stretched"
    assert page.locator(".ticks span").all_inner_texts() == [f"0:{second:02}" for second in range(0, 12, 2)]


@pytest.mark.skipif(not shutil.which("tesseract"), reason="needs tesseract")
def test_sounds_and_lines_of_text_have_lanes_in_which_none_covers_another(new_server, copied_work, visit, tmp_path):
    (tmp_path / YAMNET.name).write_bytes(SOUND_MODEL)
    lines = ["Tickets cost seven", "Doors open early"]
    drawn = [f"drawtext=text='{line}':fontsize=26:fontcolor=white:x=40:y={40 + 80 * k}" for k, line in enumerate(lines)]
    beep = "aevalsrc='0.5*sin(2*PI*1000*t)*between(t,4.1,5.9)':d=8"
    sources = f'-f lavfi -i "color=s=480x270:r=2:d=8,{",".join(drawn)}" -f lavfi -i "{beep}"'
    with new_server(copied_work, "--weights", tmp_path) as server:
        page = visit(server)
        open_video(page, ffmpeg(f"{sources} -c:a flac", tmp_path / "notice.mkv"))
        sound, track = page.locator(".sounds button"), page.locator(".sounds .track")
        expect(sound).to_have_text(["beep/bleep"])
        block, lane = sound.bounding_box(), track.bounding_box()
        assert (block["x"] - lane["x"], block["width"]) == pytest.approx((lane["width"] / 2, lane["width"] / 4), abs=2)
        sound.click()
        assert player_seconds(page) == 4
        expect(page.locator("#now")).to_contain_text("[beep/bleep]")
        page.locator("#transcript summary").click()
        expect(page.locator("#transcript")).to_contain_text("0:04 [beep/bleep]")
        for line in lines:
            page.locator(".text").get_by_role("button", name=line).click()  # which fails if another lies over it
            expect(page.locator("#transcript")).to_contain_text(f"0:00 [on screen: {line}]")


def test_a_search_result_opens_the_chat_at_its_moment_and_no_upload_is_found(server, visit, indexed, clips):
    page = visit(server)
    open_video(page, clips.right, "upload.mp4")
    replies = []
    page.on("response", lambda reply: "json" in reply.headers.get("content-type", "") and replies.append(reply))
    page.get_by_label("Search the videos").fill("a black and white chessboard")
    page.get_by_role("button", name="Search").click()
    best = page.locator("#hits button").first
    expect(best).to_contain_text(re.compile("patterns.* seen"))
    expect(best.locator("img")).to_have_js_property("naturalWidth", 160)
    expect(page.locator("#hits")).not_to_contain_text("upload")
    best.click()
    expect(page.locator("#name")).to_have_text("patterns")
    assert ask(page, WHICH_WAY)
    assert 8 <= player_seconds(page) < 12
    address = page.url
    page.go_back()
    best.click()
    expect(page.locator(".answer")).to_have_count(1)
    assert page.url == address
    bodies = [reply.text() for reply in list(replies) if reply.status == 200]
    assert bodies and not [body for body in bodies if str(indexed.parent) in body]

    page.once("dialog", lambda question: question.accept())
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        page.get_by_role("button", name="Delete").click()
    assert (indexed / "patterns.mp4").exists()


def test_off_loopback_the_workspace_is_not_searched(new_server, copied_work, visit):
    with new_server(copied_work, "--host", "0.0.0.0") as server:
        page = visit(server)
        expect(page.get_by_label("Search the videos")).to_be_hidden()
        assert page.request.get(f"{server.url}/api/library?text=dog").status == 404


def test_a_shared_workspace_is_searched_off_loopback_and_says_how_to_index(new_server, copied_work, visit):
    with new_server(copied_work, "--host", "0.0.0.0", "--share-workspace") as server:
        page = visit(server)
        page.get_by_label("Search the videos").fill("a dog")
        page.get_by_role("button", name="Search").click()
        expect(page.locator("#results-note")).to_contain_text("Run `pipeline search TEXT --videos DIR`")
        assert str(copied_work.parent) not in page.locator("#results-note").inner_text()


def test_the_evidence_has_words_and_times_and_a_tap_brings_the_player_into_view(server, visit, clips):
    page = visit(server, **PHONE)
    open_video(page, clips.left, "a_long_name_" * 20 + ".mp4")
    ask(page, WHICH_WAY + " " + "w" * 80)
    ask(page, WHICH_WAY)
    expect(page.locator(".evidence")).to_have_count(2)
    evidence = page.locator(".evidence").last
    expect(evidence).to_contain_text("This answer rests most on the motion")
    assert evidence.locator(".ends span").all_inner_texts() == ["0:00.0", "0:01.0", "0:01.9"]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    expect(page.locator("video")).not_to_be_in_viewport()
    evidence.get_by_role("button", name=re.compile(r"^0:01\.3")).first.tap()
    expect(page.locator("video")).to_be_in_viewport(ratio=0.99)
    assert player_seconds(page) == pytest.approx(1.28)


def test_waiting_neither_moves_nor_fades_the_chat_nor_covers_ask(server, visit, clips):
    page = visit(server)
    open_video(page, clips.left)
    ask(page, WHICH_WAY)
    parts = [page.locator("#talk"), page.locator(".answer").first, page.get_by_role("button", name="Ask", exact=True)]
    at_rest = [part.bounding_box() for part in parts]
    with server.holding("answering") as reached:
        send(page, WHICH_WAY)
        reached()
        expect(page.locator("#activity")).to_have_text("Answering")
        assert [part.bounding_box() for part in parts] == at_rest
        expect(parts[0]).to_have_css("opacity", "1")
        parts[2].click(trial=True)  # which fails if anything lies over it


def test_the_drop_zone_shows_keyboard_focus_and_takes_a_dropped_file(server, visit, clips):
    page = visit(server)
    expect(page.locator("#drop")).to_have_css("outline-style", "none")
    page.get_by_role("button", name="Search").focus()
    page.keyboard.press("Tab")
    expect(page.locator("#drop")).to_have_css("outline-style", "solid")
    holding_a_file = """bytes => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([new Uint8Array(bytes)], "dropped.mp4"));
        return transfer;
    }"""
    transfer = page.evaluate_handle(holding_a_file, list(clips.left.read_bytes()))
    page.locator("#chat").dispatch_event("drop", {"dataTransfer": transfer})
    assert ask(page, WHICH_WAY) == "It moves left."


def test_bad_and_oversized_files_get_their_cause_which_goes_with_the_next_video(server, visit, clips, tmp_path):
    page = visit(server)
    (tmp_path / "notes.mp4").write_text("not a video")
    choose(page, tmp_path / "notes.mp4")
    expect(page.get_by_role("alert")).to_contain_text("Cannot use notes.mp4: it is not a video")
    (tmp_path / "oversized.mp4").write_bytes(bytes(2_000_001))
    choose(page, tmp_path / "oversized.mp4")
    expect(page.get_by_role("alert")).to_contain_text("oversized.mp4 is over the limit of 2 MB")
    open_video(page, ffmpeg("-i {clip} -q:v 1", tmp_path / "old.avi", clip=clips.left))
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.locator("video")).to_have_js_property("videoWidth", 160)

    address = f"{server.url}/api/conversations/{uuid.uuid4().hex}"
    assert page.request.put(address, data={"name": "oversized.mp4"}).ok
    assert page.request.put(f"{address}/video", data=bytes(2_000_001)).status == 413
    assert not list(server.work.glob("conversations/*/oversized.*")) + list(server.work.glob("conversations/*/notes.*"))


def test_two_visitors_see_only_their_own_and_text_stays_text(server, visit, clips):
    first, second = visit(server), visit(server)
    text = "<img src=x onerror=\"document.title='ran'\"> **b** ${1+1} {{value}}"
    open_video(first, clips.left, text)
    ask(first, text)
    assert first.get_by_text(text, exact=True).count() == 2
    address = f"{server.url}/api/conversations/{conversation_id(first)}"
    for part in ("", "/video", "/frame?at=1", "/timeline"):
        assert (first.request.get(address + part).status, second.request.get(address + part).status) == (200, 404)
    assert second.request.put(address, data={"name": "mine.mp4"}).status == 404
    assert second.request.put(f"{address}/turns/{uuid.uuid4().hex}", data={"text": "Whose?"}).status == 404
    second.request.delete(address)
    second.goto(first.url)
    expect(second.get_by_text("That conversation is not here")).to_be_visible()
    expect(second.locator("#earlier")).to_be_hidden()
    first.reload()
    expect(first.locator(".question")).to_have_text([text])


def test_the_server_keeps_to_loopback_its_own_name_and_its_own_files(server, visit, clips):
    page = visit(server)
    assert server.printed_address == server.url
    assert page.request.get(server.url, headers={"Host": "other.example"}).status == 400
    assert page.request.get(f"{server.url}/static/..%2Fserver.py").status == 404
    open_video(page, clips.left)
    address = f"{server.url}/api/conversations/{conversation_id(page)}"
    assert page.request.put(f"{address}/model", data={"model": "x" * 200_000}).status == 413
    assert page.request.put(f"{address}/model", data={"model": str(server.work / "runs/shapes/model")}).ok
    expect(page.locator("#problem")).to_contain_text("There is no model")
