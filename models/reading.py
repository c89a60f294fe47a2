"""Flan-T5 as a reader: a few words that answer a question from some text, and how sure it is that the text tells."""

from functools import lru_cache
from pathlib import Path

import torch
import transformers

from pipeline.data.hub import Source, quiet_transformers
from pipeline.data.packed_weights import ENCODING, is_bfloat16_cpu, pack_linear_layers

_NO_ANSWER = "unanswerable"
_MAX_TEXT_TOKENS, _MAX_QUESTION_TOKENS, _MAX_ANSWER_TOKENS = 480, 100, 24


class Reader:
    def __init__(self, folder: Path, device: torch.device) -> None:
        source = Source(str(folder), folder)
        self.tokenizer = source.read(transformers.AutoTokenizer)
        self.model = source.weights(transformers.T5ForConditionalGeneration).to(device).requires_grad_(False)
        pack_linear_layers(self.model.encoder, ENCODING, "" if is_bfloat16_cpu(device) else None)
        self._no_answer = self._tokens(_NO_ANSWER, 1)[0]
        self.read = lru_cache(4)(self._read)

    @torch.inference_mode()
    @quiet_transformers()
    def _read(self, text: str, question: str) -> tuple[str, float]:
        """Its best answer even where it would rather give none, and the probability that it would give one."""
        task = (
            f'Answer a question about the text above. If the question is {_NO_ANSWER}, say "{_NO_ANSWER}". {question}'
        )
        tokens = [*self._tokens(text, _MAX_TEXT_TOKENS), *self._tokens(task, _MAX_QUESTION_TOKENS)]
        written = self.model.generate(
            torch.tensor([[*tokens, self.tokenizer.eos_token_id]], device=self.model.device),
            max_new_tokens=_MAX_ANSWER_TOKENS,
            begin_suppress_tokens=[self._no_answer],
            output_logits=True,
            return_dict_in_generate=True,
        )
        answer = self.tokenizer.decode(written.sequences[0], skip_special_tokens=True).strip()
        doubt = float(written.logits[0][0].softmax(dim=0)[self._no_answer])
        return answer, 0.0 if answer.lower() in ("", _NO_ANSWER) else 1 - doubt

    def _tokens(self, text: str, most: int) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True, verbose=False)[:most]
