"""The cost model of the GPU estimate, and compilation of every `paper` step for an H100."""

import importlib.util
import json
import subprocess
import sys

import pytest
from hlo_cost import parse_kernels
from methods import METHOD_NAMES
from repository import ROOT

HLO = """
%fused_slice (p0: bf16[100,64]) -> f32[10,64] {
  %p0 = bf16[100,64]{1,0} parameter(0)
  %rows = bf16[10,64]{1,0} slice(%p0), slice={[0:10], [0:64]}
  ROOT %wide = f32[10,64]{1,0} convert(%rows), metadata={op_name="jit(step)/jvp(Net)/head/block3/attention/convert"}
}

%body (state: bf16[100,64]) -> bf16[100,64] {
  %state = bf16[100,64]{1,0} parameter(0)
  ROOT %negated = bf16[100,64]{1,0} negate(%state)
}

ENTRY %main (x: bf16[100,64], w: bf16[64,32]) -> bf16[100,32] {
  %x = bf16[100,64]{1,0} parameter(0)
  %w = bf16[64,32]{1,0} parameter(1)
  %sliced = f32[10,64]{1,0} fusion(%x), kind=kLoop, calls=%fused_slice
  %loop = bf16[100,64]{1,0} while(%x), condition=%test, body=%body, backend_config={"known_trip_count":{"n":"5"}}
  ROOT %product = bf16[100,32]{1,0} dot(%loop, %w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}
"""


def test_kernels_are_charged_for_bytes_flop_and_loop_iterations():
    kernels = [(k.name, k.layer, k.byte_count, k.flop_count, k.launch_count) for k in parse_kernels(HLO)]
    assert kernels == [
        ("sliced", "head/block/attention", (2 + 4) * 10 * 64, 0, 1),
        ("negated", "other", 2 * 2 * 100 * 64, 0, 5),
        ("product", "other", 2 * (100 * 64 + 64 * 32 + 100 * 32), 2 * 100 * 64 * 32, 1),
    ]


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("jax_cuda13_plugin"), reason="needs the cuda extra")
@pytest.mark.parametrize("name", METHOD_NAMES)
def test_paper_steps_compile_for_an_h100(name, tmp_path):
    output_path = tmp_path / "estimate.json"
    subprocess.run(
        [sys.executable, ROOT / "benchmarks/gpu_estimate.py", "--only", name, "--json", output_path], check=True
    )
    steps = json.loads(output_path.read_text())["steps"]
    assert f"{name}/finetune" in steps
    for step in steps.values():
        assert step["estimated_ms"] > step["attention_ms"] and step["teraflop"] > 0
        assert step["scratch_gigabytes"] + step["argument_gigabytes"] < 80
