import numpy as np
import pytest
import torch

from pipeline.api import extract_features
from pipeline.data.packed_weights import is_bfloat16_cpu

needs_bfloat16 = pytest.mark.skipif(not is_bfloat16_cpu(torch.device("cpu")), reason="needs a CPU with AVX-512 BF16")


@needs_bfloat16
@pytest.mark.parametrize("features", ["light", "siglip"])
def test_default_rows_lie_within_two_hundredths_of_float32s_which_then_replace_them(features, shared, tmp_path):
    def rows(**options):
        clip = shared / "clips/v_CricketShot_g04_c01.avi"
        return extract_features(clip, features, streams="rgb", work=tmp_path, device="cpu", **options).rows

    quick, exact, later = rows(), rows(precision="float32"), rows()
    errors = np.linalg.norm(quick - exact, axis=1) / np.linalg.norm(exact, axis=1)
    assert errors.min() > 1e-4 and errors.max() < 0.02
    assert np.array_equal(later, exact)


@needs_bfloat16
def test_a_set_keeps_to_float32_for_later_videos_until_told_otherwise(cli, shared):
    def computed(clip, *flags):
        options = ["--features", "light", "--streams", "rgb", "--stride", 100, "--device", "cpu", *flags]
        return cli.json("extract", "--videos", clip, *options)["computed"]

    first, second, third = sorted((shared / "clips").iterdir())
    exact = "--precision", "float32"
    assert [computed(first, *exact), computed(second), computed(second, *exact)] == [1, 1, 0]
    assert [computed(third, "--precision", "auto"), computed(first), computed(third, *exact)] == [1, 0, 1]


def test_without_bfloat16_instructions_the_default_rows_are_float32s(cli, clock_clip, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    command = [
        "extract",
        "--videos",
        clock_clip,
        "--features",
        "light",
        "--streams",
        "rgb",
        "--stride",
        100,
        "--device",
        "cpu",
    ]
    cli(*command)
    assert cli.json(*command, "--precision", "float32")["reused"] == 1


@needs_bfloat16
def test_answers_are_worked_out_again_from_rows_that_float32_has_replaced(cli, clock_clip, tiny_backbone, tmp_path):
    (dialogs := tmp_path / "dialogs.csv").write_text(f"video,question,answer\n{clock_clip.stem},what?,a clock\n")
    extract = ["extract", "--videos", clock_clip, "--features", "light", "--streams", "rgb", "--stride", 100]
    cli(*extract)
    cli("train", "--dialogs", dialogs, "--valid", dialogs, "--backbone", tiny_backbone, "--max-steps", 1)
    generate = ["generate", "--dialogs", dialogs, "--output", tmp_path / "out.json", "--max-tokens", 2, "--overwrite"]
    cli(*generate)
    cli(*extract, "--precision", "float32")
    cli(*generate)
    assert len(list((cli.work / "answers").glob("*.json"))) == 2
