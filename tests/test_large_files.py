"""Weights outside the graph, as a model past 2 GiB has them. `cargo xtask bench huge` tries such sizes."""

import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

from harness import command, corpus
from harness.checks import check_conversion
from harness.judges import judge_of


@pytest.mark.parametrize("make", [corpus.face_detection, corpus.minilm])
@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_external_data(make, target, tmp_path):
    case = make()
    result = tmp_path / f"my result.{target}"
    judge = judge_of(case.model)
    check_conversion(case, judge, [judge.run(inputs) for inputs in case.input_sets], result, "--external-data")
    if target == "onnx":
        outside = sum(tensor.data_location for tensor in onnx.load(result, load_external_data=False).graph.initializer)
        assert (tmp_path / "my result.onnx.data").stat().st_size > 3 * result.stat().st_size
    else:
        model = schema.Model.GetRootAs(result.read_bytes())
        outside = sum(model.Buffers(at).Offset() > 1 for at in range(model.BuffersLength()))
    assert outside > 20
    result.write_bytes(result.read_bytes()[:-5000])
    assert "cut short" in command.call("inspect", result).stderr


def test_from_a_script(app):
    names, check = app.page.evaluate("""async () => {
        const model = await (await import("./tensorlathe.js")).open("samples/attention.onnx");
        const { files } = await model.convert({ to: "onnx", externalData: true });
        return [files.map((file) => file.name), await model.verify(files)];
    }""")
    assert names == ["attention.converted.onnx", "attention.converted.onnx.data"] and check["passed"]
