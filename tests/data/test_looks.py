import numpy as np

from pipeline.data.looks import KEPT_LOOKS, Looks


def test_the_last_looks_are_kept_and_a_damaged_file_counts_as_empty(tmp_path):
    looks, times = Looks(tmp_path / "looks"), [(9.0 - k, 10.0) for k in range(KEPT_LOOKS + 1)]
    for seconds in times:
        looks.add("clip", seconds, np.float32([seconds]))
    assert looks.get("clip", times[0]) is looks.get("other", times[1]) is None
    assert [tuple(looks.get("clip", seconds)[0]) for seconds in times[1:]] == times[1:]
    [path] = looks.folder.iterdir()
    path.write_bytes(path.read_bytes()[:-1] + b"\xff")
    assert looks.get("clip", times[1]) is None
