"""Attention, its caches, RMS norm and rotary embedding: read, run, recognised and written. ONNX Runtime judges."""

import json
from collections import Counter

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

import tensorlathe
from cases.onnx_cases import Graph
from harness import command
from harness.checks import assert_close, check_conversion, check_run, check_shapes, random_inputs
from harness.judges import judge_of
from transformer_cases import BUFFERED_STEPS, CAUSAL, MODELS, TABLES, grouped_query, spelled_out


def judged(model, folder):
    case = model.case(folder)
    judge = judge_of(case.model)
    return case, judge, [judge.run(inputs) for inputs in case.input_sets]


def nodes_after(model, folder, *options):
    """The nodes of a conversion to ONNX, which must compute what the source does."""
    result = folder / "result.onnx"
    check_conversion(*judged(model, folder), result, *options)
    return onnx.load(result).graph.node


def count_ops(nodes):
    return Counter(node.op_type for node in nodes)


@pytest.mark.parametrize("name", MODELS)
def test_shapes_and_runs(name, tmp_path):
    case, judge, expected = judged(MODELS[name], tmp_path)
    check_shapes(case, judge)
    check_run(case, expected, "cpu")


@pytest.mark.parametrize(
    "name", ["capped_window", "boolean_mask", "fixed_cache", "grouped_sinks", "grouped_packed", "skip_rms_norm"]
)
def test_on_the_gpu(name, tmp_path):
    case, _, expected = judged(MODELS[name], tmp_path)
    check_run(case, expected, "gpu")


@pytest.mark.parametrize("name", MODELS)
def test_to_onnx(name, tmp_path):
    model = MODELS[name]
    ops = count_ops(nodes_after(model, tmp_path))
    assert model.kept_ops is None or ops == model.kept_ops


@pytest.mark.parametrize("name", MODELS)
def test_to_tflite(name, tmp_path):
    check_conversion(*judged(MODELS[name], tmp_path), tmp_path / "result.tflite")


@pytest.mark.parametrize(
    "name", ["capped_window", "added_mask", "fixed_cache", "rms_norm", "rotary_of_some_neighbours"]
)
@pytest.mark.parametrize("opset", [17, 23])
def test_to_an_earlier_opset(name, opset, tmp_path):
    nodes_after(MODELS[name], tmp_path, "--opset", opset)


@pytest.mark.parametrize("name", ["grouped", "grouped_buffer", "grouped_packed", "grouped_smooth", "grouped_both_ways"])
def test_group_query_attention_stays_one_op(name, tmp_path):
    ops = count_ops(nodes_after(MODELS[name], tmp_path))
    assert ops.pop("GroupQueryAttention") == 1
    # What is left passes the total length on.
    assert set(ops) <= {"Cast", "Reshape"}


@pytest.mark.parametrize("name", ["grouped_buffer", "grouped_window", "grouped_sinks"])
def test_a_late_opset_takes_standard_ops_only(name, tmp_path):
    nodes = nodes_after(MODELS[name], tmp_path, "--opset", 24)
    assert {node.domain for node in nodes} == {""}
    assert count_ops(nodes)["TensorScatter"] == 2


def test_padding_after_a_prompt_or_a_chunk(tmp_path):
    """What ONNX Runtime gives for the padding is unspecified, so only the tokens are compared."""
    first_prompt = grouped_query(", do_rotary = 1", ", cos, sin", [(6, 0, [6, 2])], weights=TABLES)
    chunk = grouped_query(", do_rotary = 1", ", cos, sin, , , , , , , , counts", [(6, 80, [16, 70])], weights=TABLES)
    chunk.graph.inputs += ", int32[n] counts"
    chunk.runs[0]["counts"] = np.array([6, 2], np.int32)
    for model in (first_prompt, chunk):
        case, _, [expected] = judged(model, tmp_path)
        [inputs] = case.input_sets
        command.succeed("convert", case.model, "-o", tmp_path / "result.onnx")
        for actual in (command.run(case.model, inputs, "cpu")[0], judge_of(tmp_path / "result.onnx").run(inputs)):
            for sequence, (count, last) in enumerate(zip([6, 2], inputs["last"], strict=True)):
                tokens = {"y": np.s_[sequence, :count], "keys": np.s_[sequence, :, : last + 1]}
                assert_close(*({name: side[name][at] for name, at in tokens.items()} for side in (actual, expected)))


def test_no_keys_give_zeros(tmp_path):
    model = Graph("float[1,2,3,4] q, float[1,1,t,4] k, float[1,1,t,4] v", "y = Attention(q, k, v)", opset=23)
    inputs = random_inputs({"q": [1, 2, 3, 4], "k": [1, 1, 0, 4], "v": [1, 1, 0, 4]})
    outputs, _ = command.run(model.case(tmp_path).model, inputs, "cpu")
    assert_close(outputs, {"y": np.zeros([1, 2, 3, 4], np.float32)})


def test_a_layer_that_is_spelled_out_is_recognised(tmp_path):
    nodes = nodes_after(spelled_out(), tmp_path, "--opset", 23)
    ops = count_ops(nodes)
    assert [ops[op] for op in ("RMSNormalization", "RotaryEmbedding", "Attention", "Mul", "Expand")] == [1, 2, 1, 0, 0]
    [attention] = (node for node in nodes if node.op_type == "Attention")
    assert {attribute.name for attribute in attention.attribute} == {"scale", "softcap", "is_causal"}
    assert len(attention.input) == 3
    profile = json.loads(command.succeed("bench", tmp_path / "model.onnx", "--backend", "cpu", "--json").stdout)[
        "profile"
    ]
    assert {"rms_norm", "rotary", "attention"} <= {step["kernel"] for step in profile}


def test_a_constant_sliding_mask_becomes_a_window(tmp_path):
    nodes = nodes_after(spelled_out(np.minimum(CAUSAL, np.where(np.tri(6, k=-3), -1e38, 0))), tmp_path, "--opset", 25)
    [attention] = (node for node in nodes if node.op_type == "Attention")
    assert onnx.helper.get_node_attr_value(attention, "left_window_size") == 2


@pytest.mark.parametrize(
    ("changes", "op", "count"),
    [
        ({"mean_axis": -2}, "RMSNormalization", 0),
        ({"negated_half": "first"}, "RotaryEmbedding", 0),
        ({"angles": "angles, other"}, "RotaryEmbedding", 0),
        ({"repeat_axis": 1}, "Expand", 2),
        ({"mask": np.where(np.tri(6), 0, -3)}, "Attention", 1),
        ({"mask": np.where(np.eye(6, k=-2), CAUSAL.min(), CAUSAL)}, "Attention", 1),
        ({"mask": np.where(np.tri(6, k=-1), 0, CAUSAL.min())}, "Attention", 1),
    ],
)
def test_a_near_miss_keeps_its_meaning(changes, op, count, tmp_path):
    model = spelled_out(**changes)
    assert count_ops(nodes_after(model, tmp_path, "--opset", 25))[op] == count
    case, _, expected = judged(model, tmp_path)
    check_run(case, expected, "cpu")


@pytest.mark.parametrize(("model", "cache_heads"), [(MODELS["fixed_cache"], 2), (spelled_out(), 2)])
def test_tflite_never_repeats_the_cache(model, cache_heads, tmp_path):
    result = tmp_path / "result.tflite"
    check_conversion(*judged(model, tmp_path), result)
    interpreter = Interpreter(str(result))
    shapes = {tensor["index"]: tensor["shape"] for tensor in interpreter.get_tensor_details()}
    products = [op for op in interpreter._get_ops_details() if op["op_name"] == "BATCH_MATMUL"]
    assert [shapes[op["inputs"][1]][1] for op in products] == [cache_heads] * 2


@pytest.mark.parametrize("target", ["onnx", "tflite"])
@pytest.mark.parametrize("name", ["causal", "fixed_cache", "grouped_buffer"])
def test_the_check_passes_a_conversion(name, target, tmp_path):
    model = tensorlathe.open(MODELS[name].case(tmp_path).model)
    assert model.verify(model.convert(tmp_path / f"result.{target}")).passed


@pytest.mark.parametrize("attributes", ["is_causal = 0", "is_causal = 1, softcap = 1.0"])
def test_the_check_fails_another_attention(attributes, tmp_path):
    other = MODELS["causal"].graph.model()
    [node] = Graph("", f"y = Attention<q_num_heads = 8, kv_num_heads = 2, {attributes}>()").model().graph.node
    del other.graph.node[0].attribute[:]
    other.graph.node[0].attribute.extend(node.attribute)
    onnx.save(other, tmp_path / "other.onnx")
    model = tensorlathe.open(MODELS["causal"].case(tmp_path).model)
    assert not model.verify(tensorlathe.open(tmp_path / "other.onnx")).passed


def test_costs_count_both_products(tmp_path):
    model = tensorlathe.open(MODELS["causal"].case(tmp_path).model, dims={"n": 1, "s": 3, "p": 7})
    assert model.inspect()["costs"]["multiply_adds"] == 8 * 3 * 10 * (32 + 32)


def test_a_named_size_is_fixed_in_every_input_of_a_decoder(tmp_path):
    source = grouped_query(steps=BUFFERED_STEPS[-1:]).case(tmp_path)
    expected = [[1, "s", 128], [1, "s", 64], [1, "s", 64], [1, 2, "p", 32], [1, 2, "p", 32], [1], []]
    assert [port["shape"] for port in command.inspect(source.model, "--dim=n=1")["inputs"]] == expected
    model = tensorlathe.open(source.model, dims={"n": 1})
    assert [port["shape"] for port in model.inputs] == expected
    model.convert(tmp_path / "result.tflite")
    [inputs] = source.input_sets
    assert_close(judge_of(tmp_path / "result.tflite").run(inputs), judge_of(source.model).run(inputs))


@pytest.mark.parametrize(
    ("name", "wrt"), [("capped_window", "pk"), ("added_mask", "q"), ("grouped_buffer", "k"), ("rms_norm", "x")]
)
def test_gradients(name, wrt, tmp_path):
    """The slope along one direction, against the difference of two of ONNX Runtime's results."""
    case = MODELS[name].case(tmp_path)
    inputs = case.input_sets[0]
    command.succeed("grad", case.model, "--of", "y", "--wrt", wrt, "-o", tmp_path / "gradient.onnx")
    judge = judge_of(tmp_path / "gradient.onnx")
    gradient = judge.run({port: inputs[port] for port in judge.inputs})[f"d_{wrt}"]
    step = np.float32(0.002) * np.sign(gradient)
    source = judge_of(case.model)
    above, below = (source.run(inputs | {wrt: inputs[wrt] + side * step})["y"].astype(float).sum() for side in (1, -1))
    assert above - below == pytest.approx(2 * (gradient * step).sum(), rel=0.01)
    assert above - below > 0.01


def test_the_text_form_reads_back(tmp_path):
    case, _, expected = judged(MODELS["grouped_sinks"], tmp_path)
    text = tmp_path / "model.mlir"
    command.succeed("convert", case.model, "-o", text, "--dialect", "prim")
    assert '"prim.attention"' in text.read_text() and '"prim.cache_write"' in text.read_text()
    assert_close(command.run(text, case.input_sets[-1], "cpu")[0], expected[-1])


@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_a_decoder_is_quantized_around_its_attention(target, tmp_path):
    model = grouped_query(", do_rotary = 1", ", cos, sin", BUFFERED_STEPS[1:2], is_packed=True, weights=dict(TABLES))
    model.graph.body = "qkv = MatMul(x, w) " + model.graph.body
    model.graph.inputs = model.graph.inputs.replace("float[n,s,256] qkv", "float[n,s,8] x")
    model.graph.weights["w"] = [8, 256]
    model.runs[0]["x"] = [2, 1, 8]
    del model.runs[0]["qkv"]
    case, _, [expected] = judged(model, tmp_path)
    [inputs] = case.input_sets
    result = tmp_path / f"result.{target}"
    tensorlathe.open(case.model).convert(result, quantize="int8", calibration=[inputs] * 2)
    assert_close(judge_of(result).run(inputs), expected, 0.1)
    assert target != "onnx" or count_ops(onnx.load(result).graph.node)["GroupQueryAttention"] == 1
