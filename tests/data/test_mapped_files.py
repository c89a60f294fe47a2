import sys

import numpy as np
import psutil
import pytest

from pipeline.data.mapped_files import MappedFiles


@pytest.mark.skipif(sys.platform != "linux", reason="pages are released only on Linux")
def test_only_an_unchanged_files_pages_are_released_and_no_value_changes(tmp_path):
    paths = [tmp_path / "clean", tmp_path / "changed"]
    for path in paths:
        path.write_bytes(b"\1" * (4 << 20))
    arrays = clean, changed, _ = [*(np.memmap(path, mode="c") for path in paths), np.ones(4 << 20, np.uint8)]
    changed += clean
    for array in arrays:
        MappedFiles().release(array.ctypes.data, array.nbytes)
    resident = {mapping.path: mapping.rss for mapping in psutil.Process().memory_maps()}
    assert [resident[str(path)] for path in paths] == [0, 4 << 20]
    assert [(array.min(), array.max()) for array in arrays] == [(1, 1), (2, 2), (1, 1)]
