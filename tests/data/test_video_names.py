"""Which file a name means, from the catalogue and the place of the dialogue file."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.data.catalogue import Catalogue, Entry, HashedFile, by_id
from pipeline.data.errors import UserError
from pipeline.data.files import key_of
from pipeline.data.splits import video_groups
from pipeline.data.video_names import VideoFinder


def entry(folder, file):
    path = f"{folder}/{file}"
    source = HashedFile(path=path, stamp=(0, 0, 0), sha256="")
    return Entry(content=key_of(path), sources=[source], name=file.rpartition(".")[0])


def finder_of(files, dialogue_file=None, is_imported=False):
    return VideoFinder(Catalogue(videos=by_id([entry(*file) for file in files])), is_imported, dialogue_file)


def meant(finder, *names):
    return [found and found.path for found in finder.find_all(names).values()]


@pytest.mark.parametrize(
    ("name", "file"),
    [
        *[(name, "a/y.mp4") for name in ("y", "y.MP4", "a/y", "./a/y.mp4", "clips\\a\\y.mp4", "/gone/clips/a/y.mp4")],
        ("C:\\Users\\me\\clips\\a\\y.mp4", "a/y.mp4"),
        ("z", "z.mp4"),  # its id, before `a/z`, which only ends so
        ("w.avi", "w.avi.mp4"),
        *[(name, None) for name in ("y.mov", "b/y", "other/a/y.mp4", "/gone/other/a/y.mp4", "other/z.mp4")],
    ],
)
def test_a_name_fits_only_a_file_with_its_folders_and_extension(name, file):
    files = [("/gone/clips", path) for path in ["a/x.mp4", "b/x.mp4", "a/y.mp4", "z.mp4", "a/z.mp4", "w.avi.mp4"]]
    assert meant(finder_of(files), name) == [file and f"/gone/clips/{file}"]


def test_a_name_that_fits_two_files_is_refused_with_both():
    finder = finder_of([("/day1", "1.mp4"), ("/day2", "1.mp4"), ("/day1", "cat.mov"), ("/day1", "cat.mp4")])
    assert meant(finder, "day2/1", "cat.mp4", "cat.mov") == ["/day2/1.mp4", "/day1/cat.mp4", "/day1/cat.mov"]
    for name, both in [("1", "/day1/1.mp4, /day2/1.mp4"), ("cat", "/day1/cat.mov, /day1/cat.mp4")]:
        with pytest.raises(UserError, match=both):
            meant(finder, name)


def test_a_gif_leaves_the_plain_name_to_its_video():
    files = [("/clips", "cat.gif"), ("/clips", "cat.mp4"), ("/clips", "dog.gif")]
    assert list(by_id([entry(*file) for file in files])) == ["cat.gif", "cat", "dog"]
    assert meant(finder_of(files), "cat", "cat.gif", "dog") == ["/clips/cat.mp4", "/clips/cat.gif", "/clips/dog.gif"]


def test_a_folder_that_was_renamed_with_its_dialogues_in_it_keeps_their_paths(tmp_path):
    finder = finder_of([(tmp_path / "new", "1.mp4"), (tmp_path / "new", "2.mp4")], tmp_path / "new/dialogs.csv")
    assert meant(finder, "old/1.mp4", "old/2.mp4") == [f"{tmp_path}/new/{k}.mp4" for k in "12"]
    assert meant(finder, "new/1.mp4", "other/2.mp4") == [f"{tmp_path}/new/1.mp4", None]


def test_imported_rows_go_by_any_folder_but_not_by_two():
    finder = finder_of([("/gone/rgb", "v.npy"), ("/gone/rgb", "w.mp4.npy")], is_imported=True)
    assert meant(finder, "videos/v.mp4", "w.mp4", "w.mov") == ["/gone/rgb/v.npy", "/gone/rgb/w.mp4.npy", None]
    with pytest.raises(UserError, match="both train/v and test/v"):
        meant(finder, "train/v", "test/v")


def test_a_name_is_compared_with_few_files_however_many_share_its_last_part(monkeypatch):
    from pipeline.data.video_names import _File

    compared, real = [], _File.has_extension_of
    monkeypatch.setattr(_File, "has_extension_of", lambda *given: compared.append(1) or real(*given))
    finder = finder_of([("/gone/clips", f"{k:05}/video.mp4") for k in range(300)])
    found = meant(finder, *(f"clips/{k:05}/video.mp4" for k in range(400)))
    assert found == [f"/gone/clips/{k:05}/video.mp4" for k in range(300)] + [None] * 100
    assert len(compared) <= 400


PATHS = st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map("/".join)


@given(st.lists(st.tuples(PATHS.map("/{}".format), st.builds("{}.{}".format, PATHS, st.sampled_from(["mp4", "mov"])))))
def test_every_file_gets_an_id_of_its_own_and_keeps_a_name_that_is_its_alone(files):
    entries = [entry(*file) for file in files]
    ids = by_id(entries)
    assert {known.path for known in ids.values()} == {known.path for known in entries}
    if len({known.name.rpartition("/")[2] for known in entries}) == len(entries):
        assert list(ids) == [known.name for known in entries]


def test_spellings_and_copies_of_a_video_are_one_group():
    names = ["cat", "cat.mp4", "clips\\cat.MP4", "a/1", "b/1.mp4", "copy", "dog"]
    groups = video_groups(names, {"copy": "same", "dog": "same"})
    assert list(groups.values()) == ["clips/cat"] * 3 + ["a/1", "b/1", "copy", "copy"]
