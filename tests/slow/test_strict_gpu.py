"""Each ONNX case in Chromium, on both sets of shaders, under WGSL's loosest rules."""

import pytest

from cases.onnx_cases import GRAPHS
from harness import strict_gpu
from harness.checks import assert_close
from harness.judges import judge_of


@pytest.mark.parametrize("hardware", [True, False])
@pytest.mark.parametrize("name", GRAPHS)
def test_case(name, hardware, browsers, tmp_path):
    case = GRAPHS[name].case(tmp_path)
    judge = judge_of(case.model)
    with strict_gpu.opened(browsers["webgpu"], case.model, hardware=hardware, divisors="+") as model:
        for inputs in case.input_sets:
            outputs, warnings = model.run(inputs)
            assert all(warning.startswith("the GPU left ops") for warning in warnings)
            assert_close(outputs, judge.run(inputs))
        model.assert_kept_to_the_rules()
