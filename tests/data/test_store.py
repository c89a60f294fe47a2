import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.data.catalogue import VIDEO_SUFFIXES
from pipeline.data.errors import UserError
from pipeline.data.features import Features, FeatureSet, StreamSpec, Windowing, resample_rows
from pipeline.data.files import Document, replacing
from pipeline.data.scan import files_under, video_id
from pipeline.data.store import FeatureStore

SPECS = {"audio": StreamSpec(extractor="b", width=1), "rgb": StreamSpec(extractor="a", width=2)}
SET = FeatureSet(name="test", windowing=Windowing(), streams=SPECS)


@pytest.fixture
def store(tmp_path):
    store = FeatureStore(tmp_path, SET)
    for stream, rows in [("audio", [[3]]), ("rgb", [[1, 2]])]:
        store.tracks[stream].write("c0", Features(np.float32(rows), np.array([[0, 0.64]])))
    return store


def test_rows_are_joined_in_the_papers_order(store):
    assert store.read("c0").rows.tolist() == [[1, 2, 3]]


def test_other_settings_or_weights_are_other_files_and_a_common_stream_is_shared(store):
    def missing(**changes):
        return FeatureStore(store.root, SET.model_copy(update=changes)).missing("c0")

    assert missing(windowing=Windowing(stride=8)) == ["rgb", "audio"]
    assert missing(streams=SPECS | {"rgb": StreamSpec(extractor="a", width=2, weights="ff")}) == ["rgb"]
    assert missing(streams=SPECS | {"flow": StreamSpec(extractor="c", width=2)}) == ["flow"]


def test_a_cut_off_file_counts_as_missing(store):
    path = store.tracks["rgb"].path("c0")
    path.write_bytes(path.read_bytes()[:-2])
    assert store.missing("c0") == ["rgb"]


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "new.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match=r"new\.json has format version 99"):
        Document.read(tmp_path / "new.json")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="full"), replacing(tmp_path / "file") as partial:
        partial.write_text("half")
        raise OSError("full")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "old"}


@given(st.integers(1, 200), st.integers(1, 200))
def test_resampling_keeps_the_mean_and_the_order_in_time(rows, count):
    middles = ((np.arange(rows, dtype=np.float32) + 0.5) / rows)[:, None]
    result = resample_rows(middles, count)[:, 0]
    assert result.mean() == pytest.approx(0.5, abs=1e-5)
    assert np.abs(result - (np.arange(count) + 0.5) / count).max() <= 0.5 / rows + 1e-5


def test_clutter_and_link_loops_are_ignored(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in [".DS_Store", "._x.mp4", "notes.txt", "a.b.MP4", "sub/cafe\N{COMBINING ACUTE ACCENT}.mov"]:
        (tmp_path / name).touch()
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert [video_id(path, tmp_path) for path in files_under(tmp_path, VIDEO_SUFFIXES)] == ["a.b", "sub/café"]
