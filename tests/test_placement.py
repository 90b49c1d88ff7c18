"""Plans of placement, pins and exported clusters, in the command and the page."""

import json
import re

import pytest
import tensorflow as tf
from playwright.sync_api import expect

from cases.onnx_cases import Graph
from harness import command, corpus
from harness.checks import assert_close, renamed
from harness.judges import judge_of

#: `b` and `side` are read across a cluster, and `r` needs the input's size.
CHAIN = Graph(
    "float[n,8] x",
    """a = MatMul(x, k) b = Tanh(a) side = Relu(a) c = MatMul(b, k) d = Sigmoid(c) e = MatMul(d, k)
       s = Shape(x) r = Reshape(e, s) f = Add(r, b) y = Mul(f, side) z = Neg(d)""",
    {"k": [8, 8]},
)


def plan_of(model, *options):
    return json.loads(command.succeed("place", model, "--json", *options).stdout)


def run_in_a_chain(files, inputs):
    values = dict(inputs)
    for judge in map(judge_of, files):
        values |= judge.run({name: values[name] for name in judge.inputs})
    return values


def test_a_model_that_has_kernels_is_one_cluster():
    plan = plan_of(corpus.face_detection().model)
    assert [cluster["device"] for cluster in plan["clusters"]] == ["gpu"] and plan["transfers"] == []


def test_a_pinned_op_runs_on_the_cpu(tmp_path):
    case = CHAIN.case(tmp_path)
    plan = plan_of(case.model, "--pin", "c=cpu")
    assert [cluster["device"] for cluster in plan["clusters"]] == ["gpu", "cpu", "gpu"]
    assert plan["clusters"][1]["nodes"] == ["c"]
    assert [(transfer["tensor"]["name"], transfer["to"]) for transfer in plan["transfers"]] == [
        ("b", "cpu"),
        ("c", "gpu"),
    ]
    for inputs in case.input_sets:
        outputs, placement = command.run(case.model, inputs, "gpu", "--pin", "c=cpu")
        assert_close(outputs, judge_of(case.model).run(inputs))
        assert ", 1 on the CPU" in placement


def test_branches_share_their_transfers(tmp_path):
    body = " ".join(f"a{at} = MatMul(x, k{at}) b{at} = Erf(a{at}) c{at} = MatMul(b{at}, k{at})" for at in range(4))
    case = Graph("float[n,8] x", body, {f"k{at}": [8, 8] for at in range(4)}).case(tmp_path)
    pins = [f"--pin=b{at}=cpu" for at in range(4)]
    assert len(plan_of(case.model, *pins)["clusters"]) == 3
    profile = json.loads(command.succeed("bench", case.model, "--backend=gpu", "--json", *pins).stdout)
    assert profile["placement"]["readbacks"] == 2


def test_pins_that_cannot_hold(tmp_path):
    case = Graph("float[n,8] x", "a = Relu(x) y = NonZero(a)").case(tmp_path)
    assert "y stays on the CPU" in command.succeed("place", case.model, "--pin", "y=gpu").stdout
    with pytest.raises(command.Refused, match='model.onnx: there is no node or name scope "absent"'):
        command.succeed("place", case.model, "--pin", "absent=cpu")


@pytest.mark.parametrize("target", ["onnx", "tflite", "pb"])
def test_exported_clusters_run_in_a_chain(target, tmp_path):
    case = CHAIN.case(tmp_path)
    command.succeed("place", case.model, "--pin", "c=cpu", "-o", tmp_path / f"part.{target}")
    files = sorted(tmp_path.glob("part.*"))
    assert [file.name for file in files] == [f"part.{number}.{target}" for number in (1, 2, 3)]
    for inputs in case.input_sets:
        expected = judge_of(case.model).run(inputs)
        values = run_in_a_chain(files, inputs)
        assert_close({name: values[name] for name in expected}, expected)


@pytest.mark.parametrize("make", [corpus.face_detection, corpus.mobilenet_frozen, corpus.ppocr_cls, corpus.minilm])
def test_a_real_model_is_cut_at_a_pin(make, tmp_path):
    case = make()
    nodes = max((cluster["nodes"] for cluster in plan_of(case.model, *case.options)["clusters"]), key=len)
    options = [*case.options, *(f"--pin={name}=cpu" for name in nodes[len(nodes) // 2 :][:5])]
    command.succeed("place", case.model, *options, "-o", tmp_path / "part.onnx")
    files = sorted(tmp_path.glob("part.*"))
    inputs = case.input_sets[-1]
    expected = judge_of(case.model).run(inputs)
    values = run_in_a_chain(files, renamed(files[0], inputs))
    assert len(files) >= 3
    assert_close({name: values[name] for name in expected}, expected)
    assert_close(command.run(case.model, inputs, "gpu", *options)[0], expected)


def test_the_page_pins_colours_and_exports(app, tmp_path):
    case = CHAIN.case(tmp_path)
    app.open(case.model)
    app.view_of_run("Profile")
    expect(app.panel("Placement")).to_contain_text("Clusters (1)")
    app.button(name="Colour by placement").click()
    app.until(lambda: app.box("Sigmoid")["colour"] == app.box("Mul")["colour"])
    app.click_drawn("Sigmoid")
    app.button(name="Pin to CPU").click()
    expect(app.panel("Placement")).to_contain_text(re.compile(r"Clusters \(3\).*Transfers \(2\).*float32\[n,8\]to CPU"))
    app.until(lambda: app.box("Sigmoid")["colour"] != app.box("Mul")["colour"])
    files = [app.saved(tmp_path, app.button(name=f"Export cluster {number}").click) for number in (1, 2, 3)]
    expected = judge_of(case.model).run(case.input_sets[1])
    values = run_in_a_chain(files, case.input_sets[1])
    assert_close({name: values[name] for name in expected}, expected)
    app.button(name="Unpin d").click()
    expect(app.panel("Placement")).to_contain_text("Clusters (1)")


def test_the_page_colours_by_stored_device(app, tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [2], "x")
        with tf.device("/device:GPU:1"):
            x = tf.tanh(tf.exp(x))
        with tf.device("/device:CPU:0"):
            tf.sin(x)
    (tmp_path / "spread.pb").write_bytes(graph.as_graph_def().SerializeToString())
    app.open(tmp_path / "spread.pb")
    app.view_of_run("Profile")
    app.button(name="By stored device").click()
    expect(app.page.locator(".legend")).to_contain_text(re.compile("/device:CPU:0.*/device:GPU:1"))
    app.until(lambda: app.box("Exp")["colour"] == app.box("Tanh")["colour"] != app.box("Sin")["colour"])
