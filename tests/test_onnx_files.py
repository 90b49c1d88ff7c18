"""What an ONNX file holds besides its nodes, and the ops whose meaning hangs on a free size."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from cases.onnx_cases import Graph
from harness import command
from harness.checks import Case, assert_close, check_outputs, random_inputs
from harness.judges import judge_of


def parsed(text, opset=17, ir_version=8, **weights):
    model = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def saved(model, folder):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def converted(path, target, *options):
    """The result's path, and the warnings."""
    result = path.with_name(f"result.{target}")
    lines = command.succeed("convert", path, "-o", result, *options).stderr.splitlines()
    return result, "\n".join(line for line in lines if line.startswith("warning"))


def with_defaults(ir_version=8):
    text = """g (float[n,3] x, float[m] bias, int64[1] axes) => (float[n] y) {
        shifted = Add(x, bias)
        y = ReduceSum<keepdims=0>(shifted, axes) }"""
    return parsed(text, ir_version=ir_version, bias=np.float32([1, 2, 3]), axes=np.int64([1]))


def test_an_input_with_a_default_can_still_be_given(tmp_path):
    path = saved(with_defaults(), tmp_path)
    report = command.inspect(path)
    assert [port["name"] for port in report["inputs"]] == ["x"]
    assert [(port["name"], port["shape"]) for port in report["optional_inputs"]] == [("bias", ["m"]), ("axes", [1])]
    result, warnings = converted(path, "onnx")
    onnx.checker.check_model(result, full_check=True)
    assert warnings.endswith('can no longer be given: "axes"')
    for specs in ({}, {"bias": [3]}, {"bias": [1]}):
        inputs = random_inputs({"x": [2, 3], **specs})
        expected = judge_of(path).run(inputs)
        assert_close(command.run(path, inputs, "cpu")[0], expected)
        assert_close(judge_of(result).run(inputs), expected)


@pytest.mark.parametrize("target", ["tflite", "pb"])
def test_other_targets_freeze_a_default_and_say_so(target, tmp_path):
    path = saved(with_defaults(), tmp_path)
    result, warnings = converted(path, target)
    assert warnings.endswith('can no longer be given: "bias", "axes"')
    inputs = random_inputs({"x": [2, 3]})
    assert_close(judge_of(result).run(inputs), judge_of(path).run(inputs))


def test_weights_that_are_only_listed_as_inputs_stay_weights(tmp_path):
    result, warnings = converted(saved(with_defaults(ir_version=3), tmp_path), "onnx")
    assert ([port.name for port in onnx.load(result).graph.input], warnings) == (["x"], "")

    weights = random_inputs({f"w{at}": [3] for at in range(12)})
    ports = ", ".join(f"float[3] {name}" for name in ["x", *weights])
    model = parsed(f"g ({ports}) => (float[3] y) {{ y = Sum(x, {', '.join(weights)}) }}", **weights)
    result, warnings = converted(saved(model, tmp_path), "onnx")
    assert [port.name for port in onnx.load(result).graph.input] == ["x"]
    assert warnings.endswith('"w7", and 4 more')


def test_annotations_are_kept_or_warned_of(tmp_path):
    model = parsed("detector (float[n,3] x) => (float[n,3] y) { y = Relu(x) }")
    model.doc_string = "Finds cats."
    model.model_version = 7
    model.domain = "org.example"
    model.graph.doc_string = "The graph."
    helper.set_model_props(model, {"producer": "someone", "labels": "cat"})
    [x] = model.graph.input
    x.doc_string = "Pixels."
    x.type.denotation = "IMAGE"
    x.type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    path = saved(model, tmp_path)

    result, warnings = converted(path, "onnx")
    kept = onnx.load(result)
    assert warnings == ""
    for field in ("doc_string", "model_version", "domain", "metadata_props"):
        assert getattr(kept, field) == getattr(model, field)
    assert (kept.graph.name, kept.graph.doc_string, kept.graph.input[0]) == ("detector", "The graph.", x)
    assert converted(path, "tflite")[1].endswith(
        "doc_string, model_version, domain, metadata_props, descriptions of inputs and outputs, graph name"
    )
    model.graph.node[0].doc_string = "Drops what is negative."
    assert converted(saved(model, tmp_path), "onnx")[1].endswith("descriptions of nodes")


@pytest.mark.parametrize("versions", [(11, 13), (13, 11)])
def test_the_higher_of_two_standard_opsets_counts(versions, tmp_path):
    model = parsed("g (float[2,3,4] x) => (float[2,3,4] y) { y = Softmax<axis=1>(x) }", opset=13)
    inputs = random_inputs({"x": [2, 3, 4]})
    expected = judge_of(saved(model, tmp_path)).run(inputs)
    del model.opset_import[:]
    model.opset_import.extend(map(helper.make_opsetid, ["", "ai.onnx"], versions))
    assert_close(command.run(saved(model, tmp_path), inputs, "cpu")[0], expected)


def test_ir_versions_are_those_of_onnx(tmp_path):
    path = saved(parsed("g (float[3] x) => (float[3] y) { y = Relu(x) }"), tmp_path)
    for opset in range(13, 30):
        result = onnx.load(converted(path, "onnx", "--opset", opset)[0])
        assert result.ir_version == helper.find_min_ir_version_for(result.opset_import), opset


def sparse(name, indices):
    values = numpy_helper.from_array(np.float32([1.5, -2, 3]), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [3, 4])


def test_sparse_weights(tmp_path):
    model = parsed("g (float[n,3] x) => (float[n,4] y) { w = Sum(flat, placed, constant) y = MatMul(x, w) }")
    model.graph.sparse_initializer.extend([sparse("flat", [0, 6, 11]), sparse("placed", [[0, 3], [1, 0], [2, 1]])])
    model.graph.node.insert(0, helper.make_node("Constant", [], ["constant"], sparse_value=sparse("", [1, 2, 7])))
    case = Case(saved(model, tmp_path), [random_inputs({"x": [2, 3]})])
    check_outputs(case, [judge_of(case.model).run(case.input_sets[0])], tmp_path)

    model.graph.sparse_initializer[0].CopyFrom(sparse("flat", [0, 6, 12]))
    with pytest.raises(command.Refused, match='weight "flat": the sparse index 12 is out of range'):
        command.inspect(saved(model, tmp_path))


def test_resizing_at_free_sizes(tmp_path):
    body = """
        sizes = Constant<value_ints=[5, 8]>()
        scales = Constant<value_floats=[1.0, 1.0, 0.6, 0.45]>()
        region = Constant<value_floats=[0.1, -0.2, 0.8, 1.1]>()
        linear = Resize<mode="linear", antialias=1, axes=[2, 3]>(x, "", "", sizes)
        cubic = Resize<mode="cubic", antialias=1, exclude_outside=1>(x, "", scales)
        smaller = Resize<mode="linear", keep_aspect_ratio_policy="not_larger", axes=[2, 3]>(x, "", "", sizes)
        larger = Resize<keep_aspect_ratio_policy="not_smaller", axes=[2, 3]>(x, "", "", sizes)
        symmetric = Resize<mode="linear", coordinate_transformation_mode="half_pixel_symmetric">(x, "", scales)
        cropped = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize", axes=[2, 3],
                         extrapolation_value=2.0>(x, region, "", sizes)
        space = Shape<start=2>(x)
        lengths = Cast<to=1>(space)
        wanted = Constant<value_floats=[16.0, 4.0]>()
        ones = Constant<value_floats=[1.0, 1.0]>()
        ratios = Div(wanted, lengths)
        computed_scales = Concat<axis=0>(ones, ratios)
        computed = Resize<mode="linear">(x, "", computed_scales)
    """
    case = Graph("float[n,2,h,w] x", body, opset=19).case(tmp_path)
    case.runs_on_gpu = False
    judge = judge_of(case.model)
    check_outputs(case, [judge.run(inputs) for inputs in case.input_sets], tmp_path)


def squeezing(output, body):
    text = f"g (float[n,3,1,1] x) => ({output} y) {{ rows = Squeeze(x) {body} }}"
    return parsed(text, **random_inputs({"w": [3, 2]}), shape=np.int64([-1, 3]))


@pytest.mark.parametrize(
    ("output", "body", "batches"),
    [
        ("float[]", "y = Gemm(rows, w)", [2, 3]),
        ("float[]", "y = Reshape(rows, shape)", [1, 3]),
        ("float[n,2]", "y = MatMul(rows, w)", [2, 3]),
    ],
)
def test_a_squeeze_keeps_a_free_batch_where_later_ops_settle_it(output, body, batches, tmp_path):
    case = Case(saved(squeezing(output, body), tmp_path), [random_inputs({"x": [n, 3, 1, 1]}) for n in batches])
    check_outputs(case, [judge_of(case.model).run(inputs) for inputs in case.input_sets], tmp_path)
    assumption = "it is assumed to keep the axis of length n, which the source drops when that length is 1"
    assert [entry["message"] for entry in command.inspect(case.model)["diagnostics"]] == [f"Squeeze: {assumption}"]
    assert converted(case.model, "tflite")[1].endswith(assumption)


def test_a_run_assumes_nothing_of_a_squeeze(tmp_path):
    path = saved(squeezing("float[n,2]", "y = MatMul(rows, w)"), tmp_path)
    inputs = random_inputs({"x": [1, 3, 1, 1]})
    assert_close(command.run(path, inputs, "cpu")[0], judge_of(path).run(inputs))


def test_a_squeeze_that_nothing_settles_is_refused(tmp_path):
    with pytest.raises(command.Refused, match="the result's rank depends on whether n is 1"):
        converted(saved(squeezing("float[]", "y = Relu(rows)"), tmp_path), "tflite")


def test_a_one_hot_index_past_32_bits_is_out_of_range(tmp_path):
    constants = {"depth": np.array(4), "values": np.float32([0, 1])}
    path = saved(parsed("g (int64[4] x) => (float[4,4] y) { y = OneHot(x, depth, values) }", **constants), tmp_path)
    inputs = {"x": np.array([2**32 + 1, -(2**32) + 2, -1, 0])}
    expected = judge_of(path).run(inputs)
    assert_close(command.run(path, inputs, "cpu")[0], expected)
    for target in ("tflite", "onnx", "pb"):
        assert_close(judge_of(converted(path, target)[0]).run(inputs), expected)
