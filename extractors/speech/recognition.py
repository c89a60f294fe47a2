"""Whisper on up to 30 seconds of speech."""

import zlib
from itertools import groupby
from typing import Any

import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from pipeline.data.errors import UserError
from pipeline.data.hub import Source, load_pretrained, quiet_transformers
from pipeline.data.packed_weights import DECODING, ENCODING, is_bfloat16_cpu, pack_linear_layers
from pipeline.data.texts import Line
from pipeline.extractors.attention import HEAD_BY_HEAD
from pipeline.extractors.video.windows import SAMPLE_RATE

# The voice detector also passes some sneezes, barks and laughs. Whisper's score tells these from words: its tokens'
# mean log-probability, less a multiple of its no-speech probability. Nearly all such sounds are brief, and songs and
# speech amid noise score low too, so only a brief voice needs a high score. `benchmarks/speech.py` measures the result.
_NO_SPEECH_WEIGHT = 3
_MIN_SCORE, _HIGH_SCORE, _BRIEF_SECONDS = -2.5, -1.75, 3
_MAX_COMPRESSION = 2.4  # OpenAI's sign of a repeated phrase
_MAX_TOKENS, _MAX_TOKENS_A_SECOND = 224, 20
_SECONDS_PER_TIMESTAMP = 0.02
_MULTILINGUAL_VOCABULARY = 51_865  # the models for English alone have one token less


class Transcriber:
    def __init__(self, name: str, device: torch.device, revision: str | None = None, language: str | None = None):
        self.processor, self.model = load_pretrained(name, "--speech-model", _read_whisper, revision)
        encoder, is_narrow = self.model.to(device).get_encoder(), is_bfloat16_cpu(device)
        pack_linear_layers(encoder, ENCODING, "" if is_narrow else None, frees_weights=True)
        pack_linear_layers(self.model, DECODING, r"decoder\.layers" if is_narrow else None)
        # transformers would search the whole vocabulary for these at every step, which takes a sixth of its time.
        config = self.model.generation_config
        self.suppressed = torch.tensor(config.suppress_tokens or [], dtype=torch.long, device=device)
        config.suppress_tokens = None
        if is_narrow:
            with quiet_transformers():
                self.model.set_attn_implementation(HEAD_BY_HEAD)
            encoder.bfloat16()
        self.task = {"task": "transcribe", "language": language} if self.model.generation_config.is_multilingual else {}
        if not self.task and language not in (None, "en"):
            raise UserError(f"{name} knows only English. Pass another --speech-model, or leave out --language.")

    @torch.inference_mode()
    @quiet_transformers()
    def lines(self, samples: np.ndarray, voiced_seconds: float) -> list[Line]:
        """With times from the start of the sound. There are none if Whisper takes the voice for another sound."""
        config, seconds = self.model.generation_config, len(samples) / SAMPLE_RATE
        mel = self.processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        encoder = self.model.get_encoder()
        encoded = encoder(mel.to(encoder.device, encoder.dtype))
        encoded.last_hidden_state = encoded.last_hidden_state.float()
        opening = torch.tensor([[config.decoder_start_token_id]], device=self.model.device)
        first = self.model(decoder_input_ids=opening, encoder_outputs=encoded).logits[0, 0].softmax(dim=0)
        doubt = _NO_SPEECH_WEIGHT * float(first[config.no_timestamps_token_id - 1])
        least = _MIN_SCORE if voiced_seconds > _BRIEF_SECONDS else _HIGH_SCORE
        if -doubt < least:  # no words could make up for it
            return []
        tokens, log_probability = self._generate(encoded, seconds)
        text = self.processor.tokenizer.decode([token for token in tokens if token < config.eos_token_id]).encode()
        if tokens[-1] != config.eos_token_id and len(text) > _MAX_COMPRESSION * len(zlib.compress(text)):
            # Whisper is caught in a loop, where each repeat makes it surer. People who repeat themselves stop.
            tokens, log_probability = self._generate(encoded, seconds, no_repeat_ngram_size=4)
            least = _HIGH_SCORE
        return self._timed(tokens, seconds) if log_probability - doubt > least else []

    def _generate(self, encoded: Any, seconds: float, **options: Any) -> tuple[list[int], float]:
        """The tokens, and the mean log-probability of the words among them."""
        config = self.model.generation_config
        output_layer = self.model.get_output_embeddings()
        with output_layer.register_forward_hook(lambda *call: call[2].index_fill(-1, self.suppressed, -torch.inf)):
            written = self.model.generate(
                encoder_outputs=encoded,
                **options | self.task,
                max_length=min(_MAX_TOKENS, round(_MAX_TOKENS_A_SECOND * (seconds + 1))),
                return_timestamps=True,
                force_unique_generate_call=True,
                return_dict_in_generate=True,
                output_scores=True,
            )
        [scores] = self.model.compute_transition_scores(written.sequences, written.scores, normalize_logits=True)
        tokens = written.sequences[0, -len(scores) :]
        return tokens.tolist(), float(scores[tokens < config.eos_token_id].mean())

    def _timed(self, tokens: list[int], seconds: float) -> list[Line]:
        """Each run of words lies between two timestamp tokens. The last may lack its second."""
        config = self.model.generation_config
        runs = [list(run) for _, run in groupby(tokens, lambda token: token < config.eos_token_id)]
        lines: list[Line] = []
        for before, words, after in zip(runs[::2], runs[1::2], [*runs[2::2], []], strict=False):
            is_closed = after and after[0] > config.no_timestamps_token_id
            start = max(0, self._seconds(max(before)))
            end = min(self._seconds(after[0]), seconds) if is_closed else seconds
            text = self.processor.tokenizer.decode(words).strip()
            is_cut_off = not after and lines  # by the limit on tokens; the caller goes on from the line before
            if start < seconds and any(map(str.isalnum, text)) and not is_cut_off:
                lines.append(Line(start_seconds=start, end_seconds=end, text=text))
        return lines

    def _seconds(self, timestamp_token: int) -> float:
        return (timestamp_token - self.model.generation_config.no_timestamps_token_id - 1) * _SECONDS_PER_TIMESTAMP


def language_code(language: str) -> str:
    """`de` or `German` -> `de`"""
    if (code := TO_LANGUAGE_CODE.get(language.lower(), language.lower())) not in LANGUAGES:
        raise UserError(
            f"Whisper knows no language {language}. Give --language a code such as de, or a name such as German."
        )
    return str(code)


def _read_whisper(source: Source) -> tuple[Any, Any]:
    if (family := source.config.model_type) != "whisper":
        raise UserError(f"{source.name} is a {family} model, and --speech-model takes one of the whisper family.")
    processor = source.read(WhisperProcessor)
    vocabulary = processor.tokenizer.get_vocab()
    if "<|notimestamps|>" not in vocabulary:
        raise ValueError("its tokeniser is missing.")
    model = source.weights(WhisperForConditionalGeneration)
    # Many fine-tuned models have no generation config, or an old one. The tokeniser knows all that it would say.
    implied: dict[str, Any] = {"no_timestamps_token_id": vocabulary["<|notimestamps|>"]}
    implied["is_multilingual"] = model.config.vocab_size >= _MULTILINGUAL_VOCABULARY
    if implied["is_multilingual"]:
        languages = (f"<|{code}|>" for code in LANGUAGES)
        implied["lang_to_id"] = {token: vocabulary[token] for token in languages if token in vocabulary}
        implied["task_to_id"] = {"transcribe": vocabulary["<|transcribe|>"]}
    implied["max_initial_timestamp_index"] = round(1 / _SECONDS_PER_TIMESTAMP)
    for key, value in implied.items():
        if getattr(model.generation_config, key, None) is None:
            setattr(model.generation_config, key, value)
    return processor, model
