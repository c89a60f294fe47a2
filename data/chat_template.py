"""A vision-language model's chat template, cut into the parts that stand between the texts of a conversation."""

from dataclasses import dataclass
from typing import Any, Self

_SLOT = "SLOT0FOR0TEXT"


@dataclass(frozen=True)
class ChatTemplate:
    """`opening`, a question, `before_answer`, its answer, `before_question`, another question, `before_reply`."""

    opening: str  # with any system prompt, and the video's placeholder
    before_answer: str
    before_question: str  # begins with the token that ends an answer
    before_reply: str

    @classmethod
    def of(cls, processor: Any) -> Self:
        text = {"type": "text", "text": _SLOT}
        turns = [("user", [{"type": "video"}, text]), ("assistant", [text]), ("user", [text])]
        messages = [{"role": role, "content": content} for role, content in turns]
        parts = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False).split(_SLOT)
        if len(parts) != 4 or processor.video_token not in parts[0]:
            raise ValueError("its chat template does not put a video before the first question.")
        return cls(*parts)
