"""The tensors inside branches and loops, by turn, beside what the source's framework computes in each turn."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from google.protobuf.json_format import MessageToDict
from jax import export
from playwright.sync_api import expect

import tensorlathe
from cases.onnx_cases import Graph
from cases.tensorflow_cases import ROWS, case
from harness import command
from pytorch.exported import exported
from test_control_flow import switch_and_merge_form

X = np.random.default_rng(0).normal(size=(2, 6)).astype(np.float32)


def name_of(model, op):
    """The name of what the only node with such an op gives, as its card in the page has it."""
    picture = json.loads(command.succeed("picture", model, "--open-all", "--details", "--layers", "false").stdout)
    [box] = [box for box in picture["boxes"] if re.fullmatch(rf"(\w+\.)?{op}(\.default)?", box["title"], re.IGNORECASE)]
    return box["detail"]["outputs"][0]["info"]["name"]


def assert_turns(actual, expected):
    assert [(turn.shape, turn.dtype) for turn in actual] == [(turn.shape, turn.dtype) for turn in expected]
    for found, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)


def growing(x, seen=lambda op, value: value):
    """A loop whose state grows by a row in each turn. In it are a branch, and a loop whose length follows the turn."""

    def turn(at, rows):
        row = tf.cond(tf.equal(at % 3, 1), lambda: seen("sin", tf.sin(rows[-1:])), lambda: rows[-1:] * 1.5)
        step = lambda count, y: (count + 1, seen("cos", tf.cos(y)))  # noqa: E731
        row = tf.while_loop(lambda count, _: count < at, step, (0, row))[1]
        return at + 1, seen("tanh", tf.tanh(tf.concat([rows, row], 0)))

    invariants = (tf.TensorShape([]), tf.TensorShape([None, 6]))
    rows = tf.while_loop(lambda at, _: seen("abs", tf.abs(at)) < 5, turn, (0, x), shape_invariants=invariants)[1]
    return tf.cond(tf.reduce_sum(x) > 100, lambda: seen("exp", tf.exp(rows)), lambda: -rows)


def eagerly():
    turns = {op: [] for op in ("sin", "cos", "tanh", "abs", "exp")}

    def seen(op, value):
        turns[op].append(value.numpy())
        return value

    growing(tf.constant(X), seen)
    assert [len(values) for values in turns.values()] == [2, 10, 5, 6, 0]
    return turns


GROWING = case(growing, ROWS)


def saved_model(folder):
    tf.saved_model.save(tf.Module(), folder / "saved", GROWING.concrete())
    return folder / "saved"


def mlir_text(folder):
    (folder / "model.mlir").write_text(tf.mlir.experimental.convert_function(GROWING.concrete(), ""))
    return folder / "model.mlir"


def tfjs_graph(folder):
    graph = tf.compat.v1.GraphDef.FromString(switch_and_merge_form(GROWING, folder).model.read_bytes())
    (folder / "model.json").write_text(json.dumps({"modelTopology": MessageToDict(graph), "weightsManifest": []}))
    return folder / "model.json"


FORMS = {
    "frozen": lambda folder: GROWING.frozen_graph(folder).model,
    "switch_and_merge": lambda folder: switch_and_merge_form(GROWING, folder).model,
    "saved_model": saved_model,
    "tflite": lambda folder: GROWING.tflite(folder).model,
    "mlir": mlir_text,
    "tfjs": tfjs_graph,
}


@pytest.mark.parametrize("form", FORMS)
def test_tensorflow(form, tmp_path):
    path = FORMS[form](tmp_path)
    model = tensorlathe.open(path)
    for op, expected in eagerly().items():
        assert_turns(model.trace(name_of(path, op), X, backend="cpu"), expected)


def test_on_the_gpu(tmp_path):
    path = GROWING.frozen_graph(tmp_path).model
    assert_turns(tensorlathe.open(path).trace(name_of(path, "tanh"), X, backend="gpu"), eagerly()["tanh"])


def test_a_merge_and_each_side_of_a_switch(tmp_path):
    path = switch_and_merge_form(GROWING, tmp_path).model
    model = tensorlathe.open(path)
    assert model.trace("while/Merge", X, backend="cpu") == list(range(6))
    assert model.trace("while/Switch:1", X, backend="cpu") == list(range(5))


def test_stablehlo(tmp_path):
    def program(x, seen=lambda op, value: value):
        def step(state, row):
            state = jax.lax.cond(row[0] > 0, lambda: seen("sine", jnp.sin(state + row)), lambda: state * 2)
            return seen("tanh", jnp.tanh(state)), state.max()

        return jax.lax.scan(step, x[0], x)

    x = np.random.default_rng(1).normal(size=(7, 3)).astype(np.float32)
    turns = {"sine": [], "tanh": []}
    with jax.disable_jit():
        program(x, lambda op, value: turns[op].append(np.asarray(value)) or value)
    assert 0 < len(turns["sine"]) < len(turns["tanh"])
    (path := tmp_path / "model.mlirbc").write_bytes(export.export(jax.jit(program))(x).mlir_module_serialized)
    for op, expected in turns.items():
        assert_turns(tensorlathe.open(path).trace(name_of(path, op), x, backend="cpu"), expected)


def test_pytorch():
    """The program's loop halves its state and adds `y`, and its scan gives `carry * y` as the rows of a result."""
    program = exported("programs", "control_flow")
    inputs, outputs = program.runs[0]
    *_, looped, _, rows = outputs
    model = tensorlathe.open(program.path)
    assert_turns(model.trace("scan/body/mul_1", inputs, backend="cpu"), list(rows))
    states = model.trace("while_loop/body/add_1", inputs, backend="cpu")
    assert len(states) == len(looped)
    assert_turns(states[-1:], [looped])


def loop(body, turns=4, outputs="float[n,4] w"):
    """A loop over `v`, whose `body` gives the next state `w`. Any further `outputs` are stacked."""
    results = ", ".join(["last", *(f"all{at}" for at in range(outputs.count(" ") // 2))])
    return Graph(
        "float[n,4] x",
        f"""turns = Constant<value_int = {turns}>()
        {results} = Loop(turns, , x) <body = b (int64 i, bool c, float[n,4] v) => (bool d, {outputs}) {{
            d = Identity(c) {body} }}>""",
    ).model()


def saved(model, folder):
    model.graph.node[-1].name = "loop"
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


TYPED = "f = Cast<to = 1>(i) sum = Add(v, f) w = Sin(sum) half = Cast<to = 10>(sum) is = Less(w, v) next = Add(i, i)"
KINDS = {"sum": "float[n,4]", "half": "float16[n,4]", "is": "bool[n,4]", "next": "int64", "f": "float"}


def by_onnx_runtime(name, turns, x):
    """A tensor's turns, from a copy of the loop that stacks them."""
    twin = loop(f"{TYPED} stacked = Identity({name})", turns, f"float[n,4] w, {KINDS[name]} stacked")
    return list(map(np.asarray, onnxruntime.InferenceSession(twin.SerializeToString()).run(["all0"], {"x": x})[0]))


@pytest.mark.parametrize(("name", "rows"), [*((name, 2) for name in KINDS), ("sum", 0)])
def test_onnx(name, rows, tmp_path):
    x = X[:rows, :4]
    # The last casts feed the state, so that they are computed.
    uses = "a = Cast<to = 1>(half) b = Cast<to = 1>(is) e = Cast<to = 1>(next) all = Sum(a, b, e) no = Sub(all, all)"
    model = tensorlathe.open(saved(loop(f"{TYPED} {uses} out = Add(w, no)", outputs="float[n,4] out"), tmp_path))
    assert_turns(model.trace(name, x, backend="cpu"), by_onnx_runtime(name, 4, x))


def test_more_turns_than_one_run_keeps(tmp_path):
    x = X[:1, :4]
    turns = tensorlathe.open(saved(loop(TYPED, 1030), tmp_path)).trace("f", x, backend="cpu")
    assert_turns(turns, by_onnx_runtime("f", 1030, x))


def test_the_command(tmp_path):
    path = saved(loop(TYPED), tmp_path)
    x = X[:, :4]
    np.savez(given := tmp_path / "in.npz", x=x)
    line = ["trace", path, "--input", given, "--backend", "cpu", "-o", taken := tmp_path / "out.npz"]
    said = command.succeed(*line, "sum", "last", "half").stdout
    assert said.splitlines() == ["sum has 4 turns", "last has 1 turn", "half is not computed in this run"]
    with np.load(taken) as arrays:
        assert list(arrays) == ["sum/0", "sum/1", "sum/2", "sum/3", "last/0"]
        assert_turns([arrays[f"sum/{turn}"] for turn in range(4)], by_onnx_runtime("sum", 4, x))
    report = json.loads(command.succeed(*line, "loop/body/sum", "--turn", "2", "--json").stdout)
    assert report["turns"] == {"loop/body/sum": 4}
    with np.load(taken) as arrays:
        assert_turns([arrays["loop/body/sum/2"]], by_onnx_runtime("sum", 4, x)[2:3])
    for words, message in ((["sum", "--turn", "4"], '"sum" has no turn 4: it has 4'), (["none"], 'named "none"')):
        with pytest.raises(command.Refused, match=message):
            command.succeed(*line, *words)


def test_a_name_that_two_regions_have(tmp_path):
    sides = """y = If(c) <then_branch = t () => (float[2] a) { m = Sin(x) a = Neg(m) },
                          else_branch = e () => (float[2] b) { m = Cos(x) b = Neg(m) }>"""
    model = tensorlathe.open(saved(Graph("float[2] x, bool c", sides).model(), tmp_path))
    inputs = {"x": np.float32([1, 2]), "c": np.array(False)}
    with pytest.raises(tensorlathe.BadOptionError, match='choose among "loop/then/m", "loop/else/m"'):
        model.trace("m", inputs)
    assert model.trace("loop/then/m", inputs, backend="cpu") == []
    assert_turns(model.trace("loop/else/m", inputs, backend="cpu"), [np.cos(inputs["x"])])


def test_the_first_nan_is_found_in_its_turn(tmp_path):
    """The state falls by 1 in each turn, so from 2 its logarithm is infinite in turn 1, and NaN in turn 2."""
    body = "one = Constant<value_float = 1.0>() less = Sub(v, one) log = Log(less) w = Max(less, log)"
    model = loop(body)
    next(node for node in model.graph.node[-1].attribute[0].g.node if node.op_type == "Log").name = "logarithm"
    np.savez(given := tmp_path / "in.npz", x=np.full((1, 4), 2, np.float32))
    said = command.call("verify", saved(model, tmp_path), "--input", given, "--backend", "cpu").stdout
    assert 'the first NaN comes from node "logarithm" (Log) in its turn 2' in said
    assert 'the first infinity comes from node "logarithm" (Log) in its turn 1' in said


@pytest.mark.parametrize("backend", ["cpu"])
def test_the_page_and_javascript(app, site, tmp_path):
    path = saved(loop(TYPED), tmp_path)
    x = X[:, :4]
    expected = by_onnx_runtime("sum", 4, x)
    np.save(tmp_path / "x.npy", x)
    app.open(path)
    app.run(tmp_path / "x.npy")
    app.find("sum")
    app.button(name="Show values").click()
    panel = app.panel("Debugging")
    turn = panel.get_by_label("Turn", exact=True)
    expect(panel).to_contain_text("of 0 to 3")
    app.button(name="Later").click()
    expect(turn).to_have_value("1")
    expect(app.button(name="Later")).to_be_focused()
    turn.fill("3")
    turn.press("Enter")
    expect(app.button(name="Later")).to_be_disabled()
    shown = [float(text) for text in panel.get_by_label("Values").locator("dd").all_inner_texts()]
    np.testing.assert_allclose(shown, expected[3].ravel(), rtol=1e-3)
    assert_turns([np.load(app.saved(tmp_path, app.button(name="Download .npy").click))], expected[3:])
    app.find("half")
    app.button(name="Show values").click()
    expect(panel).to_contain_text("half is not computed in this run")

    script = """async ([address, bytes, data]) => {
        const { open } = await import(address);
        const model = await open(new File([new Uint8Array(bytes)], "model.onnx"));
        const inputs = { x: { data, shape: [2, 4] } };
        const turns = [...await model.trace("sum", inputs), ...await model.trace("sum", inputs, { turn: 1 })];
        return turns.map(({ data, shape }) => [[...data], shape]);
    }"""
    found = app.page.evaluate(script, [f"{site}tensorlathe.js", list(path.read_bytes()), x.ravel().tolist()])
    assert_turns([np.float32(data).reshape(shape) for data, shape in found], [*expected, expected[1]])
