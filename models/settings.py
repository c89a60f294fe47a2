"""Every choice that training and decoding offer. Importing this does not load torch."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, field_validator, model_validator

from pipeline.data.features import Precision

# Response, video-audio sequence and caption modelling, by the paper's abbreviations.
Task = Literal["rlm", "vasm", "clm"]
Setting = Literal["text", "text+video", "video"]
Method = Literal["beam", "greedy", "nucleus"]

MAX_ANSWER_TOKENS = 128
DEFAULT_FRAMES, MAX_FRAMES = 4, 16


class TrainSettings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    backbone: str = "openai-community/gpt2"
    lora_rank: int = Field(0, ge=0, le=1024)  # 0: train the backbone's own weights
    lora_layers: int | None = Field(None, ge=1)  # how many of the backbone's last layers get adapters; None: all
    setting: Setting = "text+video"
    tasks: dict[Task, Annotated[float, Field(gt=0)]] = Field({"rlm": 1.0}, min_length=1)
    recaption: bool = False  # write a caption from the video, and answer from that
    descriptions: bool = False  # a machine-written caption stands in where a dialogue has none
    history: int = Field(3, ge=0)
    references: Literal["all", "first"] = "all"  # which of a question's answers are trained on
    group_answers: int = Field(12, ge=0)  # the most independent answers that share a clip's encoding; 0: as filed
    max_rows: int = Field(128, ge=1, le=512)
    frames: int = Field(DEFAULT_FRAMES, ge=1, le=MAX_FRAMES)  # that a vision-language model sees; twice as many if long
    caption_dropout: float = Field(0.5, ge=0, le=1)  # applies to "text+video" and "text"

    loss_per: Literal["token", "answer"] = "token"  # "answer": a long answer counts no more than a short one
    epochs: int | None = Field(None, ge=1)  # None: chosen from the amount of data
    batch_answers: int | None = Field(None, ge=1)  # likewise
    max_steps: int | None = Field(None, ge=1)
    patience: int = Field(2, ge=1)
    learning_rate: float = Field(default_factory=lambda earlier: 6e-4 if earlier.get("lora_rank") else 1e-4, gt=0)
    new_layer_rate: float = Field(1e-3, gt=0)
    warmup: float = Field(0.05, ge=0, lt=1)  # a share of all steps
    dropout: float = Field(0.1, ge=0, lt=1)
    attention_dropout: float = Field(0.0, ge=0, lt=1)
    train_word_embeddings: bool = False
    embedder_start: Literal["words", "random"] = "words"
    zero_shot_start: bool = True  # "words" also asks the text side of the rows' encoder, if it has one
    leave_one_out: bool = True  # each training video is embedded as if "words" had been fitted without it
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    gradient_checkpointing: bool = False
    seed: int = Field(0, ge=0)

    @field_validator("tasks", mode="before")
    @classmethod
    def _tasks_from_text(cls, value: Any) -> Any:
        """Read `rlm,vasm=0.5`."""
        if not isinstance(value, str):
            return value
        pairs = [part.partition("=") for part in value.lower().split(",")]
        return {name.strip(): weight or 1.0 for name, _, weight in pairs}

    @model_validator(mode="after")
    def _tasks_fit_the_setting(self) -> Self:
        if self.setting == "text" and set(self.tasks) != {"rlm"}:
            raise ValueError("the tasks vasm and clm need the video, which the setting text leaves out")
        if self.recaption and (self.setting != "video" or "clm" not in self.tasks):
            raise ValueError("recaption goes with --setting video --tasks rlm,clm")
        if self.lora_rank and self.train_word_embeddings:
            raise ValueError("LoRA leaves the backbone's weights as they are, so train_word_embeddings cannot apply")
        if self.lora_layers and not self.lora_rank:
            raise ValueError("lora_layers goes with lora_rank")
        return self

    @property
    def uses_video(self) -> bool:
        return self.setting != "text"

    @property
    def frame_precision(self) -> Precision:
        """Of a vision-language model's frame tokens, in training and afterwards."""
        return "float32" if self.precision == "float32" else "auto"

    @property
    def caption_share(self) -> float:
        """How often, in training, an answer sees the dialogue's caption."""
        return float(self.recaption) if self.setting == "video" else 1 - self.caption_dropout


# How runs were trained before format version 3, which added these settings.
FORMER_DEFAULTS = {"references": "first", "group_answers": 0, "zero_shot_start": False, "leave_one_out": False}
StoredSettings = Annotated[
    TrainSettings, BeforeValidator(lambda stored: FORMER_DEFAULTS | stored if isinstance(stored, dict) else stored)
]


class DecodeSettings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    method: Method = "beam"
    beams: int = Field(5, ge=1, le=64)
    max_tokens: int = Field(MAX_ANSWER_TOKENS, ge=1, le=MAX_ANSWER_TOKENS)
    length_bonus: float = 0.3  # added to the log-probability for each token
    bonus_tokens: int = Field(20, ge=0)  # how many tokens get that bonus
    top_p: float = Field(0.9, gt=0, le=1)
    temperature: float = Field(0.7, gt=0)
    seed: int = Field(0, ge=0)
    precision: Precision = "float32"
    frames: int | None = Field(None, ge=1, le=MAX_FRAMES)  # that a vision-language model sees; None: as in training
