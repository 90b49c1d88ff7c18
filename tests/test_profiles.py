"""`--for`: the verdicts on a model's nodes, the forms that a conversion picks, and what it refuses or warns of."""

import json

import numpy as np
import onnx
import pytest
from tflite_micro.python.tflite_micro import runtime

import tensorlathe
from cases.onnx_cases import Graph, floats, ints
from cases.tflite_cases import one_op
from devices import verdicts
from devices.forms import FORMS, FORMS_FOR_MICRO
from harness import command
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of

PROFILES = ["micro", "ethos-u", "xnnpack", "gpu-delegate"]
#: Only LiteRT's builtin kernels have `ATAN2`.
WITH_ARCTANGENT = Graph("float[1,6] x", "first = Tanh(x) angle = Atan(first) y = Sigmoid(angle)")


def saved(graph, folder):
    """The graph's file, in which each node is named after its first result."""
    model = graph.model()
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def convert(source, result, *options):
    return json.loads(command.succeed("convert", source, "-o", result, "--json", *options).stdout)


def fit_of(model, profile, *options):
    return command.inspect(model, "--for", profile, *options)["fit"]


def in_micro(path, inputs):
    interpreter = runtime.Interpreter.from_file(str(path), arena_size=1 << 22)
    for position, array in enumerate(inputs.values()):
        interpreter.set_input(array.astype(interpreter.get_input_details(position)["dtype"]), position)
    interpreter.invoke()
    return [interpreter.get_output(at) for at in range(len(verdicts.unpacked(path).subgraphs[0].outputs))]


def check_in_micro(result, inputs, expected):
    narrowed = {name: array.astype(np.int32) if array.dtype == np.int64 else array for name, array in expected.items()}
    assert_close(dict(zip(expected, in_micro(result, inputs), strict=True)), narrowed)


@pytest.mark.parametrize("name", FORMS)
def test_each_runtime_takes_the_form_that_is_picked_for_it(name, tmp_path):
    case = FORMS[name].case(tmp_path)
    inputs = case.input_sets[0]
    expected = judge_of(case.model).run(inputs)
    convert(case.model, plain := tmp_path / "plain.tflite")
    assert any(fit_of(plain, profile)["nodes"] for profile in ("micro", "xnnpack", "gpu-delegate"))

    for profile in PROFILES:
        fit = convert(case.model, result := tmp_path / f"{profile}.tflite", "--for", profile)["fit"]
        assert_close(judge_of(result).run(inputs), expected)
        if profile in ("micro", "ethos-u"):
            check_in_micro(result, inputs, expected)
        # An Ethos-U leaves all floats to TFLite Micro.
        if profile != "ethos-u":
            assert (fit["nodes"], fit["partitions"]) == ([], 1), profile
    assert verdicts.left_by_xnnpack(tmp_path / "xnnpack.tflite") == (set(), 1)


@pytest.mark.parametrize("name", FORMS_FOR_MICRO)
def test_micro_computes_without_the_integer_kernels_that_it_lacks(name, tmp_path):
    case = FORMS_FOR_MICRO[name].case(tmp_path)
    convert(case.model, plain := tmp_path / "plain.tflite")
    assert fit_of(plain, "micro")["refused"] > 0
    convert(case.model, result := tmp_path / "micro.tflite", "--for", "micro")
    check_in_micro(result, case.input_sets[0], judge_of(case.model).run(case.input_sets[0]))
    command.succeed("verify", case.model, result)


def test_int64_is_narrowed_with_a_warning_unless_a_constant_needs_it(tmp_path):
    report = convert(saved(FORMS_FOR_MICRO["tokens"], tmp_path), result := tmp_path / "result.tflite", "--for", "micro")
    assert 'int64 has become int32, also at "x"' in "".join(report["warnings"])
    assert command.inspect(result)["inputs"][0]["dtype"] == "int32"

    large = saved(Graph("int64[4] x", ints("large", 1 << 40) + "y = Add(x, large)"), tmp_path)
    with pytest.raises(command.Refused, match='ADD at "y": TFLite Micro takes it on .*, and not on int64'):
        convert(large, result, "--for", "micro")


def test_vela_gets_no_op_that_it_stops_at(tmp_path):
    source = saved(Graph("float[2,9] x", "active = HardSwish(x) y = ArgMax<axis = 1>(active)"), tmp_path)
    convert(source, plain := tmp_path / "plain.tflite")
    assert fit_of(plain, "ethos-u")["refused"] == 2
    with pytest.raises(RuntimeError, match="Vela fails"):
        verdicts.left_by_vela(plain)
    report = convert(source, result := tmp_path / "result.tflite", "--for", "ethos-u")
    assert "needs a model that is quantized" in "".join(report["warnings"])
    assert verdicts.left_by_vela(result)[0]
    inputs = random_inputs({"x": [2, 9]})
    check_in_micro(result, inputs, judge_of(source).run(inputs))


def test_the_gpu_delegate_gets_selects_between_whole_tensors(tmp_path):
    body = floats("other", 3) + "z = Neg(x) is_less = Less(x, z) y = Where(is_less, x, other)"
    source = saved(Graph("float[2,9] x", body), tmp_path)
    convert(source, plain := tmp_path / "plain.tflite")
    assert fit_of(plain, "gpu-delegate")["nodes"]
    assert convert(source, result := tmp_path / "result.tflite", "--for", "gpu-delegate")["fit"]["nodes"] == []
    inputs = random_inputs({"x": [2, 9]})
    assert_close(judge_of(result).run(inputs), judge_of(source).run(inputs))


def test_predictions_are_what_the_runtimes_do(tmp_path):
    """`tests/bench/profiles.py` does this for the corpus."""
    body = """wide = Conv<pads = [1, 1, 1, 1]>(x, w) active = HardSwish(wide) larger = Max(active, wide)
        blocks = DepthToSpace<blocksize = 2>(larger) angle = Atan(blocks) soft = Tanh(angle) y = Softmax(soft)"""
    source = saved(Graph("float[1,3,4,4] x", body, {"w": [8, 3, 3, 3]}), tmp_path)
    convert(source, tmp_path / "int8.tflite", "--quantize", "int8", "--random-calibration", "4", "--backend", "cpu")
    model = verdicts.with_distinct_names(tmp_path / "int8.tflite", tmp_path / "named.tflite")
    names = verdicts.node_names(verdicts.unpacked(model))
    real = {
        "micro": (verdicts.refused_by_micro(model), None),
        "ethos-u": verdicts.left_by_vela(model),
        "xnnpack": verdicts.left_by_xnnpack(model),
    }
    for profile, (left, partitions) in real.items():
        fit = fit_of(model, profile)
        assert 0 < len(left) < len(names)
        assert {node["node"] for node in fit["nodes"]} == {names[position] for position in left}, profile
        assert partitions in (None, fit["partitions"]), profile
        assert not fit["is_of_conversion"]


def test_a_source_of_another_format_is_judged_by_its_conversion(tmp_path):
    source = saved(WITH_ARCTANGENT, tmp_path)
    fit = fit_of(source, "xnnpack")
    cause = "XNNPACK lacks this op"
    assert fit["nodes"] == [{"node": "angle", "op": "ATAN2", "is_refused": False, "cause": cause}]
    assert (fit["is_of_conversion"], fit["ops"], fit["taken"], fit["partitions"]) == (True, 3, 2, 2)
    text = command.succeed("inspect", source, "--for", "xnnpack").stdout
    assert f"Left to the CPU\n  angle  ATAN2: {cause}" in text
    assert "XNNPACK takes 2 of the converted file's 3 ops, in 2 partitions, and leaves 1 to the CPU." in text
    assert "will not run" in command.succeed("inspect", source, "--for", "micro").stdout
    assert "only read from the source" in command.succeed("inspect", source, "--for", "gpu-delegate").stdout
    assert "fit" not in command.inspect(source)


def test_nodes_that_become_one_op_share_its_verdict(tmp_path):
    body = "first = Tanh(x) product = MatMul(first, w) biased = Add(product, b) y = Relu(biased)"
    fit = fit_of(saved(Graph("float[1,6] x", body, {"w": [6, 3], "b": [3]}), tmp_path), "ethos-u")
    assert [(node["op"], node["node"], node.get("merged")) for node in fit["nodes"]] == [
        ("TANH", "first", None),
        ("FULLY_CONNECTED", "y", ["biased", "product"]),
    ]


def test_the_node_that_gives_an_output_keeps_its_name(tmp_path):
    model = Graph("float[1,6] x", "y = Atan(x)").model()
    model.graph.node[0].name = "head/angle"
    onnx.save(model, source := tmp_path / "model.onnx")
    assert [node["node"] for node in fit_of(source, "micro")["nodes"]] == ["head/angle"]


@pytest.mark.parametrize("profile", PROFILES)
def test_what_cannot_be_helped_is_refused_or_warned_of(profile, tmp_path):
    source = saved(WITH_ARCTANGENT, tmp_path)
    result = tmp_path / "result.tflite"
    outcome = command.call("convert", source, "-o", result, "--for", profile)
    is_delegate = profile in ("xnnpack", "gpu-delegate")
    assert (outcome.returncode, result.exists()) == ((0, True) if is_delegate else (1, False))
    assert 'ATAN2 at "angle"' in outcome.stderr and "lacks this op" in outcome.stderr


def test_a_free_batch_becomes_one_and_other_free_sizes_are_asked_for(tmp_path):
    source = saved(Graph("float[n,frames,4] x", "y = MatMul(x, w)", {"w": [4, 2]}), tmp_path)
    result = tmp_path / "result.tflite"
    with pytest.raises(command.Refused, match=r"needs fixed sizes; set the free sizes \[frames\]"):
        convert(source, result, "--for", "micro")
    assert "[frames]" in "".join(convert(source, result, "--for", "xnnpack")["warnings"])
    assert "[n] is set to 1" in "".join(convert(source, result, "--for", "micro", "--dim", "frames=3")["warnings"])
    assert command.inspect(result)["inputs"][0]["shape"] == [1, 3, 4]
    command.succeed("verify", source, result)


def test_micro_gets_no_weights_that_it_cannot_decode(tmp_path):
    source = saved(Graph("float[1,64] x", "y = MatMul(x, w)", {"w": [64, 32]}), tmp_path)
    result = tmp_path / "result.tflite"
    for mode in ("float16", "dynamic", "int8-weights"):
        with pytest.raises(command.Refused, match="TFLite Micro (takes it on|needs)"):
            convert(source, result, "--for", "micro", "--quantize", mode)
    convert(source, halves := tmp_path / "halves.tflite", "--quantize", "float16")
    assert verdicts.refused_by_micro(halves)
    convert(halves, result, "--for", "micro")
    inputs = random_inputs({"x": [1, 64]})
    check_in_micro(result, inputs, judge_of(halves).run(inputs))


def test_a_size_that_depends_on_data_is_refused_for_micro(tmp_path):
    body = ints("zero", 0) + "part = Slice(x, zero, end) y = ReduceSum(part)"
    with pytest.raises(command.Refused, match="TFLite Micro needs"):
        convert(saved(Graph("float[6] x, int64[1] end", body), tmp_path), tmp_path / "result.tflite", "--for", "micro")


def test_a_delegate_does_not_promise_to_run_a_custom_op(tmp_path):
    model = one_op(tmp_path / "custom.tflite", "Sharpen", [[1, 4]], [[1, 4]], options={})
    assert "only if the app registers those" in "".join(fit_of(model, "xnnpack")["notes"])
    assert fit_of(model, "micro")["refused"] == 1


def test_a_profile_is_only_for_tflite(tmp_path):
    with pytest.raises(command.Refused, match="XNNPACK runs only TFLite files"):
        convert(saved(WITH_ARCTANGENT, tmp_path), tmp_path / "result.onnx", "--for", "xnnpack")


def test_python_takes_a_profile_and_a_recipe_keeps_it(tmp_path):
    source = saved(FORMS["tile"], tmp_path)
    model = tensorlathe.open(source)
    assert model.inspect(profile="micro")["fit"] == fit_of(source, "micro")
    with pytest.raises(tensorlathe.BadOptionError, match="ethos-u"):
        model.inspect(profile="npu")
    samples = random_inputs({"x": [4, 2, 3]})
    result = model.convert(tmp_path / "first.tflite", profile="micro", quantize="int8", calibration=samples)
    assert (result.fit["profile"], result.fit["nodes"]) == ("micro", [])
    again = model.convert(tmp_path / "again.tflite", recipe=result.recipe)
    assert again.path.read_bytes() == result.path.read_bytes()
