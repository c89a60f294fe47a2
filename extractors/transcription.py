"""Timed speech from Whisper. Left alone it writes words for silence and noise, so a stretch must pass some tests."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from data.descriptions import Line
from data.hub import loading
from extractors.cpu_lanes import OneDnnLinear
from extractors.windows import SAMPLE_RATE

SPAN_SAMPLES = 30 * SAMPLE_RATE  # what Whisper hears at once
# These three are OpenAI's values.
MAX_NO_SPEECH = 0.6  # Whisper's own estimate
MIN_LOG_PROBABILITY = -1.0  # for each token
MAX_COMPRESSION = 2.4  # more than this is a phrase repeated in a loop
# Both a room's noise and speech that starts in mid-word score between this and the maximum. Only speech is then
# written down with confidence.
DOUBTFUL_NO_SPEECH, CONFIDENT_LOG_PROBABILITY, CONFIDENT_TOKENS = 0.25, -0.5, 10
_MAX_TOKENS = 224
_CUT_SECONDS = 29  # a line that reaches this far may go on in the next span


class Transcriber:
    def __init__(self, name: str, device: torch.device) -> None:
        with loading(name, "--speech-model", "whisper") as source:
            self.processor = WhisperProcessor.from_pretrained(name, **source.options)
            self.model = source.weights(WhisperForConditionalGeneration).to(device)
        self.model.generation_config.max_initial_timestamp_index = None  # or the first line starts at once
        self.linear = OneDnnLinear()

    @torch.inference_mode()
    def lines(self, samples: np.ndarray) -> list[Line]:
        """For at most 30 seconds of sound, with times from its start."""
        mel = self.processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        tokens: Any = self.model.generation_config
        with self.linear:
            heard = {"encoder_outputs": self.model.get_encoder()(mel.to(self.model.device))}
        opening = torch.tensor([[tokens.decoder_start_token_id]], device=self.model.device)
        first = self.model(decoder_input_ids=opening, **heard).logits[0, 0].softmax(dim=0)
        if (no_speech := first[tokens.no_timestamps_token_id - 1]) > MAX_NO_SPEECH:
            return []
        written = self.model.generate(
            **heard,
            **({"task": "transcribe"} if tokens.is_multilingual else {}),
            max_length=_MAX_TOKENS,
            return_timestamps=True,
            force_unique_generate_call=True,
            return_dict_in_generate=True,
            output_scores=True,
        )
        [scores] = self.model.compute_transition_scores(written.sequences, written.scores, normalize_logits=True)
        is_word = written.sequences[0, -len(scores) :] < tokens.eos_token_id
        decoded = self.processor.tokenizer.decode(
            written.sequences[0].tolist(), output_offsets=True, skip_special_tokens=True
        )
        text = decoded["text"].encode()
        if scores[is_word].mean() < MIN_LOG_PROBABILITY or len(text) > MAX_COMPRESSION * len(zlib.compress(text)):
            return []
        is_confident = scores[is_word].mean() > CONFIDENT_LOG_PROBABILITY and is_word.sum() >= CONFIDENT_TOKENS
        if no_speech > DOUBTFUL_NO_SPEECH and not is_confident:
            return []
        seconds = len(samples) / SAMPLE_RATE
        parts = [(*part["timestamp"], part["text"]) for part in decoded["offsets"]] or [(0, seconds, decoded["text"])]
        return [
            Line(start_seconds=start, end_seconds=min(end, seconds), text=words.strip())
            for start, end, words in parts
            if start < seconds and any(map(str.isalnum, words))
        ]


class Transcript:
    """Takes a video's sound piece by piece. A line that a span cuts is heard again, whole, in the next."""

    def __init__(self, transcriber: Callable[[], Transcriber]) -> None:
        self.transcriber, self.lines = transcriber, list[Line]()  # it is not loaded for silence
        self._held, self._first = np.empty(0, np.float32), 0

    def add(self, samples: np.ndarray, is_last: bool) -> None:
        self._held = np.concatenate([self._held, samples])
        while len(self._held) > (0 if is_last else SPAN_SAMPLES):
            span, used = self._held[:SPAN_SAMPLES], SPAN_SAMPLES
            lines = self.transcriber().lines(span) if span.any() else []
            if len(lines) > 1 and len(self._held) > SPAN_SAMPLES and lines[-1].end_seconds > _CUT_SECONDS:
                lines.pop()
            if lines and len(self._held) / SAMPLE_RATE - lines[-1].end_seconds > 1:  # Whisper may have stopped early
                used = max(SAMPLE_RATE, round(lines[-1].end_seconds * SAMPLE_RATE))
            offset = self._first / SAMPLE_RATE
            for line in lines:
                start, end = round(offset + line.start_seconds, 2), round(offset + line.end_seconds, 2)
                self.lines.append(Line(start_seconds=start, end_seconds=end, text=line.text))
            self._held, self._first = self._held[used:], self._first + used
