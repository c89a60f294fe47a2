"""The options that several commands share. Each has the name of the API's argument that it becomes."""

from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from pipeline.data.features import Precision
from pipeline.extractors.registry import FEATURE_SETS
from pipeline.workspace import DEFAULT_FOLDER

REQUIRED = Parameter.empty


def option(name: str, kind: Any, text: str, default: Any = None, flag: str = "", **settings: Any) -> Parameter:
    """One that is left at None is not passed on, so the API's default holds."""
    declared = Option(flag or f"--{name.replace('_', '-')}", help=text, **settings)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind | None, declared])


def file(name: str, text: str, default: Any = None) -> Parameter:
    return option(name, Path, text, default, metavar="FILE")


def folder(name: str, text: str, default: Any = None) -> Parameter:
    return option(name, Path, text, default, metavar="DIR")


query = Parameter(
    "query", Parameter.KEYWORD_ONLY, annotation=Annotated[str, Argument(help="What to find.", metavar="TEXT")]
)
work = folder("work", "The workspace, where results are kept.", DEFAULT_FOLDER)
as_json = option("as_json", bool, "Print one JSON value.", False, "--json")
device = option("device", str, "cpu, cuda or cuda:N. Default: the GPU if there is one.")
overwrite = option("overwrite", bool, "Replace what is in the way.")
videos = folder("videos", "A folder of videos, or one file.", REQUIRED)
videos_of_dialogues = folder("videos", "For a vision-language model: the videos, if they are not with the dialogues.")
features = option("features", str, f"{', '.join(FEATURE_SETS)}, or a key from `status`. Default: the last, else paper.")
weights = folder("weights", "A folder of weight files, or `published`. It is remembered.")
config = option("config", str, "A recipe: a TOML file, or a name such as paper.", metavar="FILE")
seed = option("seed", int, "Default: 0.")
model = option("run", str, "A run, a model folder or `starter`. Default: the last full run.", metavar="NAME")
method = option("method", Literal["beam", "greedy", "nucleus"], "Default: beam; starter: greedy.", flag="--decoding")
rules = option("rules", Literal["dstc7", "dstc8"], "Default: dstc7 for the challenge's references, unless named DSTC8.")

FEATURES = [
    features,
    option("rgb_model", str, "A Hugging Face image or video encoder, or its folder, for rgb.", metavar="NAME"),
    option("extractors", list[str], "An installed extractor: alone, or added to --features.", flag="--extractor"),
    option("streams", str, "Some of rgb,flow,audio."),
    weights,
    option("window", int, "Frames in a window. Default: 16; for siglip, 30."),
    option("stride", int, "Frames from one window to the next. Default: the window."),
    option("fps", float, "Frames a second at which videos are sampled. Default: 25; for siglip, 10."),
    option(
        "precision",
        Precision,
        "auto (default): 16 bits if quicker, rows within 2%. Remembered; `run` also trains in it.",
    ),
]
EXECUTOR = [
    option("workers", int, "Decoder processes for each device. Default: its cores, at most 16.", min=1),
    option("ray", str, "Run on this Ray cluster: HOST:PORT, or auto.", metavar="ADDRESS"),
    option("device", str, "cpu, or GPUs as in cuda:0,cuda:2. Default: every GPU."),
]
PRETRAINED = [
    option("vision_model", str, "A video-language model or its folder. Default: `describe`'s last.", metavar="NAME"),
    option("speech_model", str, "A Whisper model or its folder. Default: likewise.", metavar="NAME"),
    option("language", str, "The language that is spoken, such as de. Default: Whisper tells it."),
]
TRAINING = [
    file("dialogs", "Training dialogues. Default: dialogs.json or .csv beside the videos."),
    file("valid", "Validation dialogues. Default: a tenth of the videos."),
    option("run", str, "The run's name. Default: default.", metavar="NAME"),
    option("setting", Literal["text", "text+video", "video"], "What answers are given from. Default: text+video."),
    option("tasks", str, "Some of rlm,vasm,clm, with weights as in rlm,vasm=0.5. Default: rlm."),
    option("recaption", bool, "With --setting video: write a caption, then answer from it."),
    option("descriptions", bool, "Where a dialogue has no caption, take the one from `describe`."),
    option("history", int, "Earlier turns that the model sees; 0 for independent questions. Default: 3."),
    option("backbone", str, "A causal or video-language model, or its folder. Default: GPT-2."),
    option("lora_rank", int, "Train LoRA adapters of this rank, such as 16. Default: all weights."),
    option("gradient_checkpointing", bool, "Train in less memory, more slowly."),
    option("epochs", int, "Default: 4, and up to 10 for little data."),
    option("max_steps", int, "Train for at most this many steps."),
    seed,
    config,
]
DECODING = [
    method,
    option("beams", int, "Default: 5."),
    option("max_tokens", int, "The longest answer. Default: 128; for the starter, 48."),
    option("length_bonus", float, "Beam search's bonus for each token. Default: 0.3."),
    option("frames", int, "That a vision-language model answers from. Default: the run's; starter: 2, on a GPU 8."),
    option(
        "precision", Precision, "Of the answering model; auto is bfloat16 if quicker. Default: float32; starter: auto."
    ),
    seed,
]
