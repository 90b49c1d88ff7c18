"""What `tensorlathe diff` reports of two models' nodes and weights."""

import json

import onnx

from cases.viewer_cases import network, saved, sibling
from harness import command, corpus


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
