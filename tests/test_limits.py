"""Small files that would grow past the stated limits."""

import resource
import struct
import subprocess
import zipfile

import onnx
import pytest
from playwright.sync_api import expect

from harness import command

HEAD = '<ir_version: 9, opset_import: ["": 17, "own": 1]>'


def saved(folder, body, functions="", x="float[1]"):
    onnx.save(onnx.parser.parse_model(f"{HEAD} g ({x} x) => (float[?] y) {{ {body} }} {functions}"), folder / "m.onnx")
    return folder / "m.onnx"


def calls(depth, body):
    head = '<domain: "own", opset_import: ["": 17, "own": 1]>'
    functions = [f"{head} f{at} (x) => (y) {{ {body.replace('#', f'own.f{at + 1}')} }}" for at in range(depth)]
    return "y = own.f0(x)", " ".join([*functions, f"{head} f{depth} (x) => (y) {{ y = Neg(x) }}"])


def nested_branches(depth):
    body = "y0 = Neg(x)"
    for at in range(depth):
        other = f"else_branch = e () => (float[1] n{at}) {{ n{at} = Abs(x) }}"
        body = f"y{at + 1} = If<then_branch = t () => (float[1] y{at}) {{ {body} }}, {other}>(c)"
    return f"c = Cast<to = 9>(x) {body} y = Neg(y{depth})"


def doubled(times):
    joins = " ".join(f"c{at + 1} = Concat<axis = 0>(c{at}, c{at})" for at in range(times))
    return f"c0 = Constant<value = float[1] {{1}}>() {joins} y = Add(x, c{times})"


def swollen_zip(folder):
    with zipfile.ZipFile(path := folder / "m.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("m.onnx", bytes(1000))
    path.write_bytes(path.read_bytes().replace(struct.pack("<I", 1000), struct.pack("<I", 4_000_000_000)))
    return path


def converted(model):
    def with_little_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    call = [command.BINARY, "convert", model, "-o", model.with_name("result.onnx")]
    return subprocess.run(call, capture_output=True, text=True, timeout=300, preexec_fn=with_little_memory)


TOO_MUCH = {
    "limit of 2000000 nodes": lambda folder: saved(folder, *calls(40, "h = #(x) y = #(h)")),
    "calls nest past the limit of 64": lambda folder: saved(folder, *calls(70, "y = #(x)")),
    "branches and loops nest past the limit of 8": lambda folder: saved(folder, nested_branches(10)),
    "rank of 17 is past the limit of 16": lambda folder: saved(folder, "y = Neg(x)", x=f"float{[1] * 17}"),
    "past the limit of 2147483647": lambda folder: saved(folder, doubled(40)),
    "past the limit of 3 GiB": swollen_zip,
}


@pytest.mark.parametrize("message", TOO_MUCH)
def test_refused(message, tmp_path):
    done = converted(model := TOO_MUCH[message](tmp_path))
    assert done.returncode == 1 and model.name in done.stderr and message in done.stderr, done.stderr[-500:]


FILLED = "s = Constant<value = int64[1] {2000000000}>() c = ConstantOfShape(s) d = Sin(c) y = Add(x, d)"


@pytest.mark.parametrize(("body", "most"), [(FILLED, 1000), (doubled(28), 70_000_000)], ids=["filled", "doubled"])
def test_folding_does_not_swell_a_model(body, most, tmp_path):
    assert converted(saved(tmp_path, body)).returncode == 0
    assert (tmp_path / "result.onnx").stat().st_size < most


def test_a_run_that_never_ends_is_cancelled(app, tmp_path):
    body = "b (int64 i, bool go, float[1] v) => (bool on, float[1] w) { on = Identity(go) w = Sin(v) }"
    app.open(saved(tmp_path, f'yes = Constant<value = bool {{1}}>() y = Loop<body = {body}>("", yes, x)'))
    app.convert("ONNX")
    expect(app.page.get_by_role("progressbar")).to_be_visible()
    app.button(name="Cancel").click()
    expect(app.page.get_by_role("progressbar")).to_be_hidden()
    app.open(saved(tmp_path, "y = Neg(x)").rename(tmp_path / "other.onnx"))
    app.convert("ONNX")
    assert app.verdict().startswith("Check passed")
