"""The extractors by name: built in, registered from Python, or installed. And the feature sets that they form."""

import inspect
import re
import sys
from importlib.metadata import entry_points
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from pipeline.data.errors import UserError
from pipeline.data.features import FRAMES, Stream, StreamSpec, Windowing
from pipeline.data.files import key_of
from pipeline.extractors.base import Extractor, RowExtractor
from pipeline.extractors.dinov2 import Dinov2
from pipeline.extractors.encoder import ImageEncoder, VideoEncoder
from pipeline.extractors.flow.dis import PooledFlow
from pipeline.extractors.flow.motion import FirstMotionStatistics, MotionStatistics
from pipeline.extractors.frame_tokens import FrameTokens
from pipeline.extractors.i3d.resnet import I3dResNet
from pipeline.extractors.i3d.streams import DisI3d, RaftI3d, RgbI3d, Tvl1I3d
from pipeline.extractors.siglip import Siglip2
from pipeline.extractors.user_code import UserCode, is_installed
from pipeline.extractors.vggish import Vggish
from pipeline.extractors.whisper import WhisperEncoder
from pipeline.extractors.whisper_early import WhisperEarlyLayers

ENTRY_POINTS = "pipeline.extractors"
FEATURE_SETS: dict[str, list[type[RowExtractor]]] = {
    "paper": [RgbI3d, Tvl1I3d, Vggish],
    "paper-dis": [RgbI3d, DisI3d, Vggish],
    "paper-raft": [RgbI3d, RaftI3d, Vggish],
    "paper-r50": [I3dResNet, Tvl1I3d, Vggish],
    "light": [Dinov2, PooledFlow, WhisperEncoder],
    "siglip": [Siglip2, MotionStatistics, WhisperEarlyLayers],
}
WINDOWINGS = {"siglip": Windowing(fps=10, window=30, stride=30)}  # other sets have the paper's
_OUTSIDE_SETS: list[type[Extractor]] = [ImageEncoder, VideoEncoder, FrameTokens, FirstMotionStatistics]
BUILT_IN: dict[str, type[Extractor]] = {it.name: it for it in chain(*FEATURE_SETS.values(), _OUTSIDE_SETS)}
_RESERVED_STREAMS: tuple[Stream, ...] = (FRAMES, "times", "caption", "transcript")  # folders of an export
_registered: dict[str, type[Extractor]] = {}
_Class = TypeVar("_Class", bound=type[RowExtractor])


def register_extractor(extractor: _Class) -> _Class:
    """Make a `RowExtractor` subclass known by its name, in this process. It can be used as a decorator."""
    if not (inspect.isclass(extractor) and issubclass(extractor, RowExtractor)) or inspect.isabstract(extractor):
        raise UserError(f"{extractor!r} is no subclass of RowExtractor with `prepare`. See docs/extractors.md.")
    name, stream, width = (getattr(extractor, key, None) for key in ("name", "stream", "width"))
    if not (all(re.fullmatch(r"\w[\w.+-]*", str(text or "")) for text in (name, stream)) and isinstance(width, int)):
        raise UserError(f"{extractor.__name__} needs a `name` and a `stream` of letters and hyphens, and a `width`.")
    if name in BUILT_IN or name in FEATURE_SETS or stream in _RESERVED_STREAMS:
        raise UserError(f"The name or the stream of {extractor.__name__} is taken. Choose another.")
    if any(p.default is p.empty for p in inspect.signature(extractor).parameters.values() if p.kind < p.VAR_POSITIONAL):
        raise UserError(f"{extractor.__name__} is made without arguments. Give its settings as class attributes.")
    weights: Any = extractor.weights if isinstance(extractor.weights, list | tuple) else [extractor.weights]
    extractor.weights = [Path(source) if isinstance(source, str) else source for source in weights]
    _registered[extractor.name] = extractor
    code_version(extractor)  # which reads its source now, while the files still hold the code that was loaded
    return extractor


def extractor_class(name: str) -> type[Extractor]:
    if name not in BUILT_IN | _registered:
        for entry_point in entry_points(group=ENTRY_POINTS, name=name):
            if (found := register_extractor(entry_point.load())).name != name:
                raise UserError(f"The entry point {name} leads to the extractor {found.name}. Give both one name.")
    if known := (BUILT_IN | _registered).get(name):
        return known
    raise UserError(
        f"There is no feature set or extractor named {name}. The sets are {', '.join(FEATURE_SETS)}.\n"
        "For an extractor of your own, install its package or call `register_extractor` first."
    )


def is_registered(name: str) -> bool:
    return name in _registered


def code_version(extractor: type[Extractor]) -> list[str]:
    """What a user's extractor adds to the key of its rows, so that an edit to it never passes for the same rows."""
    if extractor.name in BUILT_IN:
        return []
    modules, version = {extractor.__module__}, getattr(extractor, "version", None)
    if version is None:
        try:
            version, modules = (code := UserCode(extractor)).description, code.modules
        except (OSError, SyntaxError) as error:
            raise UserError(
                f"The code of {extractor.__name__} cannot be read: {error}.\n"
                'Give it a `version = "1"`, and change that whenever it computes something else.'
            ) from error
    # So that other processes get the loaded code, and do not import, and so run, the user's script.
    for module in modules & sys.modules.keys():
        if not is_installed(module.partition(".")[0]):
            cloudpickle.register_pickle_by_value(sys.modules[module])
    return [key_of(version)]


def extractor_for(spec: StreamSpec) -> Extractor:
    """The very extractor that made a stream's other rows."""
    extractor = extractor_class(spec.extractor)
    if not spec.weights.endswith("".join(code_version(extractor))):
        raise UserError(
            f"The extractor {spec.extractor}, or a value that it uses, has changed since these features were made.\n"
            "Put its code back, or name it in `extract` again and train on the new features."
        )
    return extractor(**spec.settings)
