"""A vision-language model's frame tokens: all that its language model reads before the first question.

The model's own processor and forward pass make them, so no family needs code of its own. A row holds a token's
embedding; then, for a model with multimodal rotary positions, its 3 positions; then, for one that also adds pictures
to later layers (DeepStack), what each of those layers gets.
"""

from typing import Any

import numpy as np

from pipeline.data.chat_template import ChatTemplate
from pipeline.data.features import Features, Pictures
from pipeline.data.hub import Source, load_pretrained, quiet_transformers
from pipeline.extractors.base import Device, Extractor, Files
from pipeline.extractors.video.messages import Decoded
from pipeline.extractors.video.windows import SCENES, Window

LONG_VIDEO_SECONDS = 60  # a longer one gets twice the frames
_ANY_WORD = "What"


class FrameTokens(Extractor):
    name = "frame-tokens"

    def __init__(self, frames: int) -> None:
        self.frames = frames

    def prepare(self, window: Window) -> Pictures:
        """The window's share of the frames from all over the video."""
        return window.pictures(self.frames * (1 + (window.clip_seconds > LONG_VIDEO_SECONDS)), 0, window.clip_seconds)

    def load(self, files: Files, device: Device) -> "FrameEncoder":
        return FrameEncoder(str(files[0].parent), None, device, is_exact=not self.may_round)

    def finish(self, model: "FrameEncoder", results: list[Pictures], clip: Decoded) -> Features:
        seconds = float(clip.times_seconds[-1, 1])
        frames, times = (np.concatenate([getattr(part, key) for part in results]) for key in ("frames", "seconds"))
        rows = model.rows(Pictures(frames, times), seconds)
        return Features(rows, np.tile([0.0, seconds], (len(rows), 1)), is_exact=model.is_exact)


class FrameEncoder:
    def __init__(self, name: str, revision: str | None, device: Device, is_exact: bool = True) -> None:
        """Tokens that need not be exact are computed in bfloat16 where that is quicker."""
        import torch

        from pipeline.data.packed_weights import ENCODING, has_bfloat16, pack_linear_layers

        self.processor, self.template, self.model = load_pretrained(name, "--vision-model", _read_vision_side, revision)
        is_narrow = not is_exact and has_bfloat16(device)
        if is_narrow:
            from pipeline.extractors.attention import HEAD_BY_HEAD

            with quiet_transformers():
                self.model.set_attn_implementation({"vision_config": HEAD_BY_HEAD})
        self.model.set_output_embeddings(None)
        pack_linear_layers(self.model.to(device), ENCODING, "" if is_narrow else None, frees_weights=True)
        if is_narrow:
            words = self.model.get_input_embeddings()  # the table is large, and few of its rows are ever read
            table, words.weight = words.weight, None
            self.model.bfloat16()
            words.weight = table
            words.register_forward_hook(lambda *call: call[2].bfloat16())
        self.is_exact, self.dtype = not is_narrow, torch.bfloat16 if is_narrow else torch.float32

    def rows(self, pictures: Pictures, duration_seconds: float) -> np.ndarray:
        import torch

        given: dict[str, Any] = {}
        hook = self.model.get_decoder().register_forward_pre_hook(lambda *call: given.update(call[2]), with_kwargs=True)
        with hook, quiet_transformers(), torch.inference_mode():
            inputs = self._inputs(pictures, duration_seconds).to(self.model.device, self.dtype)
            self.model.base_model(**inputs, use_cache=False)
            columns = [embeddings := given["inputs_embeds"][0]]
            if (positions := given.get("position_ids")) is not None and positions.ndim == 3:
                # Only distances matter to rotary attention. So the positions are moved to end where plain ones would.
                columns.append((positions[-3:, 0] - positions[-3:, 0, -1:] + len(embeddings) - 1).T)
            for layer in given.get("deepstack_visual_embeds") or ():
                columns.append(torch.zeros_like(embeddings).index_put((given["visual_pos_masks"][0],), layer))
        return torch.cat([part.float() for part in columns], dim=1)[: -len(self._last_word)].numpy(force=True)

    @property
    def _last_word(self) -> list[int]:
        spaces = self.template.opening.removeprefix(self.template.opening.rstrip(" "))
        return list(self.processor.tokenizer.encode(spaces + _ANY_WORD, add_special_tokens=False))

    def _inputs(self, pictures: Pictures, duration_seconds: float) -> Any:
        """With a word after the opening, because the tokens of white space depend on whether one follows."""
        from transformers.video_utils import VideoMetadata

        # Qwen's models take frames in pairs, and a clip can be too short for two.
        chosen = [0, 0] if len(pictures.frames) == 1 and self._takes_pairs else slice(None)
        indices = np.round(pictures.seconds[chosen] * SCENES.fps).astype(int).tolist()
        count = max(len(indices), round(duration_seconds * SCENES.fps))
        opening, first_token = self.template.opening, self.processor.tokenizer.bos_token
        return self.processor(
            text=[opening + _ANY_WORD],
            videos=[pictures.frames[chosen]],
            video_metadata=[VideoMetadata(count, fps=SCENES.fps, duration=duration_seconds, frames_indices=indices)],
            do_sample_frames=False,
            add_special_tokens=not (first_token and opening.startswith(first_token)),
            return_tensors="pt",
        )

    @property
    def _takes_pairs(self) -> bool:
        return (getattr(self.processor.video_processor, "temporal_patch_size", None) or 1) > 1


def _read_vision_side(source: Source) -> tuple[Any, ChatTemplate, Any]:
    import transformers

    processor = source.vision_language_processor()
    source.config.get_text_config().num_hidden_layers = 0  # the backbone loads those
    return processor, ChatTemplate.of(processor), source.weights(transformers.AutoModelForImageTextToText)
