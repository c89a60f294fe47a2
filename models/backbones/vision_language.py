"""A pretrained vision-language model. Its frame tokens are a track, so only its language model is loaded here."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
import transformers
from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from pipeline.data.answers import CUT_OFF
from pipeline.data.chat_template import ChatTemplate
from pipeline.data.dialogues import Turn
from pipeline.data.hub import Source, load_pretrained
from pipeline.models.backbones.base import DialogueNetwork, configure, context_of
from pipeline.models.card import ModelCard
from pipeline.models.packing import Batch, row_index
from pipeline.models.sequence import FIRST_ROW, Example, Segment, SequenceBuilder, question_too_long

_ROTARY_AXES = 3  # time, height and width


class VisionLanguageNetwork(DialogueNetwork):
    def __init__(self, backbone: PreTrainedModel) -> None:
        super().__init__(backbone)
        self.video = None  # the rows are embeddings already

    @property
    def decoder(self) -> nn.Module:
        return self.backbone.get_decoder()

    def decoder_inputs(self, batch: Batch, words: torch.Tensor) -> dict[str, Any]:
        """extractors/frame_tokens.py says what a row holds."""
        if not (is_row := batch.tokens <= FIRST_ROW).any():
            return {"inputs_embeds": words, "position_ids": batch.positions}
        rows, size = batch.rows[is_row.nonzero()[:, 0], row_index(batch.tokens[is_row])], words.shape[-1]
        inputs = {"inputs_embeds": words.index_put((is_row,), rows[:, :size]), "position_ids": batch.positions}
        if rows.shape[1] % size:
            positions = batch.positions[..., None].repeat(1, 1, _ROTARY_AXES)
            positions[is_row] = rows[:, size : size + _ROTARY_AXES].long()
            inputs["position_ids"] = positions.movedim(-1, 0)
        if (later_layers := rows[:, size + rows.shape[1] % size :]).numel():
            return inputs | {"visual_pos_masks": is_row, "deepstack_visual_embeds": later_layers.split(size, dim=1)}
        return inputs


class ChatSequenceBuilder(SequenceBuilder):
    """The frame tokens, then the conversation in the model's own chat template. A caption opens the first question."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, template: ChatTemplate, context: int, card: ModelCard):
        super().__init__(tokenizer, context, card.text_style, question_marks=card.question_marks)
        self.template = template
        self._markup = lru_cache(lambda part: tokenizer.encode(part.rstrip(" "), add_special_tokens=False))
        self.eos = self._markup(template.before_question)[0]

    def prompt(self, row_count: int, caption: str, history: Sequence[Turn], question: str) -> Example:
        room, turns = self.context - self.answer_room - row_count, list(history)
        while len(tokens := self._conversation(caption, turns, question)) > room:
            if not (turns or caption):
                advice = f"Shorten it, or set fewer `frames`: the video takes {row_count:,} tokens."
                raise question_too_long(question, len(tokens), room, advice)
            turns, caption = turns[1:], caption if turns else caption[: len(caption) * 3 // 4]
        rows = range(FIRST_ROW, FIRST_ROW - row_count, -1)
        return Example([*rows, *tokens], [Segment.USER2] * (row_count + len(tokens)))

    def words(self, text: str) -> tuple[int, ...]:
        return self._after(self.template.before_answer, self.styled(text))

    def reply(self, tokens: Sequence[int], is_cut_off: bool) -> str:
        """Such a model can talk at length. Where it is cut off, its whole sentences stand as the answer."""
        text = " ".join(self.tokenizer.decode(list(tokens), skip_special_tokens=True).split())
        sentences = re.match(r".*[.!?](?= |$)", text)
        return text if not is_cut_off else sentences[0] if sentences else text + CUT_OFF

    def _conversation(self, caption: str, history: Sequence[Turn], question: str) -> list[int]:
        template = self.template
        questions = [self.styled(self.as_asked(text)) for text in (*(turn.question for turn in history), question)]
        first = "\n".join([*filter(None, map(self.styled, caption.splitlines())), questions[0]])
        tokens = list(self._after(template.opening, first))
        for turn, following in zip(history, questions[1:], strict=True):
            tokens += [*self._markup(template.before_answer), *self.words(turn.answer)]
            tokens += [*self._markup(template.before_question), *self._after(template.before_question, following)]
        return tokens + self._markup(template.before_reply)

    def _after(self, part: str, text: str) -> tuple[int, ...]:
        """A space at the end of a part of the template belongs to the token of the next word."""
        return self.encode(part.removeprefix(part.rstrip(" ")) + text)


def load(
    name: str, revision: str | None, card: ModelCard, flag: str
) -> tuple[VisionLanguageNetwork, ChatSequenceBuilder]:
    def read(source: Source) -> tuple[VisionLanguageNetwork, ChatSequenceBuilder]:
        processor, vision = source.vision_language_processor(), source.config.vision_config
        configure(source, card.settings)
        vision.update({key: 0 for key in ("num_hidden_layers", "depth") if hasattr(vision, key)})
        backbone = source.weights(transformers.AutoModelForImageTextToText)
        for child, module in list(backbone.base_model.named_children()):
            if module is not backbone.get_decoder():
                setattr(backbone.base_model, child, None)
        builder = ChatSequenceBuilder(processor.tokenizer, ChatTemplate.of(processor), context_of(source.config), card)
        return VisionLanguageNetwork(backbone), builder

    return load_pretrained(name, flag, read, revision)
