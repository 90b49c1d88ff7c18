"""StableHLO's ops in each form of a module, judged by JAX."""

import re

import numpy as np
import pytest
from jaxlib.mlir.dialects import stablehlo

from cases.stablehlo_cases import CASES
from harness import ROOT, command, xla
from harness.checks import Case, assert_close, check_outputs

TARGETS = ("tflite", "onnx", "pb", "mlir")
#: Ops that the dialect has and the specification does not, and those for several devices.
UNSPECIFIED = "broadcast create_token cross-replica-sum dot einsum real_dynamic_slice return set_dimension_size"
SET_APART = re.compile(r"all_|async_|collective_|_id$|^send|^recv|reduce_scatter|torch_|unary_einsum")
NOISE = """func.func @main(%a: tensor<f32>, %b: tensor<f32>) -> (tensor<20000xf32>, tensor<20000xf32>) {
  %n = stablehlo.constant dense<20000> : tensor<1xi64>
  %0 = stablehlo.rng %a, %b, %n, distribution = UNIFORM : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<20000xf32>
  %1 = stablehlo.rng %a, %b, %n, distribution = NORMAL : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<20000xf32>
  return %0, %1 : tensor<20000xf32>, tensor<20000xf32>
}"""


@pytest.mark.parametrize("name", CASES)
def test_ops(name, tmp_path):
    build, without = CASES[name]
    text, arrays = build()
    inputs = {f"arg{at}": np.asarray(array) for at, array in enumerate(arrays)}
    expected = {f"output_{at}": output for at, output in enumerate(xla.run(text, list(inputs.values())))}
    model = tmp_path / "custom.mlir"
    other = tmp_path / "other"
    model.write_text(text)
    for form in (xla.generic(text).encode(), xla.portable(xla.generic(text))):
        other.write_bytes(form)
        assert_close(command.run(other, inputs, "cpu")[0], expected)
    case = Case(model, [inputs], runs_on_gpu=False)
    check_outputs(case, [expected], tmp_path, [target for target in TARGETS if target not in without])
    for target in without:
        with pytest.raises(command.Refused, match="in the way"):
            command.succeed("convert", model, "-o", tmp_path / f"result.{target}")


def test_random_numbers(tmp_path):
    (tmp_path / "noise.mlir").write_text(NOISE)
    inputs = {"a": np.array(1, np.float32), "b": np.array(3, np.float32)}
    command.succeed("convert", tmp_path / "noise.mlir", "-o", tmp_path / "result.mlir")
    texts = (NOISE, (tmp_path / "result.mlir").read_text())
    expected, written = (xla.run(text, list(inputs.values())) for text in texts)
    for actual in (command.run(tmp_path / "noise.mlir", inputs, "cpu")[0].values(), written):
        for ours, theirs in zip(actual, expected, strict=True):
            np.testing.assert_allclose(*(np.quantile(x, [0.1, 0.5, 0.9]) for x in (ours, theirs)), atol=0.2)


def test_the_docs_name_the_ops_that_have_no_case():
    classes = (member for member in vars(stablehlo).values() if hasattr(member, "OPERATION_NAME"))
    listed = {op_class.OPERATION_NAME.removeprefix("stablehlo.") for op_class in classes} - set(UNSPECIFIED.split())
    listed = {op for op in listed if op == "after_all" or not SET_APART.search(op)}
    texts = NOISE + "".join(build()[0] for build, _ in CASES.values())
    passing = listed & set(re.findall(r"stablehlo\.(\w+)", texts))
    assert len(passing) >= 0.95 * len(listed) > 85, listed - passing
    section = (ROOT / "docs" / "ops.md").read_text().split("## Coverage")[1]
    stated = re.search(r"^\| StableHLO \|.*", section, re.MULTILINE)[0]
    assert re.findall(r"-->(\d+)<", stated) == [str(len(listed)), str(len(passing))]
    assert set(re.findall(r"`(\w+)`", stated)) == listed - passing
