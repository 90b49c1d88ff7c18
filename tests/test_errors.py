"""Each error has a kind, a file and a node, which are the same in Python, in JavaScript and in the command's JSON."""

import json
import subprocess

import onnx
import pytest

import tensorlathe
from cases.onnx_cases import Graph, ints
from harness import ROOT, browser, command

ATTENTION = (ROOT / "static" / "samples" / "attention.onnx").read_bytes()
TWENTY = ints("axes", *range(20))


def graph(inputs, body):
    return Graph(inputs, body).model().SerializeToString()


#: Each has a file, the outputs that are asked for, and the kind and the node of the error in converting it.
CASES = {
    "cut_short": (ATTENTION[:3000], [], "bad_file", None),
    "mismatch": (graph("float[2] a, float[3] b", "c = Relu(a) y = Add(c, b)"), [], "bad_file", "y"),
    "twice": (graph("float[2] a", "y = Relu(a) y = Neg(a)"), [], "bad_file", "y"),
    "unknown_ops": (graph("float[2] x", "a = Relu(x) z = Zig(a) b = Bop(z)"), [], "unsupported", "z"),
    "no_such_output": (ATTENTION, ["nothing"], "bad_option", None),
    "many_axes": (graph("float[2] x", f"{TWENTY} y = Unsqueeze(x, axes)"), [], "limit", "y"),
    "deep": (b"func.func @main() attributes {a = " + b"[" * 100, [], "limit", None),
}
CLASSES = {
    "bad_file": tensorlathe.BadFileError,
    "unsupported": tensorlathe.UnsupportedError,
    "bad_option": tensorlathe.BadOptionError,
    "limit": tensorlathe.LimitError,
}
SCRIPT = """
const { open } = await import(`${process.argv[1]}/node.js`);
const fields = {};
for (const [name, outputs] of Object.entries(JSON.parse(process.argv[2]))) {
  await open(name, { outputs }).then((model) => model.convert({ to: "tflite" })).catch((error) => {
    fields[name] = error instanceof Error && { ...error, message: error.message };
  });
}
console.log(JSON.stringify(fields));
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, (content, *_) in CASES.items():
        (tmp_path / name).write_bytes(content)


def of_the_command(name):
    cut = [f"--outputs={output}" for output in CASES[name][1]]
    done = command.spawn("convert", name, "-o", "result.tflite", "--json", *cut)
    error = json.loads(done.stdout)["error"]
    assert (done.returncode, done.stderr) == (1, f"error: {error['message']}\n")
    return error


@pytest.mark.parametrize("name", CASES)
def test_in_python_and_the_command(name):
    _, outputs, kind, node = CASES[name]
    with pytest.raises(CLASSES[kind]) as raised:
        tensorlathe.open(name, outputs=outputs).convert("result.tflite")
    error = raised.value
    assert (error.kind, error.file, error.node) == (kind, name, node)
    assert of_the_command(name) == {"kind": kind, "message": str(error), "file": name, "node": node}


@pytest.mark.usefixtures("built")
def test_in_javascript():
    cuts = {name: case[1] for name, case in CASES.items()} | {"missing": []}
    found = json.loads(
        subprocess.check_output(["node", "--input-type=module", "-e", SCRIPT, browser.SITE, json.dumps(cuts)])
    )
    assert found.pop("missing").items() >= {"kind": "bad_file", "file": "missing"}.items()
    assert found == {name: of_the_command(name) for name in CASES}


def test_in_the_element(app):
    script = """async (element, bytes) => {
        const told = new Promise((resolve) => element.addEventListener("error", ({ detail }) => resolve(detail)));
        const error = await element.load(new File([new Uint8Array(bytes)], "twice")).catch((error) => error);
        return [await told, error instanceof Error && { ...error, message: error.message }];
    }"""
    assert app.page.locator("tensor-lathe").evaluate(script, list(CASES["twice"][0])) == [of_the_command("twice")] * 2


def test_a_side_file_is_named_for_itself(tmp_path):
    model = Graph("float[1,64] x", "y = MatMul(x, w)", {"w": [64, 64]}).model()
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights")
    (tmp_path / "weights").unlink()
    assert json.loads(command.call("inspect", "model.onnx", "--json").stdout)["error"]["file"] == "weights"


def test_a_run_names_the_node_that_its_inputs_do_not_fit():
    model = tensorlathe.open(graph("float[n] a, float[m] b", "y = Add(a, b)"))
    with pytest.raises(tensorlathe.BadOptionError) as raised:
        model.run({"a": [1, 2], "b": [1, 2, 3]})
    assert raised.value.node == "y"


def test_bad_usage_and_a_failed_check_are_told_as_json(tmp_path):
    for words in (["convert", "twice", "-o", "result.txt"], ["inspect", "twice", "--shape=x"]):
        done = command.spawn(*words, "--json")
        assert (done.returncode, json.loads(done.stdout)["error"]["kind"]) == (2, "bad_option")
    for op in ("Sin", "Tanh"):
        (tmp_path / op).write_bytes(graph("float[8] x", f"y = {op}(x)"))
    done = command.call("verify", "Sin", "Tanh", "--json")
    check = json.loads(done.stdout)
    assert (done.returncode, check["verdict"]) == (1, "differ")
    assert check["error"].items() >= {"kind": "check", "file": "Sin", "node": "y"}.items()
    assert "error" not in json.loads(command.succeed("verify", "Sin", "Sin", "--json").stdout)


def test_the_json_of_a_conversion_and_of_a_run(tmp_path):
    written = json.loads(command.succeed("convert", "no_such_output", "-o", "result.onnx", "--json").stdout)
    assert written["files"] == [{"path": "result.onnx", "bytes": (tmp_path / "result.onnx").stat().st_size}]
    ran = json.loads(command.succeed("run", "result.onnx", "-o", "out.npz", "--json").stdout)
    assert [output["name"] for output in ran["outputs"]] == ["hidden"]
