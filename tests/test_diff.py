"""What `tensorlathe diff` reports of two models' nodes and weights."""

import itertools
import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf
from onnx import helper
from onnx.defs import get_schema
from tensorflow.python.framework import meta_graph

import comparing
from cases import large_graphs, tensorflow_cases
from cases.onnx_cases import Graph
from cases.viewer_cases import network, saved, sibling
from harness import command, corpus
from harness.checks import random_inputs
from harness.quantizing import quantize


def diff(first, second):
    return json.loads(command.succeed("diff", first, second, "--json").stdout)


def test_changes_are_found_though_every_node_is_renamed(tmp_path):
    first = saved(network(), tmp_path / "a.onnx")
    second = saved(sibling(), tmp_path / "b.onnx")
    found = {(node["status"], node["op"]): node["changes"] for node in diff(first, second)["nodes"]}
    assert found == {
        ("changed", "Conv"): ["weight input 1: 2 of 144 elements differ, by at most 2.500e-1"],
        ("changed", "MaxPool"): ["strides: [1,1] → [2,1]"],
        ("changed", "Softmax"): ["input 0: l → e"],
        ("added", "Elu"): [],
    }
    assert [node["op"] for node in diff(second, first)["nodes"] if node["status"] == "removed"] == ["Elu"]
    text = command.succeed("diff", first, second).stdout
    assert '~ Conv "/block1/Conv" → "node3"\n    weight input 1' in text and text.endswith("0 removed, 1 added\n")
    assert diff(first, first)["nodes"] == []


def test_one_attribute_deep_in_a_real_model(tmp_path):
    model = onnx.load(corpus.minilm().model)
    target = [node for node in model.graph.node if node.op_type == "Softmax"][3]
    name = target.name
    target.attribute[0].i = 2
    for at, node in enumerate(model.graph.node):
        node.name = f"n{at}"
        for names in (node.input, node.output):
            names[:] = [name.replace("/", "|") for name in names]
    (found,) = diff(corpus.minilm().model, saved(model, tmp_path / "b.onnx"))["nodes"]
    assert (found["name"], found["changes"]) == (name, ["axis: 3 → 2"])


def test_a_result_is_linked_to_its_source(tmp_path):
    source = corpus.face_detection().model
    command.succeed("convert", source, "-o", result := tmp_path / "result.onnx")
    found = diff(source, result)
    assert not found["same_format"] and found["counts"]["changed"] == 0
    assert not [node for node in found["nodes"] if "conv" in node["op"].lower()]


def graph(path: Path, inputs: str, body: str, weights: dict[str, list[int]]) -> Path:
    return saved(Graph(inputs, body, weights).model(), path)


def changes(found: dict) -> dict[tuple[str, str], list[str]]:
    return {(node["status"], node["op"]): node["changes"] for node in found["nodes"]}


def test_layers_that_share_their_weights_are_paired_across_formats() -> None:
    models = [corpus.basic_pitch_tflite().model, corpus.basic_pitch_onnx().model]
    for first, second in itertools.permutations(models):
        found = diff(first, second)
        layers = [comparing.layers_of(model) for model in (first, second)]
        assert comparing.rightly_paired(found["pairs"], *layers) == len(layers[0]) == len(layers[1])
        # The ONNX file was made from the TFLite one, and has kept its names.
        assert all(pair["name"] == pair["other_name"] for pair in found["pairs"] if pair["op"] in ("Conv", "CONV_2D"))
        assert not [node for node in found["nodes"] if node["op"] == "output" and node["status"] != "changed"]


def test_parallel_layers_are_paired_by_their_weights(tmp_path: Path) -> None:
    """Their names and their order both mislead, and a factor for each channel is folded into the second's."""
    weights = dict(enumerate(random_inputs({name: [3, 3, 4, 4] for name in "abcd"}).values()))
    gains = np.float32([3, -0.5, 0.1, 1])

    def body(x: tf.Tensor) -> tf.Tensor:
        return tf.concat([tf.nn.conv2d(x, weights[at], 1, "SAME", name=f"c{at}") for at in weights], 3)

    first = tensorflow_cases.case(body, [1, 8, 8, 4]).frozen_graph(tmp_path).model
    order = [2, 0, 3, 1]
    convolutions = " ".join(f"c{at} = Conv<pads = [1,1,1,1]>(x, w{at})" for at in range(4))
    model = Graph("float[1,4,8,8] x", f"{convolutions} y = Concat<axis = 1>(c0, c1, c2, c3)").model()
    for at, source in enumerate(order):
        filters = (weights[source] * gains).transpose(3, 2, 0, 1)
        model.graph.initializer.append(onnx.numpy_helper.from_array(filters, f"w{at}"))
    pairs = diff(first, saved(model, tmp_path / "second.onnx"))["pairs"]
    found = {pair["other_name"]: pair["name"] for pair in pairs if pair["op"] == "Conv2D"}
    assert found == {f"c{at}": f"c{source}" for at, source in enumerate(order)}


NORMED = "c = Conv(x, w) n = BatchNormalization(c, g, b, b, v) r = Relu(n) y = GlobalAveragePool(r)"


def normed(path: Path, body: str = NORMED, seed: int = 0) -> Path:
    model = Graph("float[1,4,6,6] x", body).model()
    weights = random_inputs({"w": [8, 4, 3, 3], "g": [8], "b": [8], "v": ([8], np.float32, 1, 2)}, seed)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return saved(model, path)


@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_a_fused_and_quantized_layer(target: str, tmp_path: Path) -> None:
    source = normed(tmp_path / "source.onnx")
    quantize(source, result := tmp_path / f"result.{target}", "int8", random_inputs({"x": [8, 4, 6, 6]}))
    found = diff(source, result)
    (pair,) = (pair for pair in found["pairs"] if pair["op"] == "Conv")
    assert pair["other_op"] in ("Conv", "CONV_2D") and "n" in pair["fused"]
    assert (
        re.fullmatch("weights: float32 → u?int8", changes(found)["changed", "Conv"][0])
        and found["counts"]["removed"] == 0
    )


@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_weights_in_float16(target: str, tmp_path: Path) -> None:
    source = graph(tmp_path / "source.onnx", "float[n,64] x", "y = MatMul(x, w)", {"w": [64, 32]})
    quantize(source, result := tmp_path / f"result.{target}", "float16")
    assert changes(diff(source, result))["changed", "MatMul"][0] == "weights: float32 → float16"


def test_a_layer_that_holds_two_convolutions(tmp_path: Path) -> None:
    """Keras's separable convolution is one node, and becomes two."""
    source = corpus.emotions().model
    command.succeed("convert", source, "-o", result := tmp_path / "result.tflite")
    found = diff(source, result)
    assert found["nodes"] == []
    assert {len(pair["other_fused"]) for pair in found["pairs"] if pair["op"] == "SeparableConv2D"} == {1}


def test_a_node_that_is_dropped_is_not_fused(tmp_path: Path) -> None:
    source = normed(tmp_path / "source.onnx")
    bare = normed(tmp_path / "bare.onnx", "c = Conv(x, w) y = GlobalAveragePool(c)")
    command.succeed("convert", bare, "-o", tmp_path / "bare.pb")
    for other in (bare, tmp_path / "bare.pb"):
        removed = [op for status, op in changes(diff(source, other)) if status == "removed"]
        assert removed == ["BatchNormalization", "Relu"]


def test_other_weights_in_another_format(tmp_path: Path) -> None:
    command.succeed("convert", normed(tmp_path / "other.onnx", seed=1), "-o", tmp_path / "other.tflite")
    found = changes(diff(normed(tmp_path / "source.onnx"), tmp_path / "other.tflite"))
    assert found["changed", "Conv"][0] == "weights: other values"


def test_onnx_s_defaults_are_no_change(tmp_path: Path) -> None:
    source = corpus.ppocr_cls().model
    spelled, stripped = onnx.load(source), onnx.load(source)
    for full, bare in zip(spelled.graph.node, stripped.graph.node, strict=True):
        given = {attribute.name: helper.get_attribute_value(attribute) for attribute in full.attribute}
        for name, declared in get_schema(full.op_type, spelled.opset_import[0].version).attributes.items():
            if declared.default_value.type and name not in given:
                full.attribute.append(declared.default_value)
            elif declared.default_value.type and given[name] == helper.get_attribute_value(declared.default_value):
                bare.attribute.remove(next(attribute for attribute in bare.attribute if attribute.name == name))
    assert spelled.ByteSize() > stripped.ByteSize() + 1000
    assert diff(saved(spelled, tmp_path / "spelled.onnx"), saved(stripped, tmp_path / "stripped.onnx"))["nodes"] == []


@pytest.mark.parametrize(("attribute", "lines"), [("transB = 0", None), ("transB = 1", ["transB: nothing → 1"])])
def test_an_attribute_that_only_one_has(attribute: str, lines: list[str] | None, tmp_path: Path) -> None:
    first = graph(tmp_path / "a.onnx", "float[n,40] x", "y = Gemm(x, w)", {"w": [40, 40]})
    second = graph(tmp_path / "b.onnx", "float[n,40] x", f"y = Gemm<{attribute}>(x, w)", {"w": [40, 40]})
    assert changes(diff(first, second)).get(("changed", "Gemm")) == lines


def test_tensorflow_s_defaults_are_no_change(tmp_path: Path) -> None:
    source = corpus.mobilenet_frozen().model
    stripped = tf.compat.v1.GraphDef.FromString(source.read_bytes())
    holder = tf.compat.v1.MetaGraphDef(graph_def=stripped)
    meta_graph.strip_graph_default_valued_attrs(holder)
    assert holder.graph_def.ByteSize() < stripped.ByteSize()
    (tmp_path / "stripped.pb").write_bytes(holder.graph_def.SerializeToString())
    assert diff(source, tmp_path / "stripped.pb")["nodes"] == []


def test_a_large_graph_whose_layers_all_share_one_weight(tmp_path: Path) -> None:
    first = large_graphs.residual_blocks(40)
    second = large_graphs.residual_blocks(40, scoped=False)
    pairs = diff(saved(first, tmp_path / "a.onnx"), saved(second, tmp_path / "b.onnx"))["pairs"]
    twins = {(ours.name, theirs.name) for ours, theirs in zip(first.graph.node, second.graph.node, strict=True)}
    assert twins <= {(pair["name"], pair["other_name"]) for pair in pairs}


if corpus.LOCAL:

    def test_keras_beside_int8() -> None:
        first, second = corpus.resnet8().model, corpus.resnet8_int8().model
        found = diff(first, second)
        assert comparing.rightly_paired(found["pairs"], comparing.layers_of(first), comparing.layers_of(second)) == 10
        assert (found["counts"]["removed"], found["counts"]["added"]) == (0, 0)
        convolutions = [node["changes"] for node in found["nodes"] if node["op"] == "Conv2D"]
        assert [lines[:2] for lines in convolutions] == [["weights: float32 → int8", "result: float32 → int8"]] * 9
        assert convolutions[0][2] == "nodes: Conv2D + BatchNormalization + Activation → CONV_2D"
        # Keras counts these parameters.
        assert found["totals"][0]["parameters"] == 78_666
        text = command.succeed("diff", first, second).stdout
        assert re.search(r"resnet8.h5 +resnet8_int8.tflite\n +nodes +29 +16\n +parameters +78666 +77706\n", text)
