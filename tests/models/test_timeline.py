"""The arithmetic of times, scenes and rankings, on rows that are made up."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.data.errors import UserError
from pipeline.data.features import Features
from pipeline.data.moment_table import MomentTable
from pipeline.data.timeline import Moment, Timeline, chosen_part, clock, seconds_of
from pipeline.models import everyday
from pipeline.models.questions.times import named_seconds
from pipeline.models.retrieval import TimelineIndex, passages_of
from pipeline.models.search import Ranking, picture_table
from pipeline.models.timeline_chat.places import beside, summary_parts
from pipeline.models.timeline_chat.wording import amount

SCENE_LENGTHS = st.lists(st.integers(1, 40), min_size=1, max_size=12)
BY_NUMBER = SimpleNamespace(picture_vector=lambda text: 0.3 * np.eye(768, dtype=np.float32)[int(text)])


def rows_of(lengths, first=0):
    """Scene k's rows are the unit vector k."""
    rows = np.repeat(np.eye(768, dtype=np.float32)[first : first + len(lengths)], lengths, axis=0)
    return Features(rows, 2.0 * np.arange(len(rows))[:, None] + [0, 2])


@given(st.integers(0, 24 * 3600))
def test_a_time_that_an_answer_writes_is_read_back_from_a_question(seconds):
    assert named_seconds(f"What happens at {clock(seconds)}?") == [seconds_of(clock(seconds))] == [seconds]
    assert named_seconds(f"and {amount(seconds)} in") == [max(1, seconds)]


@pytest.mark.parametrize(
    ("question", "seconds"),
    [
        ("at 2m28s", [148]),
        ("minute 2, second 28", [148]),
        ("the 148-second mark", [148]),
        ("two and a half minutes in", [150]),
        ("after twenty-one seconds", [21]),
        ("between 10 and 20 seconds", [10, 20]),
        ("from 1:00 to 1:30", [60, 90]),
        ("in the last minute", [60]),
        ("which one of the 5 men", []),
        ("the meeting at 10:30 am", []),
        ("music of the 1990s", []),
        ("what does the second man do", []),
        ("is it a second dog", []),
        ("who wins the 400 m race", []),
        ("what colour is the second one", []),
        ("at one hundred and twenty seconds", [120]),
        ("at minute three", [180]),
    ],
)
def test_times_are_read_as_people_write_them(question, seconds):
    assert named_seconds(question) == seconds


@pytest.mark.parametrize(("start", "end"), [("soon", None), ("1:75", None), (-1, None), ("nan", 5), (60, None), (9, 3)])
def test_a_part_that_is_not_in_the_video_is_refused(start, end):
    with pytest.raises(UserError):
        chosen_part(start, end, 60)


@given(SCENE_LENGTHS, st.integers(1, 12))
def test_a_summary_covers_the_whole_video_in_order_and_keeps_scenes_apart_while_it_can(lengths, most):
    timeline = Timeline(rows_of(lengths))
    assert [scene.seconds for scene in timeline.scenes] == [2 * length for length in lengths]
    parts = summary_parts(timeline, most)
    assert len(parts) <= most
    assert (parts[0].start_seconds, parts[-1].end_seconds) == (0, timeline.duration_seconds)
    assert all(one.end_seconds == following.start_seconds for one, following in pairwise(parts))
    if most >= len(lengths):
        assert {scene.start_seconds for scene in timeline.scenes} <= {part.start_seconds for part in parts}


@given(SCENE_LENGTHS)
def test_asking_what_comes_next_walks_to_the_end(lengths):
    timeline, walked = Timeline(rows_of(lengths)), [Moment(0, 0)]
    while following := beside(walked[-1], timeline, is_after=True):
        assert walked[-1].end_seconds <= following.start_seconds < following.end_seconds
        walked.append(following)
    assert walked[-1].end_seconds > timeline.duration_seconds - 2


@given(SCENE_LENGTHS, st.data())
def test_a_scene_is_found_with_its_times_and_only_within_the_span(lengths, data):
    timeline = Timeline(rows_of(lengths))
    number, other = (data.draw(st.integers(0, len(lengths) - 1)) for _ in range(2))
    index = TimelineIndex(timeline, BY_NUMBER)
    assert index.seen(str(number), timeline.span).moment == timeline.scenes[number]
    assert index.seen(str(number), timeline.scenes[other]).moment == timeline.scenes[other]


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 30)), max_size=30))
def test_every_line_is_in_a_passage(pauses_and_words):
    ends = np.cumsum([pause + 1 for pause, _ in pauses_and_words]).tolist()
    lines = [Moment(end - 1, end, "speech", f"w{end} " * n) for end, (_, n) in zip(ends, pauses_and_words, strict=True)]
    assert all(any(line.text in it.text and it.overlaps(line) for it in passages_of(lines)) for line in lines)


def test_a_brief_scene_in_a_long_video_is_found_and_tables_survive_a_file(tmp_path):
    videos = {"long": rows_of([500, 4, 500]), "other": rows_of([5], first=7), "twice": rows_of([3, 9], first=8)}
    parts = [picture_table({name: rows}) for name, rows in videos.items()]
    MomentTable.joined(parts).write(tmp_path / "table")
    table = MomentTable.read(tmp_path / "table")
    [(content, [match]), *_] = Ranking({"picture": table}, BY_NUMBER).matches("1", per_video=1)
    assert (content, match.moment) == ("long", Moment(1000, 1008))
    [(content, matches)] = Ranking({"picture": table.only({"twice"})}, BY_NUMBER).matches("9", per_video=2)
    assert [match.moment for match in matches] == [Moment(6, 24), Moment(0, 6)]
    (tmp_path / "table").write_bytes((tmp_path / "table").read_bytes()[:-9])
    assert MomentTable.read(tmp_path / "table") is None


def test_each_everyday_thing_has_a_vector():
    assert everyday.vectors().shape == (len(set(everyday.things())), 768)
