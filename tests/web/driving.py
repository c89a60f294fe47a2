"""A `pipeline serve` process, and a visitor's actions on its page."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

VISION_MODEL = "maker/tiny-vision"
WHICH_WAY = "Which way does it move?"
PATIENCE_SECONDS = 120  # only a failure waits this long
expect.set_options(timeout=1000 * PATIENCE_SECONDS)


class Server:
    def __init__(self, folder, work, environment, *options):
        self.folder, self.work, self.environment, self.options = folder, work, environment, options
        self.port, self.process = 0, None
        (folder / "holds").mkdir(parents=True)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def start(self):
        """After a stop, on the same port."""
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                **self._command("serve", "--port", self.port, *self.options),
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
        self.printed_address = self.process.stdout.readline().strip()
        assert self.printed_address, self.log
        self.port = int(self.printed_address.rpartition(":")[2])
        return self

    def stop(self, ending=signal.SIGTERM):
        """The signal goes to its children too, as a terminal's Ctrl-C does."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, ending)
        self.process.stdout.close()
        return self.process.wait(PATIENCE_SECONDS)

    def run_beside(self, *words):
        """Another command on the same workspace and models."""
        done = subprocess.run(**self._command(*words), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def _command(self, *words):
        words = [sys.executable, "-m", "tests.web.held_server", self.folder / "holds", *words, "--work", self.work]
        return {"args": list(map(str, words)), "cwd": Path(__file__).parents[2], "env": os.environ | self.environment}

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    @contextmanager
    def holding(self, step, video=""):
        """Yields a function that waits until the step is reached."""
        hold, reached = self.folder / "holds" / step, self.folder / "holds" / f"{step}.reached"
        reached.unlink(missing_ok=True)
        hold.write_text(video)
        try:
            yield lambda: wait_until(reached.exists)
        finally:
            hold.unlink()


def wait_until(condition, pause=time.sleep):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        pause(0.02)


def choose(page, path, name=None):
    file = {"name": name or path.name, "mimeType": "", "buffer": path.read_bytes()}
    page.get_by_label("Video", exact=True).set_input_files(file)


def open_video(page, path, name=None):
    choose(page, path, name)
    expect(page.locator("#name")).to_have_text(name or path.name)
    expect(page.locator("#chat")).to_have_attribute("data-ready", "true")


def send(page, question):
    page.get_by_label("Question").fill(question)
    page.get_by_role("button", name="Ask", exact=True).click()


def answers(page, count):
    """The finished answers, once there are that many."""
    finished = page.locator(".turn[data-state=answered] .answer")
    expect(finished).to_have_count(count)
    return finished.all_inner_texts()


def ask(page, question):
    count = page.locator(".turn").count()
    send(page, question)
    return answers(page, count + 1)[-1]


def player_seconds(page):
    return page.locator("video").evaluate("video => video.currentTime")


def conversation_id(page):
    return page.url.partition("/c/")[2].partition("?")[0]


def choose_model(page, name):
    page.get_by_label("Model", exact=True).select_option(name)
