"""A worker that dies or hangs costs no more than the video that caused it."""

import os
import shutil
import signal
import sys
import time
from multiprocessing import Pipe

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.data.errors import UserError
from pipeline.data.features import Windowing
from pipeline.extractors.dinov2 import Dinov2
from pipeline.extractors.registry import FEATURE_SETS
from pipeline.extractors.runner import Runner
from pipeline.extractors.supervisor import Supervisor
from pipeline.extractors.video import decoder
from pipeline.extractors.video.decoder import Job, decode_all
from pipeline.extractors.video.messages import Decoded, Extracted, Failed, Progress
from tests.media import stand_in_for


def stand_in(dies_at=(), complains=False):
    """Starts workers that die on their turns number `dies_at`, and on the job 0. A start is a turn too."""
    turns = iter(range(1, 10_000))

    class Worker:
        def __init__(self):
            self.connection, self.theirs = Pipe()
            self.theirs.close() if next(turns) in dies_at else self.theirs.send(None)

        def send(self, jobs):
            if complains:
                return self.theirs.send(MemoryError("full"))
            dies = next(turns) in dies_at
            for place, job in enumerate(jobs):
                if dies or job == 0:
                    return self.theirs.close()
                self.theirs.send((place, Extracted(job)))

        def stop(self):
            return "killed"

    return Worker


def endings(starters, jobs):
    return [(jobs[index], message) for index, message in Supervisor("worker", starters, jobs, tries=3).messages()]


@given(st.integers(1, 60), st.lists(st.sets(st.integers(1, 12), max_size=1), min_size=1, max_size=2), st.randoms())
def test_each_job_ends_once_and_only_the_one_that_kills_workers_fails(count, deaths, random):
    ended = endings([stand_in(deaths[0]), *(stand_in() for _ in deaths)], random.sample(range(count), count))
    assert sorted(job for job, _ in ended) == list(range(count))
    assert all(message == Extracted(job) if job else isinstance(message, Failed) for job, message in ended)


@pytest.mark.parametrize("count", [2, 60])
@pytest.mark.parametrize("deaths", [range(999), range(2, 999, 2)], ids=["as it starts", "on any job"])
def test_a_worker_that_always_dies_costs_no_job(deaths, count):
    assert [type(m) for _, m in endings([stand_in(deaths), stand_in()], range(1, count + 1))] == [Extracted] * count
    with pytest.raises(UserError, match=r"The worker(s keep dying| cannot start): killed"):
        endings([stand_in(deaths)], range(1, 9))


def test_a_worker_that_complains_is_left_out_until_none_is_left():
    assert [type(m) for _, m in endings([stand_in(complains=True), stand_in()], range(1, 9))] == [Extracted] * 8
    with pytest.raises(MemoryError, match="full"):
        endings([stand_in(complains=True)], range(1, 9))


@pytest.mark.parametrize("decoders", [1, 2])
def test_a_decoder_that_crashes_or_hangs_costs_one_video(decoders, clock_clip, tmp_path, monkeypatch):
    class Unreliable(Dinov2):
        def __init__(self, cause):
            self.cause = cause

        def prepare(self, window):
            if self.cause == "hung":
                time.sleep(600)
            if self.cause.startswith("crashed"):
                os.kill(os.getpid(), signal.SIGSEGV)
            return np.zeros(1)

    monkeypatch.setattr(decoder, "timeout_seconds", lambda job: 1 if job.path.stem == "hung" else 60)
    names = ["first", "crashed", "crashed too", "crashed again", "second", "hung", "third"]
    jobs = [Job(shutil.copy(clock_clip, tmp_path / f"{n}.mp4"), Windowing(), {"rgb": Unreliable(n)}) for n in names]
    messages = {name: [] for name in names}
    for index, message in decode_all(jobs, decoders):
        messages[names[index]].append(message)
    for name, received in messages.items():
        if name.startswith(("crashed", "hung")):
            assert received == [Failed(f"the decoder {name.split()[0]} on it")]
        else:
            assert [type(message) for message in received] == [Progress] * 7 + [Decoded]


def test_a_decoder_that_dies_within_a_message_costs_one_video(clock_clip):
    class Large(Dinov2):
        def prepare(self, window):
            return bytes(1 << 23)

    before, endings = set(psutil.Process().children()), []
    for index, message in decode_all([Job(clock_clip, Windowing(), {"rgb": Large()})] * 2, decoders=1):
        if isinstance(message, Progress) and not index and message.share < 0.2:
            time.sleep(0.5)  # the decoder fills the pipe with a part of the next window
            (set(psutil.Process().children()) - before).pop().kill()
        endings += [] if isinstance(message, Progress) else [type(message)]
    assert endings == [Failed, Decoded]


def test_arrays_of_any_size_arrive_whole_even_if_the_extractor_uses_them_again(clock_clip):
    class Reusing(Dinov2):
        def prepare(self, window):
            sizes = [10, 1 << 20, 1 << 20] + [70 << 20] * (
                window.first_frame == 16
            )  # the last is over the shared memory
            self.arrays = getattr(self, "arrays", {})
            for index, size in enumerate(sizes):
                self.arrays.setdefault(index, np.empty(size, np.uint8)).fill(window.first_frame + index)
            return [self.arrays[index] for index in range(len(sizes))]

    *windows, _ = (message for _, message in decode_all([Job(clock_clip, Windowing(), {"rgb": Reusing()})]))
    assert [len(window.inputs["rgb"]) for window in windows] == [3, 4, 3, 3, 3, 3, 3]
    for first, window in zip(range(0, 100, 16), windows, strict=True):
        assert all(
            (array == first + at).all() and array.flags.writeable for at, array in enumerate(window.inputs["rgb"])
        )


def test_idle_decoders_take_the_next_videos_and_a_dead_one_costs_none(clock_clip):
    class ProcessId(Dinov2):
        def prepare(self, window):
            return os.getpid()

    def decoder_of_a_run():
        (_, first), *_, (_, last) = decode_all([Job(clock_clip, Windowing(), {"rgb": ProcessId()})], idle=idle)
        assert isinstance(last, Decoded)
        return first.inputs["rgb"]

    idle = []
    assert (kept := decoder_of_a_run()) == decoder_of_a_run()
    idle[0].process.kill()
    idle[0].process.wait()
    assert decoder_of_a_run() != kept
    idle.pop().stop()


def test_the_built_in_extractors_prepare_their_inputs_without_torch(clock_clip):
    class Modules(Dinov2):
        def prepare(self, window):
            return {"torch", "transformers", "decord"} & sys.modules.keys()

    extractors = {it.name: it() for members in FEATURE_SETS.values() for it in members} | {"modules": Modules()}
    (_, first), *_ = decode_all([Job(clock_clip, Windowing(window=1, stride=200), extractors)])
    assert first.inputs["modules"] == {"decord"}


def test_a_broken_install_is_not_blamed_on_the_videos(clock_clip, tmp_path, monkeypatch):
    (tmp_path / "decord.py").write_text("raise ImportError('made for another numpy')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match="decoder cannot start: ImportError: made for another numpy"):
        list(decode_all([Job(clock_clip, Windowing(), {"rgb": Dinov2()})]))


def test_an_ffprobe_that_cannot_start_is_not_blamed_on_the_videos(clock_clip, tmp_path, monkeypatch):
    stand_in_for("ffprobe", "exit 127", tmp_path / "bin", monkeypatch)
    with pytest.raises(UserError, match="ffprobe cannot start: exit status 127"):
        list(Runner(Windowing(), None, {"rgb": (Dinov2(), [])}).run([(clock_clip, ["rgb"])]))
