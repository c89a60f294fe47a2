"""The GPU's TV-L1 without a GPU: run by Triton's interpreter, and compiled for real cards."""

import os
import subprocess
import sys

import numpy as np
import pytest

from pipeline.extractors.flow import tvl1
from tests.media import sliding_texture

triton = pytest.importorskip("triton")

INTERPRETED = """
import sys, numpy, torch
from pipeline.extractors.flow import tvl1_constants, tvl1_gpu
tvl1_constants.LEVELS, tvl1_constants.WARPS, tvl1_gpu.BLOCK = map(int, sys.argv[2:])
pairs = torch.from_numpy(numpy.load(sys.argv[1]))
numpy.save(sys.argv[1], tvl1_gpu.TVL1()(*pairs.unbind(1)).numpy())
"""


@pytest.fixture
def interpreted(tmp_path):
    """In another process, because Triton chooses the interpreter when it is imported."""

    def flows(pairs, block):
        np.save(path := tmp_path / "pairs.npy", pairs)
        command = [sys.executable, "-c", INTERPRETED, path, *map(str, [tvl1.LEVELS, tvl1.WARPS, block])]
        subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)
        return np.load(path)

    return flows


def test_it_gives_the_golden_flow(shared, interpreted):
    golden = np.load(shared / "golden/i3d_flow.npz")
    [flow] = interpreted(golden["grey"][None, :2], block=1 << 15)
    assert np.linalg.norm(flow - golden["flow"][0], axis=-1).mean() < 0.01


def test_it_is_the_cpus_up_to_the_edges_for_pairs_that_converge_at_different_times(interpreted, monkeypatch):
    # Few steps, because each warp multiplies differences in rounding.
    monkeypatch.setattr(tvl1, "LEVELS", 2)
    monkeypatch.setattr(tvl1, "WARPS", 1)
    pairs = np.stack([sliding_texture(2, shift, (57, 40)) for shift in [(0, 1), (0, 0), (1, -2)]])
    assert np.abs(interpreted(pairs, block=2048) - [tvl1.tvl1_flow(*pair) for pair in pairs]).max() < 0.005


@pytest.mark.parametrize("capability", [75, 80, 90])
def test_it_compiles_for_a_card(capability, monkeypatch, tmp_path):
    from triton.backends.compiler import GPUTarget

    from pipeline.extractors.flow.tvl1_gpu import BLOCK, WARPS_A_PROGRAM, refine

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    types = dict(zip(refine.arg_names, ["*fp32"] * 5 + ["i32"] * 3 + ["constexpr"], strict=True))
    source = triton.compiler.ASTSource(refine, types, {"BLOCK": BLOCK})
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": WARPS_A_PROGRAM})
    assert compiled.asm["cubin"]
    # Either kind of load could give a value from before the last barrier.
    assert "ld.global.nc" not in compiled.asm["ptx"] and "cp.async" not in compiled.asm["ptx"]
