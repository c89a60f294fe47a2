"""In Chromium: the page loses no video, question or conversation."""

import shutil
import signal

from playwright.sync_api import expect

from tests.media import ffmpeg, zero_the_end
from tests.web.driving import (
    WHICH_WAY,
    answers,
    ask,
    choose,
    conversation_id,
    open_video,
    send,
    wait_until,
)

LEFT, RIGHT = "It moves left.", "It moves right."


def shown_width(page):
    expect(page.locator("video")).to_be_visible()
    expect(page.locator("video")).to_have_js_property("readyState", 4)
    return page.locator("video").evaluate("video => video.videoWidth")


def test_the_video_that_is_chosen_last_wins_over_one_that_is_still_copied(server, visit, clips, tmp_path):
    large = ffmpeg("-i {clip} -s 1920x1080 -preset ultrafast -crf 35 -t 1", tmp_path / "large.mp4", clip=clips.left)
    page = visit(server)
    with server.holding("copying", "large") as reached:
        choose(page, large)
        reached()
        expect(page.locator("#arriving progress")).to_have_js_property("value", 0.5)
        first = conversation_id(page)
        open_video(page, clips.right)
    wait_until((server.work / "conversations" / first / "video.preview").exists)
    assert ask(page, WHICH_WAY) == RIGHT
    assert (page.locator("#name").inner_text(), shown_width(page)) == (clips.right.name, 160)
    page.get_by_role("link", name="large.mp4").click()  # and the first is not lost
    expect(page.locator("video")).to_have_js_property("videoWidth", 854)


def test_a_new_video_does_not_wait_for_the_reading_of_the_one_that_it_replaces(server, visit, clips):
    page = visit(server)
    with server.holding("reading", clips.left.stem) as reached:
        choose(page, clips.left)
        reached()
        open_video(page, clips.right)
        assert ask(page, WHICH_WAY) == RIGHT


def test_the_last_choice_wins_while_another_browsers_video_is_read(server, visit, clips):
    other, page, ready = visit(server), visit(server), visit(server)
    open_video(ready, clips.right)
    with server.holding("reading", "others") as reached:
        choose(other, clips.left, "others.mp4")
        reached()
        choose(page, clips.left)
        choose(page, clips.right)
        expect(page.locator("#activity")).to_have_text("Waiting for the model to be free")
        assert ask(ready, WHICH_WAY) == RIGHT  # whose video has been read, so it need not wait
    assert (ask(page, WHICH_WAY), ask(other, WHICH_WAY)) == (RIGHT, LEFT)
    expect(page.locator("#name")).to_have_text(clips.right.name)


def hold_next_upload(page):
    """Returns a function that waits for the upload to begin, and gives its route."""
    held = []
    page.route("**/video", lambda route: held.append(route), times=1)

    def begun():
        wait_until(lambda: held, lambda seconds: page.wait_for_timeout(1000 * seconds))
        return held[0]

    return begun


def test_an_upload_that_ends_after_a_later_one_does_not_replace_it(server, visit, clips):
    page = visit(server)
    begun = hold_next_upload(page)
    choose(page, clips.left)
    slow, first = begun(), conversation_id(page)
    open_video(page, clips.right)
    slow.continue_()
    wait_until((server.work / "conversations" / first / "video.preview").exists)
    assert ask(page, WHICH_WAY) == RIGHT
    expect(page.locator("#name")).to_have_text(clips.right.name)


def test_a_question_and_a_video_that_are_given_offline_are_sent_when_the_network_is_back(server, visit, clips):
    page = visit(server)
    open_video(page, clips.left)
    page.context.set_offline(True)
    send(page, WHICH_WAY)
    expect(page.get_by_text("The server cannot be reached")).to_be_visible()
    expect(page.get_by_text("Not sent yet")).to_be_visible()
    page.context.set_offline(False)
    assert answers(page, 1) == [LEFT]
    expect(page.get_by_text("The server cannot be reached")).to_be_hidden()

    page.context.set_offline(True)
    choose(page, clips.right)
    send(page, WHICH_WAY)
    expect(page.get_by_text("The server cannot be reached")).to_be_visible()
    page.context.set_offline(False)
    assert answers(page, 1) == [RIGHT]


def test_a_question_whose_receipt_is_lost_is_asked_once(server, visit, clips):
    page = visit(server)
    open_video(page, clips.left)
    page.route("**/turns/*", lambda route: (route.fetch(), route.abort()), times=1)
    send(page, WHICH_WAY)
    send(page, "What colour is the shape?")
    answers(page, 2)
    assert page.locator(".question").all_inner_texts() == [WHICH_WAY, "What colour is the shape?"]


def test_questions_wait_for_a_new_video_while_it_is_uploaded_and_read(server, visit, clips):
    page = visit(server)
    open_video(page, clips.left)
    begun = hold_next_upload(page)
    with server.holding("reading") as reached:
        choose(page, clips.right)
        upload = begun()
        send(page, WHICH_WAY)
        expect(page.locator(".turn[data-state=waiting]")).to_have_count(1)
        upload.continue_()
        reached()
        expect(page.locator("#activity")).to_have_text("Watching the video")
        expect(page.locator("#activity progress")).to_have_js_property("value", 0.5)
        send(page, "Where is the shape going?")
        expect(page.locator(".turn[data-state=waiting]")).to_have_count(2)
    assert answers(page, 2)[0] == RIGHT
    expect(page.get_by_role("alert")).to_have_count(0)


def test_an_answer_streams_in_while_follow_ups_queue_and_typing_goes_on(server, visit, clips):
    page = visit(server)
    open_video(page, clips.left)
    with server.holding("answering"):
        send(page, WHICH_WAY)
        expect(page.locator(".turn[data-state=answering] .answer")).to_have_text("It")
        send(page, "What colour is the shape?")
        expect(page.get_by_text("Waiting its turn")).to_be_visible()
        page.get_by_label("Question").fill("And what can")
    assert answers(page, 2)[0] == LEFT
    assert page.locator(".question").all_inner_texts() == [WHICH_WAY, "What colour is the shape?"]
    expect(page.get_by_label("Question")).to_have_value("And what can")


def test_reload_and_back_keep_the_video_the_conversation_and_the_draft(server, visit, clips):
    page = visit(server)
    open_video(page, clips.left)
    ask(page, WHICH_WAY)
    page.get_by_label("Question").fill("Half a quest")
    page.reload()
    assert (answers(page, 1), shown_width(page)) == ([LEFT], 160)
    expect(page.get_by_label("Question")).to_have_value("Half a quest")
    open_video(page, clips.right)
    assert ask(page, WHICH_WAY) == RIGHT
    page.go_back()
    expect(page.locator(".answer")).to_have_text([LEFT])
    page.goto("about:blank")
    page.go_back()
    expect(page.locator(".answer")).to_have_text([LEFT])
    expect(page.locator("#name")).to_have_text(clips.left.name)


def test_an_upload_that_a_reload_cuts_off_says_so_and_keeps_its_questions(server, visit, clips):
    page = visit(server)
    begun = hold_next_upload(page)
    choose(page, clips.left)
    begun()
    send(page, WHICH_WAY)
    expect(page.locator(".turn[data-state=waiting]")).to_have_count(1)
    page.on("dialog", lambda warning: warning.accept())
    page.reload()
    expect(page.get_by_text("The upload did not finish")).to_be_visible()
    choose(page, clips.left)
    assert answers(page, 1) == [LEFT]
    expect(page.locator("#earlier")).to_be_hidden()


def test_a_conversation_goes_on_after_ctrl_c_and_after_a_kill(new_server, copied_work, visit, clips):
    with new_server(copied_work, cached=False) as server:
        page = visit(server)
        open_video(page, clips.left)
        ask(page, WHICH_WAY)
        with server.holding("answering") as reached:
            send(page, "Where is the shape going?")
            reached()
            assert server.stop(signal.SIGINT) == 0
        assert "Traceback" not in server.log
        assert server.log.splitlines()[-1].startswith("Stopped.")
        expect(page.get_by_text("The server cannot be reached")).to_be_visible()
        send(page, "What colour is the shape?")

        with server.holding("reading") as reached:
            server.start()
            reached()
            expect(page.locator(".turn[data-state=waiting]")).to_have_count(2)
            server.stop(signal.SIGKILL)
        server.start()
        after_restarts = answers(page, 3)  # with no reload
        page.reload()
        assert (answers(page, 3), shown_width(page)) == (after_restarts, 160)

        questions = page.locator(".question").all_inner_texts()
        open_video(page, clips.left, "uninterrupted.mp4")
        assert [ask(page, question) for question in questions] == after_restarts


def test_a_damaged_file_leaves_the_open_video_and_names_no_path(server, visit, clips, tmp_path):
    damaged = zero_the_end(ffmpeg("-i {clip} -c copy -movflags faststart", tmp_path / "half.mp4", clip=clips.right))
    page = visit(server)
    open_video(page, clips.left)
    ask(page, WHICH_WAY)
    address = page.url
    with server.holding("copying"):
        choose(page, damaged)
        send(page, "What is in the new one?")
        expect(page.locator(".turn[data-state=waiting]")).to_have_count(1)
    notice = page.locator("#notice-text")
    expect(notice).to_contain_text("Cannot use half.mp4: it is damaged")
    expect(page.locator("#name")).to_have_text(clips.left.name)
    assert "/" not in notice.inner_text()
    assert (page.url, answers(page, 1), shown_width(page)) == (address, [LEFT], 160)
    expect(page.get_by_label("Question")).to_have_value("What is in the new one?")
    assert not list(server.work.glob("conversations/*/half.*"))


def test_deleting_a_conversation_removes_its_video_from_the_server(server, visit, clips, tmp_path):
    page = visit(server)
    open_video(page, shutil.copy(clips.left, tmp_path / "private.mp4"))
    address, folder = page.url, server.work / "conversations" / conversation_id(page)
    assert (folder / "private.upload").read_bytes() == clips.left.read_bytes()
    page.once("dialog", lambda question: question.accept())
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        page.get_by_role("button", name="Delete").click()
    assert not folder.exists()
    page.goto(address)
    expect(page.get_by_text("That conversation is not here")).to_be_visible()
