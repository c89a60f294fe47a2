"""A conversation as its page is given it. Every field is named here, so that no path reaches a browser."""

from dataclasses import asdict
from typing import Any

from pipeline.web.conversations import Conversation
from pipeline.web.records import Turn
from pipeline.web.wording import Activity

View = dict[str, Any]


def summary_view(conversation: Conversation) -> View:
    record = conversation.record
    return {"id": conversation.id, "name": record.name, "questions": len(record.turns)}


def conversation_view(conversation: Conversation) -> View:
    # In this order: an answer that ends in between is then seen whole, and not as one that has yet to begin.
    growing_answer, activity, record = conversation.growing_answer, conversation.activity, conversation.record
    video = _video_state(conversation)
    is_ready = conversation.prepared_model == record.model and not conversation.problem
    if not activity and video == "checking":
        activity = Activity("Checking the video")
    elif not (activity or conversation.problem) and video == "accepted" and (conversation.next_turn or not is_ready):
        activity = Activity("Waiting for the model to be free")
    return {
        **record.model_dump(include={"name", "model", "previous", "refusal", "duration_seconds"}),
        "id": conversation.id,
        "is_upload": not record.workspace_video,
        "video": video,
        "is_ready": is_ready,
        "caption": record.caption if is_ready else "",
        "activity": activity and asdict(activity),
        "problem": conversation.problem,
        "turns": [_turn_view(turn, growing_answer) for turn in record.turns],
        "timeline": {
            "key": conversation.timeline_key,
            "activity": (making := conversation.timeline_activity) and asdict(making),
            "problem": conversation.timeline_problem,
        },
    }


def _video_state(conversation: Conversation) -> str:
    if conversation.record.refusal:
        return "refused"
    if conversation.is_accepted:
        return "accepted"
    is_uploading = conversation.uploads_under_way  # read first, as it falls only after the file is in place
    return "checking" if conversation.has_file else "uploading" if is_uploading else "missing"


def _turn_view(turn: Turn, growing_answer: tuple[str, str] | None) -> View:
    view = turn.model_dump(mode="json")
    if not turn.is_waiting:
        return view | {"state": "failed" if turn.answer is None else "answered"}
    if growing_answer and growing_answer[0] == turn.id:
        return view | {"state": "answering", "answer": growing_answer[1]}
    return view | {"state": "waiting"}
