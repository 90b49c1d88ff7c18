"""Small files that would grow past the stated limits."""

import resource
import struct
import subprocess
import zipfile

import flatbuffers
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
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


def sparse_file(model):
    """The model, followed by zeros that take no room on disk."""
    with open(model, "ab") as file:
        # This starts a protobuf field of 2 GiB with the number 1,000, which readers skip as unknown.
        file.write(bytes([0xC2, 0x3E, 0x80, 0x80, 0x80, 0x80, 0x08]))
        file.truncate(file.tell() + (1 << 31))
    return model


def written(path, text):
    path.write_text(text)
    return path


def graph_text(folder, shape="", rest=""):
    shape = "".join(f"dim {{ size: {size} }} " for size in shape or [1])
    attrs = (
        f'attr {{ key: "dtype" value {{ type: DT_FLOAT }} }} attr {{ key: "shape" value {{ shape {{ {shape} }} }} }}'
    )
    return written(folder / "m.pbtxt", f'node {{ name: "x" op: "Placeholder" {attrs} }} {rest}')


def unpacked(count):
    return f'node {{ name: "y" op: "Unpack" input: "x" attr {{ key: "num" value {{ i: {count} }} }} }}'


def stablehlo_text(folder, shape="1", body="%y = stablehlo.negate %x : #"):
    text = f"func.func @main(%x: #) -> # {{ {body} return %y : # }}"
    return written(folder / "m.mlir", text.replace("#", f"tensor<{shape}xf32>"))


def stablehlo_branches(depth):
    body = "%y0 = stablehlo.negate %x : #"
    for at in range(depth):
        regions = f"{{ {body} stablehlo.return %y{at} : # }}, {{ stablehlo.return %x : # }}"
        body = f'%y{at + 1} = "stablehlo.if"(%c) ({regions}) : (tensor<i1>) -> #'
    return f"%c = stablehlo.constant dense<true> : tensor<i1> {body} %y = stablehlo.negate %y{depth} : #"


def tflite(folder, shape=(1,), results=1):
    tensors = [schema.TensorT(shape=list(shape), name=f"t{at}") for at in range(1 + results)]
    op = schema.OperatorT(inputs=[0], outputs=list(range(1, 1 + results)))
    graph = schema.SubGraphT(tensors=tensors, inputs=[0], outputs=[1], operators=[op])
    code = schema.BuiltinOperator.UNPACK if results > 1 else schema.BuiltinOperator.NEG
    codes = [schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code)]
    model = schema.ModelT(version=3, operatorCodes=codes, subgraphs=[graph], buffers=[schema.BufferT()])
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    (folder / "m.tflite").write_bytes(builder.Output())
    return folder / "m.tflite"


def split_onnx(folder, count):
    names = ", ".join(f"p{at}" for at in range(count))
    return saved(folder, f"{names} = Split(x) y = Neg(p0)", x=f"float[{count}]")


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


MANY = 65_537
IN_OTHER_PLACES = {
    "ONNX results": ("limit of 65536", lambda folder: split_onnx(folder, MANY)),
    "ONNX input's axis": ("limit of 2147483647", lambda folder: saved(folder, "y = Neg(x)", x=f"float[{1 << 31}]")),
    "ONNX file": ("limit of 2 GiB", lambda folder: sparse_file(saved(folder, "y = Neg(x)"))),
    "TensorFlow results": ("limit of 65536", lambda folder: graph_text(folder, [MANY], unpacked(MANY))),
    "TensorFlow rank": ("limit of 16", lambda folder: graph_text(folder, [1] * 17, unpacked(1))),
    "TensorFlow axis": ("limit of 2147483647", lambda folder: graph_text(folder, [1, 1 << 31], unpacked(1))),
    "TensorFlow brackets": (
        "limit of 64",
        lambda folder: graph_text(folder, rest='node { name: "y" ' + 'attr { key: "f" value { func { ' * 30 + "}" * 91),
    ),
    "TFLite results": ("limit of 65536", lambda folder: tflite(folder, [MANY], MANY)),
    "TFLite rank": ("limit of 16", lambda folder: tflite(folder, [1] * 17)),
    "StableHLO rank": ("limit of 16", lambda folder: stablehlo_text(folder, "x".join("1" * 17))),
    "StableHLO axis": ("limit of 2147483647", lambda folder: stablehlo_text(folder, 1 << 31)),
    "StableHLO branches": ("limit of 8", lambda folder: stablehlo_text(folder, body=stablehlo_branches(10))),
    "StableHLO brackets": (
        "limit of 64",
        lambda folder: stablehlo_text(folder, body=f"%y = stablehlo.negate %x {{a = {'[' * 70}{']' * 70}}} : #"),
    ),
}


@pytest.mark.parametrize("name", IN_OTHER_PLACES)
def test_each_format_refuses(name, tmp_path):
    message, make = IN_OTHER_PLACES[name]
    done = converted(model := make(tmp_path))
    assert done.returncode == 1 and model.name in done.stderr and message in done.stderr, done.stderr[-500:]


def test_a_tensor_past_2_gib_is_not_computed(tmp_path):
    body = "s = Constant<value = int64[1] {600000000}>() y = Expand(x, s)"
    with pytest.raises(command.Refused, match=r'm\.onnx.*"y".*2 GiB'):
        command.run(saved(tmp_path, body), {"x": np.ones(1, np.float32)}, "cpu")


def test_a_quantized_result_past_2_gib_is_refused(tmp_path):
    """Its five tables lie in one side file of zeros, and take 2.5 GiB in float16."""
    lookups = " ".join(f"r{at} = Gather(w{at}, x)" for at in range(5))
    model = onnx.load(saved(tmp_path, f"{lookups} y = Sum(r0, r1, r2, r3, r4)", x="int64[1]"))
    for at in range(5):
        table = model.graph.initializer.add(name=f"w{at}", dims=[1 << 28], data_type=1, data_location=1)
        table.external_data.add(key="location", value="w.data")
        table.external_data.add(key="offset", value=str(at << 30))
        table.external_data.add(key="length", value=str(1 << 30))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with open(tmp_path / "w.data", "wb") as file:
        file.truncate(5 << 30)
    with pytest.raises(command.Refused, match=r"m\.onnx.*limit of 2 GiB"):
        command.succeed("convert", tmp_path / "m.onnx", "-o", tmp_path / "q.onnx", "--quantize", "float16")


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
