"""Words and their times, with the real voice detector and the real Whisper."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from pipeline.data.errors import UserError
from pipeline.data.hub import cached_folder
from pipeline.data.texts import Line, joined
from pipeline.extractors.speech.extractor import MAX_SAMPLES, Transcript
from pipeline.extractors.speech.recognition import Transcriber
from pipeline.extractors.video.windows import SAMPLE_RATE
from pipeline.tracks.choice import SPEECH_MODEL
from tests.media import ffmpeg

CPU = torch.device("cpu")
TRAIN = "The train to Boston leaves tomorrow morning from the second platform."
SENTENCES = {
    "doctor": "My sister wants to see a doctor before she goes.",
    "bags": "We packed two bags last night and put them by the door.",
    "friend": "If it rains, a friend will drive us to the station.",
    "coffee": "There is a small shop on the corner where you can buy coffee.",
    "journey": "The journey takes about four hours, so bring a good book.",
    "mother": "Please call your mother as soon as we arrive at the hotel.",
    "weather": "The weather should be warm and sunny for the whole week.",
    "museum": "On Friday we will visit the museum and walk along the river.",
    "dinner": "After that we can have dinner in the old part of the city.",
}


@pytest.fixture(scope="module")
def whisper():
    return Transcriber(SPEECH_MODEL, CPU)


@pytest.fixture
def sound(tmp_path):
    def sound(source):
        arguments = f'-f lavfi -i "{source}" -ac 1 -ar {SAMPLE_RATE} -f f32le'
        return np.fromfile(ffmpeg(arguments, tmp_path / "sound"), np.float32)

    return sound


@pytest.fixture
def say(sound):
    return lambda text: sound(f"flite=text='{text}':voice=rms")


def room(seconds, sounds):
    """Faint noise, with each sound added at its second."""
    samples = np.random.default_rng(0).normal(0, 0.002, round(seconds * SAMPLE_RATE)).astype(np.float32)
    for start_seconds, added in sounds.items():
        samples[round(start_seconds * SAMPLE_RATE) :][: len(added)] += added
    return samples


def transcribe(samples, transcriber):
    """In pieces of 30 seconds, as a video's sound arrives."""
    transcript = Transcript(lambda: transcriber)
    for first in range(0, len(samples), MAX_SAMPLES):
        transcript.append((samples[first : first + MAX_SAMPLES], first + MAX_SAMPLES >= len(samples)))
    return transcript.lines


@pytest.mark.parametrize(
    "source",
    [
        "anullsrc=d=3",
        "anoisesrc=d=3:a=0.0001:seed=1",
        "anoisesrc=d=9:c=pink:a=0.3:seed=1",
        "anoisesrc=d=5:c=brown:seed=2",
        "sine=d=4",
        "sine=d=0.01",
    ],
)
def test_silence_and_noise_give_no_words(source, sound, whisper):
    assert transcribe(sound(source), whisper) == []


def test_the_din_of_a_gym_passes_for_a_voice_but_gives_no_words(shared, sound, whisper):
    calls = []
    counted = SimpleNamespace(lines=lambda *given: calls.append(given) or whisper.lines(*given))
    assert transcribe(sound(f"amovie={shared}/clips/v_GGSY1Qvo990.mp4,atrim=4:12"), counted) == []
    assert calls


@pytest.mark.parametrize("start_seconds", [28, 29.9])
def test_late_speech_across_a_30_second_mark_is_whole(start_seconds, say, whisper):
    lines = transcribe(room(36, {start_seconds: say(TRAIN)}), whisper)
    assert joined(lines) == TRAIN
    assert lines[0].start_seconds == pytest.approx(start_seconds, abs=0.5)


def test_speech_after_music_is_timed_from_its_first_word(sound, say, whisper):
    music = sound("aevalsrc='0.3*exp(-4*mod(t,0.4))*sin(2*PI*t*262*pow(2,mod(floor(t/0.4)*7,12)/12))':d=21")
    speech = say(TRAIN)
    [line] = transcribe(room(28, {0: music, 21: speech}), whisper)
    assert line.text == TRAIN
    assert [line.start_seconds, line.end_seconds] == pytest.approx([21, 21 + len(speech) / SAMPLE_RATE], abs=0.5)


def test_single_words_are_kept_each_at_its_time(say, whisper):
    lines = transcribe(room(20, {4: say("Stop!"), 13: say("Yes.")}), whisper)
    assert [(round(line.start_seconds), line.text.strip(".!").lower()) for line in lines] == [(4, "stop"), (13, "yes")]


def test_a_very_quiet_recording_is_understood(say, whisper):
    assert joined(transcribe(room(8, {2: say(TRAIN)}) / 300, whisper)) == TRAIN


def test_somebody_who_repeats_a_phrase_is_quoted(say, whisper):
    assert "we want more" in joined(transcribe(room(14, {1: say("We want more! " * 8)}), whisper)).lower()


def test_long_speech_has_every_sentence_once_and_each_line_starts_within_a_second(say, whisper):
    spoken, starts, at = {}, {}, 0.0
    for index, (word, sentence) in enumerate(SENTENCES.items()):
        spoken[at], starts[word] = say(sentence), at
        at += len(spoken[at]) / SAMPLE_RATE + (0, 1.1, 0.4)[index % 3]
    assert at > 35
    lines = transcribe(room(at, spoken), whisper)
    text = " ".join(line.text for line in lines)
    assert [text.count(word) for word in SENTENCES] == [1] * len(SENTENCES), text
    openings = {" ".join(SENTENCES[word].split()[:2]): start for word, start in starts.items()}
    errors = [abs(line.start_seconds - t) for line in lines for o, t in openings.items() if line.text.startswith(o)]
    assert len(errors) > 3
    assert max(errors) < 1


def test_what_whisper_leaves_out_is_heard_again_and_hours_take_no_more_memory(say):
    def first_two_seconds(samples, _):
        assert len(samples) <= MAX_SAMPLES
        return [Line(start_seconds=0, end_seconds=min(2, len(samples) / SAMPLE_RATE), text="words")]

    transcript = Transcript(lambda: SimpleNamespace(lines=first_two_seconds))
    talk = np.resize(say(TRAIN), MAX_SAMPLES)
    for index in range(3):
        transcript.append((talk, index == 2))
        assert len(transcript._held) < 33 * SAMPLE_RATE
    assert np.diff([0, *(line.start_seconds for line in transcript.lines), 90]).max() < 3.5


@pytest.fixture
def folder(whisper, tmp_path):
    return shutil.copytree(cached_folder(SPEECH_MODEL), tmp_path / "whisper")


@pytest.mark.parametrize("old_config", [None, {"decoder_start_token_id": 50258, "eos_token_id": 50257}])
def test_a_model_with_no_generation_config_or_an_old_one_transcribes(old_config, folder, say):
    (folder / "generation_config.json").unlink()
    if old_config:
        (folder / "generation_config.json").write_text(json.dumps(old_config))
    assert joined(transcribe(say(TRAIN), Transcriber(str(folder), CPU))) == TRAIN


def test_a_model_without_its_tokeniser_is_refused(folder):
    for name in ("tokenizer.json", "vocab.json", "merges.txt"):
        (folder / name).unlink(missing_ok=True)
    with pytest.raises(UserError, match="Cannot load"):
        Transcriber(str(folder), CPU)


def test_the_detector_leaves_torchs_threads_alone_and_opens_no_connection():
    script = """
import sys, numpy, torch
from pipeline.extractors.speech.voice_activity import VoiceDetector
sys.addaudithook(lambda event, _: event.startswith("socket.") and sys.exit(event))
torch.set_num_threads(2)
VoiceDetector().stretches(numpy.ones(16000, "float32"))
print(torch.get_num_threads())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("2\n", "")


def test_very_quiet_speech_after_loud_speech_is_kept(say, whisper):
    loud, quiet = say(TRAIN), say(SENTENCES["doctor"])
    samples = np.concatenate([loud, np.zeros(6 * SAMPLE_RATE, np.float32), 0.003 * quiet])
    assert [line.text for line in transcribe(samples, whisper)] == [TRAIN, SENTENCES["doctor"]]
