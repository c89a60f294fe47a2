"""SmolVLM2 as its model card runs it: the processor chooses the frames, and there is no sound."""

import copy
from dataclasses import dataclass, field

import numpy as np
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor
from transformers.video_utils import VideoMetadata

from pipeline.extractors.video.stills import Stills
from pipeline.tracks.choice import VISION_MODEL

_SLOT = "QUESTION"


class BareModel:
    def __init__(self):
        self.processor = AutoProcessor.from_pretrained(VISION_MODEL)
        self.model = AutoModelForImageTextToText.from_pretrained(VISION_MODEL, dtype=torch.bfloat16)

    @torch.inference_mode()
    def talk_about(self, video):
        """The frames are encoded once for all questions, which changes no answer."""
        stills = Stills(video)
        count, seconds = len(stills.clip.frame_seconds), stills.clip.duration_seconds
        metadata = VideoMetadata(count, fps=count / seconds, duration=seconds)
        metadata.frames_indices = np.asarray(self.processor.video_processor.sample_frames(metadata))
        frames = stills.pictures(stills.clip.frame_seconds[metadata.frames_indices].tolist(), 4096).frames
        opening = self.text([_SLOT]).partition(_SLOT)[0]
        inputs = self.processor(
            text=[opening], videos=[frames], video_metadata=[metadata], do_sample_frames=False, return_tensors="pt"
        ).to(torch.bfloat16)
        cache = self.model(**inputs, use_cache=True, logits_to_keep=1).past_key_values
        return BareChat(self, opening, inputs.input_ids[0].tolist(), cache)

    def text(self, turns):
        roles = ("user", "assistant")
        messages = [{"role": roles[at % 2], "content": [{"type": "text", "text": it}]} for at, it in enumerate(turns)]
        messages[0]["content"].insert(0, {"type": "video"})
        return self.processor.apply_chat_template(messages, add_generation_prompt=True)


@dataclass
class BareChat:
    bare: BareModel
    opening: str
    opening_tokens: list
    cache: object
    history: list = field(default_factory=list)

    @torch.inference_mode()
    def ask(self, question):
        turns, tokenizer = (
            [text for turn in self.history for text in (turn.question, turn.answer)],
            self.bare.processor.tokenizer,
        )
        rest = self.bare.text([*turns, question]).removeprefix(self.opening)
        tokens = torch.tensor([self.opening_tokens + tokenizer.encode(rest, add_special_tokens=False)])
        written = self.bare.model.generate(
            input_ids=tokens, past_key_values=copy.deepcopy(self.cache), do_sample=False, max_new_tokens=64
        )
        return tokenizer.decode(written[0, tokens.shape[1] :], skip_special_tokens=True).strip()
