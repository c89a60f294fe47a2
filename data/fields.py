"""What data sets call their columns and keys, and the one form that a question's record is brought into."""

import re
from functools import lru_cache
from typing import Any

from pipeline.data.choices import looks_like_position, option_names

# Of several names that a record has, the first is taken.
VIDEO = ("video", "video_id", "video_name")
ANSWER = ("answer", "answers", "correct_answer")
POSITION = ("answer_idx", "answer_index")
POSITION_BESIDE_OPTIONS = ("answer_id", "label")
OPTIONS = ("options", "choices", "candidates")
_CAPTION = re.compile(r"(caption|summary|summarie)s?(\d*$|_)")
_ABOUT_A_CAPTION = re.compile(
    r"(^|_)(id|idx|index|len|length|num|count|score|lang|language|type|file|path|url|written|has)s?(_|$)"
)
_REMARK = re.compile(r"_(optional|required|if_any)$")
_FURTHER_ANSWER = re.compile(r"answers|answer_?\d{1,2}")


@lru_cache(maxsize=1024)
def field_name(spelt: str) -> str:
    """`Video ID` -> `video_id`, `Option (A)` -> `option_a`, and `Caption (optional)` -> `caption`"""
    name = "_".join(re.findall(r"[^\W_]+", spelt.lower()))
    return _REMARK.sub("", name)


@lru_cache(maxsize=1024)
def is_caption(name: str) -> bool:
    return bool(_CAPTION.search(name)) and not _ABOUT_A_CAPTION.search(name)


def caption_texts(fields: dict[str, Any]) -> list[Any]:
    """What a record says of its video: the caption or captions, then the summary."""
    values = [fields[name] for name in sorted(filter(is_caption, fields), key=lambda name: "summar" in name)]
    texts = [text for value in values for text in (value if isinstance(value, list) else [value])]
    return [text for text in texts if text is not None and str(text).strip()]


def question_fields(record: dict[str, Any]) -> dict[str, Any]:
    """`question`, `answer`, `options`, and what `choices.Label` needs to know of them."""
    fields = {field_name(key): value for key, value in record.items()}
    given = {name: value for name, value in fields.items() if value not in (None, "", [])}
    listed = next((given[name] for name in OPTIONS if name in given), None)
    named = {field_name(key): value for key, value in listed.items()} if isinstance(listed, dict) else fields
    names, first_mark = option_names(named)
    key = next((name for name in (*ANSWER, *POSITION) if name in given), None)
    if names and _FURTHER_ANSWER.fullmatch(names[0]) and not looks_like_position(str(given.get(key or ""))):
        names = []  # `answer1` and `answer2` are references, unless an answer picks one
    options = ["" if named[name] is None else named[name] for name in names]
    if isinstance(listed, list) and not any(isinstance(option, dict | list) for option in listed):
        options, first_mark = ["" if option is None else option for option in listed], ""

    if options:
        key = key or next((name for name in POSITION_BESIDE_OPTIONS if name in given), None)
    elif key in POSITION or (listed and (not key or looks_like_position(str(given[key])))):
        raise ValueError("its options are not understood. Give a list of texts, or the columns a0, a1 and so on")
    further = [] if options else [name for name in given if name != key and _FURTHER_ANSWER.fullmatch(name)]
    answers = [given[name] for name in filter(None, [key, *further])]
    flat = [part for answer in answers for part in (answer if isinstance(answer, list) else [answer])]
    texts = [
        ("yes" if answer else "no") if isinstance(answer, bool) else answer for answer in flat if answer is not None
    ]
    return {name: fields[name] for name in ["question"] if name in fields} | {
        "answer": [text for k, text in enumerate(texts) if not further or text not in texts[:k]],
        "options": options,
        "first_mark": first_mark,
        "is_position": key not in ANSWER,
    }
