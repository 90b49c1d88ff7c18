"""The Python package does what the command does."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import urllib.request
import warnings

import numpy as np
import onnx
import pytest
from PIL import Image

import tensorlathe
from cases.onnx_cases import Graph
from harness import ROOT, command
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of

SAMPLES = ROOT / "static" / "samples"
ATTENTION = SAMPLES / "attention.onnx"
CNN = Graph(
    "float[n,3,8,8] x",
    "a = Conv(x, w) b = Relu(a) c = GlobalAveragePool(b) d = Flatten(c) y = MatMul(d, v)",
    {"w": [16, 3, 3, 3], "v": [16, 4]},
)
IMAGES = random_inputs({"x": [6, 3, 8, 8]})["x"]
#: It turns as often as it is told.
COUNTER = """<ir_version: 8, opset_import: ["": 17]> main (int64 turns, float[4] x) => (float[4] y) {
    y = Loop(turns, , x) <body = body (int64 i, bool c, float[4] a) => (bool d, float[4] b) {
        d = Identity(c) b = Sin(a)
    }>
}"""
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT / "python")}


@pytest.fixture
def cnn(tmp_path):
    onnx.save(CNN.model(), tmp_path / "cnn.onnx")
    return tmp_path / "cnn.onnx"


@pytest.fixture
def counter(tmp_path):
    onnx.save(onnx.parser.parse_model(COUNTER), tmp_path / "counter.onnx")
    return tmp_path / "counter.onnx"


def python(script, *arguments, **options):
    # A process that was started in the background ignores Ctrl+C, and so would its children.
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{script}"
    words = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(words, env=ENVIRONMENT, text=True, stdout=subprocess.PIPE, **options)


def as_json(*words):
    return json.loads(command.spawn(*words, "--json").stdout)


@pytest.mark.parametrize(
    ("name", "keywords", "flags"),
    [
        ("result.tflite", {}, ""),
        ("result.onnx", {"opset": 19, "layout": "nhwc"}, "--opset 19 --layout nhwc"),
        ("result.onnx", {"external_data": True}, "--external-data"),
        ("result.pb", {}, ""),
        ("result.mlir", {}, ""),
        ("result.mlir", {"dialect": "tfl"}, "--dialect tfl"),
        ("result.tflite", {"quantize": "float16"}, "--quantize float16"),
        ("result.onnx", {"quantize": "int8", "random_calibration": 3}, "--quantize int8 --random-calibration 3"),
        (
            "result.tflite",
            {"quantize": "int8", "calibration": "x.npy", "io": "uint8", "method": "percentile", "percentile": 99},
            "--quantize int8 --calibration x.npy --io uint8 --method percentile --percentile 99",
        ),
        (
            "result.tflite",
            {"quantize": "int16x8", "calibration": "x.npy", "keep_float": "y", "bias_correction": False},
            "--quantize int16x8 --calibration x.npy --keep-float y --no-bias-correction",
        ),
        (
            "result.onnx",
            {"quantize": "int8", "calibration": "a.png", "mean": 127, "std": [50, 60, 70], "bgr": True, "fit": "crop"},
            "--quantize int8 --calibration a.png --mean 127 --std 50,60,70 --bgr --fit crop",
        ),
        (
            "result.onnx",
            {"quantize": "int8", "calibration": "x.npy", "min_snr": 60, "equalise": True, "save_recipe": "ours/r.json"},
            "--quantize int8 --calibration x.npy --min-snr 60 --equalise --save-recipe theirs/r.json",
        ),
    ],
)
def test_python_and_the_command_write_the_same_bytes(name, keywords, flags, cnn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", IMAGES)
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 14, 3), np.uint8)).save("a.png")
    for folder in ("ours", "theirs"):
        os.mkdir(folder)
    tensorlathe.open(cnn, shapes={"x": ["b", 3, 8, 8]}, renames={"y": "z"}).convert(f"ours/{name}", **keywords)
    reading = ["--shape", "x=b,3,8,8", "--rename", "y=z"]
    assert command.spawn("convert", cnn, "-o", f"theirs/{name}", *reading, *flags.split()).returncode == 0
    ours, theirs = (
        {path.name: path.read_bytes() for path in (tmp_path / side).iterdir()} for side in ("ours", "theirs")
    )
    assert name in ours and ours == theirs


def test_reports_are_those_of_the_command(cnn, tmp_path):
    model = tensorlathe.open(cnn, pins={"b": "cpu"}, outputs=["d"])
    reading = ["--pin", "b=cpu", "--outputs", "d"]
    assert model.inspect() == as_json("inspect", cnn, *reading)
    assert (model.name, model.format, model.outputs[0]["shape"]) == ("cnn.onnx", "onnx", ["n", 16])
    assert model.place(tmp_path / "part.onnx") == as_json("place", cnn, *reading)
    assert judge_of(max(tmp_path.glob("part.*.onnx"))).outputs == ["d"]
    assert model.opt(["clean", "fuse"]) == as_json("opt", cnn, "--passes", "clean,fuse", *reading)["mlir"]
    whole = tensorlathe.open(cnn)
    assert whole.diff(ATTENTION) == as_json("diff", cnn, ATTENTION)
    result = whole.convert(tmp_path / "result.tflite")
    assert whole.verify(result, backend="cpu").details == as_json("verify", cnn, result.path, "--backend", "cpu")
    for threads in (1, 2):
        profile = whole.bench(backend="cpu", threads=threads)
        assert profile["median_ms"] > 0 and {"Conv", "Relu"} & {node["op"] for node in profile["profile"]}


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_run(backend, cnn):
    model = tensorlathe.open(cnn)
    expected = judge_of(cnn).run({"x": IMAGES})
    backwards = np.ascontiguousarray(IMAGES[::-1])[::-1]
    forms = [
        {"x": IMAGES},
        [IMAGES],
        IMAGES,
        IMAGES.tolist(),
        IMAGES.astype(">f8"),
        np.asfortranarray(IMAGES),
        backwards,
    ]
    for given in forms:
        outputs = model.run(given, backend=backend)
        assert_close(outputs, expected)
        outputs["y"][:] = 0
    assert model.run(IMAGES[:0], backend=backend)["y"].shape == (0, 4)
    assert model.run(backend=backend)["y"].shape[1] == 4


def test_every_type_crosses_unchanged():
    types = {"bool": "bool", "int8": "int8", "uint16": "uint16", "int64": "int64", "uint64": "uint64"}
    types |= {"float16": "float16", "double": "float64"}
    ports = ", ".join(f"{name}[2] in_{name}" for name in types)
    model = tensorlathe.open(Graph(ports, " ".join(f"out_{name} = Identity(in_{name})" for name in types)).model())

    def extremes(dtype):
        limits = np.finfo(dtype) if "float" in dtype else np.iinfo(dtype) if dtype != "bool" else None
        return np.array([limits.min, limits.max] if limits else [True, False], dtype)

    outputs = model.run([extremes(dtype) for dtype in types.values()])
    for name, dtype in types.items():
        np.testing.assert_array_equal(outputs[f"out_{name}"], extremes(dtype), strict=True)
    halves = tensorlathe.open(Graph("bfloat16 x", "y = Neg(x)").model())
    np.testing.assert_array_equal(halves.run(1.5)["y"], np.float32(-1.5), strict=True)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([300, 1], r"must be int8\[2\], not int64\[2\]"),
        ([0.0, 1.0], r"must be int8\[2\], not float64\[2\]"),
        (np.int8([1, 2, 3]), r"must be int8\[2\], not int8\[3\]"),
        (["a", "b"], r"must be int8\[2\], not string\[2\]"),
        ([1j, 2j], "real numbers"),
        ([[1], [2, 3]], "not an array"),
        ({"z": [1, 2]}, 'no input "z"'),
        ([np.int8([1, 2])] * 2, "takes 1 arrays"),
    ],
)
def test_an_input_that_would_change_is_refused(given, cause):
    model = tensorlathe.open(Graph("int8[2] x", "y = Neg(x)").model())
    with pytest.raises(tensorlathe.BadOptionError, match=cause):
        model.run(given)
    assert model.run([3, -4])["y"].tolist() == [-3, 4]


def representative_dataset():
    for image in IMAGES:
        yield [image[np.newaxis]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: representative_dataset,
        representative_dataset,
        lambda: IMAGES,
        lambda: {"x": IMAGES},
        lambda: ({"x": image.astype(np.float64)} for image in IMAGES),
        lambda: [("serving_default", {"x": image[np.newaxis]}) for image in IMAGES],
    ],
)
def test_calibration_from_an_iterable(make, cnn, tmp_path):
    np.save(tmp_path / "x.npy", IMAGES)
    command.succeed(
        "convert", cnn, "-o", tmp_path / "file.tflite", "--quantize=int8", "--calibration", tmp_path / "x.npy"
    )
    model = tensorlathe.open(cnn)
    result = model.convert(tmp_path / "result.tflite", quantize="int8", calibration=make())
    assert result.quantization["samples"] == len(IMAGES) and result.quantization["outputs"]["y"] > 25
    again = model.convert(tmp_path / "again.tflite", recipe=result.recipe)
    assert result.path.read_bytes() == again.path.read_bytes() == (tmp_path / "file.tflite").read_bytes()
    assert_close(judge_of(result.path).run({"x": IMAGES}), judge_of(cnn).run({"x": IMAGES}), 5e-2)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"calibration": [IMAGES[0], IMAGES[1, :2]]}, r'calibration sample 2: input "x": it is float32\[2,8,8\]'),
        ({"calibration": [{"y": IMAGES[0]}]}, r"calibration sample 1: its arrays are \[y\]"),
        ({"calibration": [(IMAGES[0], np.ones(4))]}, "calibration sample 1: the model takes 1 arrays"),
        ({"calibration": iter([])}, "no samples"),
        ({"calibration": 5}, "not int"),
        ({"calibration": IMAGES, "random_calibration": 2}, "not both"),
        ({"calibration": IMAGES, "quantize": None}, "calibration is for quantizing"),
        ({"quantize": "int3"}, "quantize: unknown variant `int3`, expected one of `float16`"),
        ({"quantize": "float16", "external_data": True}, "no external data"),
        ({"quantize": None, "opset": 18}, "an opset is for .onnx"),
        ({}, "needs calibration data"),
    ],
)
def test_bad_options_leave_no_file(keywords, cause, cnn, tmp_path):
    with pytest.raises(tensorlathe.BadOptionError, match=cause):
        tensorlathe.open(cnn).convert(tmp_path / "result.tflite", **{"quantize": "int8"} | keywords)
    assert list(tmp_path.iterdir()) == [cnn]


def test_shapes(cnn):
    assert tensorlathe.open(cnn, shapes={"x": (-1, np.int64(3), "h", 5)}).inputs[0]["shape"][1:] == [3, "h", 5]
    for shape in ([1, 2.5], [-2], "1,3,8,8"):
        with pytest.raises(tensorlathe.BadOptionError, match='the shape of "x" must be a list'):
            tensorlathe.open(cnn, shapes={"x": shape})


def test_warnings_come_from_the_caller_s_line(cnn, tmp_path):
    with pytest.warns(tensorlathe.TensorlatheWarning, match="random inputs") as heard:
        result = tensorlathe.open(cnn).convert(tmp_path / "result.tflite", quantize="int8", random_calibration=2)
    assert {warning.filename for warning in heard} == {__file__}
    assert result.warnings == [str(warning.message) for warning in heard]
    with warnings.catch_warnings(action="error"):
        assert tensorlathe.open(ATTENTION).convert(tmp_path / "result.onnx").warnings == []
    assert {"pass": "fuse", "ops": {"relu": -1}} in result.changes


def test_checks(cnn, tmp_path):
    model = tensorlathe.open(cnn)
    expected = judge_of(cnn).run({"x": IMAGES})
    np.savez(tmp_path / "x.npz", x=IMAGES)
    np.savez(tmp_path / "y.npz", **expected)
    assert model.verify() and model.verify(inputs=IMAGES) and model.verify(against_cpu=True)
    assert model.verify(inputs=IMAGES, expected=expected)
    assert model.verify(inputs=tmp_path / "x.npz", expected=tmp_path / "y.npz")
    assert not model.verify(inputs=IMAGES, expected=expected["y"] * 1.01)
    assert not model.verify(inputs=IMAGES * np.inf)
    turned = model.convert(tmp_path / "turned.tflite", layout="nhwc")
    assert model.verify(turned).coverage == 1 and model.verify(turned.path, layout="nhwc")

    wrong = CNN.model()
    wrong.graph.node[1].op_type = "Abs"
    check = model.verify(wrong)
    assert (check.passed, check.verdict, check.first_nodes) == (False, "differ", ("b", "b"))
    with pytest.raises(tensorlathe.CheckError, match="The models differ") as raised:
        check.raise_unless_passed()
    copied = pickle.loads(pickle.dumps(raised.value))
    assert (copied.kind, copied.file, copied.node) == ("check", "cnn.onnx", "b")


def test_gradients_and_explanations(tmp_path):
    model = tensorlathe.open(Graph("float[3] x", "y = Mul(x, x)").model())
    x = np.float32([1, -2, 3])
    gradient = model.gradient("y", "x")
    assert_close(gradient.run(x), {"d_x": 2 * x})
    assert_close(judge_of(gradient.convert(tmp_path / "gradient.onnx").path).run({"x": x}), {"d_x": 2 * x})
    assert model.explain(x, element=1)["x"].tolist() == [0, 4, 0]
    assert_close(model.explain(x, method="integrated"), {"x": np.float32([0, 0, 9])})


def test_a_picture_becomes_an_input(cnn, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    inputs = tensorlathe.open(cnn).read_inputs(tmp_path / "a.png", mean=[1, 2, 3], std=2)
    assert_close(inputs, {"x": np.float32((pixels - np.array([1, 2, 3])) / 2).transpose(2, 0, 1)[np.newaxis]})


def test_a_decomposition_is_a_file_or_a_text(tmp_path):
    text = """func.func @Twice(%x: tensor<2xf32>) -> tensor<2xf32> {
      %y = "prim.binary"(%x, %x) {kind = "add"} : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
      return %y : tensor<2xf32>
    }"""
    (tmp_path / "twice.mlir").write_text(text)
    for given in (text, [tmp_path / "twice.mlir"]):
        model = tensorlathe.open(Graph("float[2] x", "y = Twice(x)").model(), decompositions=given)
        assert model.run([1, 2])["y"].tolist() == [2, 4]


def test_a_source_is_never_replaced_and_a_result_may_be(cnn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = tensorlathe.open("cnn.onnx")
    monkeypatch.chdir(ROOT)
    for _ in range(2):
        result = model.convert(tmp_path / "result.onnx")
        assert model.verify(tmp_path / "result.onnx")
    for source in (model, result):
        with pytest.raises(tensorlathe.BadOptionError, match="one of the inputs"):
            source.convert(cnn)


def test_weights_are_not_taken_from_a_file_that_has_changed(tmp_path):
    path = tmp_path / "model.onnx"
    proto = Graph("float[1,512] x", "y = MatMul(x, w)", {"w": [512, 512]}).model()
    onnx.save(proto, path, save_as_external_data=True, location="weights")
    model = tensorlathe.open(path)
    shutil.copy(tmp_path / "weights", tmp_path / "copy")
    (tmp_path / "weights").write_bytes((tmp_path / "copy").read_bytes()[::-1])
    with pytest.raises(tensorlathe.BadFileError, match="weights: the file has changed since it was opened"):
        model.run()


def test_other_threads_run_meanwhile_and_progress_is_told(counter):
    """The run is endless. Its progress callback ends it, once the other thread has counted between two calls."""

    class EnoughError(Exception):
        pass

    counts = []
    heard = []
    is_done = threading.Event()

    def count():
        while not is_done.wait(0.001):
            counts.append(None)

    def listen(share):
        heard.append((share, len(counts)))
        # If the run held the GIL, the other thread could count only during this callback, and not this far.
        if len(heard) > 50 or (len(heard) > 1 and heard[-1][1] - heard[-2][1] > 10):
            raise EnoughError

    model = tensorlathe.open(counter)
    threading.Thread(target=count).start()
    with pytest.raises(EnoughError):
        model.run([2**62, np.ones(4)], progress=listen)
    is_done.set()
    assert len(heard) <= 50 and all(0 <= share < 1 for share, _ in heard)
    assert_close(model.run([2, np.ones(4)], progress=heard.append), {"y": np.sin(np.sin(np.ones(4, np.float32)))})
    assert heard[-1] == 1


def test_threads_share_a_model(cnn):
    model = tensorlathe.open(cnn)
    expected = judge_of(cnn).run({"x": IMAGES})["y"]
    results = {}
    threads = [threading.Thread(target=lambda at=at: results.update({at: model.run(IMAGES[[at]])})) for at in range(6)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert_close({"y": np.concatenate([results[at]["y"] for at in range(6)])}, {"y": expected})


@pytest.mark.parametrize(
    "call",
    [
        "model.run(endless, progress=True)",
        "model.verify(model, inputs=endless, progress=True)",
        "model.explain(endless, progress=True)",
    ],
)
def test_ctrl_c_stops_long_work_and_clears_its_bar(call, counter):
    script = f"""import sys, tensorlathe
model = tensorlathe.open(sys.argv[1])
endless = {{"turns": 2**62, "x": [1, 2, 3, 4]}}
try:
    {call}
except KeyboardInterrupt:
    print("stopped", model.run(endless | {{"turns": 0}})["y"])"""
    with python(script, counter, stderr=subprocess.PIPE) as process:
        try:
            while (character := process.stderr.read(1)) != "%":
                assert character
            process.send_signal(signal.SIGINT)
            printed, bar = process.communicate(timeout=60)
        finally:
            process.kill()
    assert printed == "stopped [1. 2. 3. 4.]\n" and not bar.splitlines()[-1].strip()


def test_a_child_of_fork_runs_models(tmp_path):
    onnx.save(Graph("float[256,256] x", "y = MatMul(x, x)").model(), tmp_path / "model.onnx")
    script = """import multiprocessing, sys, numpy, tensorlathe
model = tensorlathe.open(open(sys.argv[1], "rb").read())
def corner(scale):
    return float(model.run(numpy.full((256, 256), scale), backend="cpu")["y"][0, 0])
corner(1)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(corner, [1, 2]).get(60))"""
    assert python(script, tmp_path / "model.onnx").communicate()[0] == "[256.0, 1024.0]\n"


def test_no_framework_is_imported(cnn, tmp_path):
    script = """import sys
before = set(sys.modules)
import tensorlathe
model = tensorlathe.open(sys.argv[1])
model.verify(model.convert(sys.argv[2], quantize="int8", calibration=[model.read_inputs(sys.argv[3])]))
print(*sorted({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names))"""
    np.save(tmp_path / "x.npy", IMAGES[:1])
    assert python(script, cnn, tmp_path / "q.tflite", tmp_path / "x.npy").communicate()[0] == "numpy tensorlathe\n"


def test_the_package_is_the_command_too():
    words = [sys.executable, "-m", "tensorlathe"]
    for arguments in (["inspect", ATTENTION], ["inspect", "missing.onnx"], ["--help"], ["convert"]):
        ours = subprocess.run([*words, *arguments], env=ENVIRONMENT, capture_output=True, text=True)
        theirs = command.spawn(*arguments)
        assert (ours.returncode, ours.stdout, ours.stderr) == (theirs.returncode, theirs.stdout, theirs.stderr)


@pytest.mark.usefixtures("built")
def test_serve_runs_until_ctrl_c():
    with python("import sys, tensorlathe; tensorlathe.serve(sys.argv[1])", ATTENTION, stderr=subprocess.PIPE) as server:
        try:
            assert b"<tensor-lathe" in urllib.request.urlopen(server.stdout.readline().strip()).read()
            server.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in server.communicate(timeout=60)[1]
        finally:
            server.kill()


@pytest.mark.filterwarnings("ignore::tensorlathe.TensorlatheWarning")
def test_each_listed_target_is_written_in_its_format(cnn, tmp_path):
    targets = [target for target in tensorlathe.targets() if not target.is_for_language_models]
    assert {target.extension for target in targets} >= {"tflite", "onnx", "pb", "mlir"}
    model = tensorlathe.open(cnn)
    # Where targets share an extension and a dialect, the first of them is the one that is written.
    formats = {}
    for target in targets:
        for dialect in target.dialects or [None]:
            formats.setdefault((target.extension, dialect), target.format)
    assert set(formats.values()) == {target.format for target in targets}
    for (extension, dialect), expected in formats.items():
        assert model.convert(tmp_path / f"result.{extension}", dialect=dialect).format == expected


def test_a_target_lists_its_options():
    targets = {target.format: target for target in tensorlathe.targets()}
    assert 17 in targets["onnx"].opsets
    assert targets["tflite"] == tensorlathe.Target("tflite", "tflite", opsets=(), dialects=(), can_quantize=True)
    assert not targets["graphdef"].can_quantize


def test_the_stub_fits_the_engine():
    words = [sys.executable, "-m", "mypy.stubtest", "tensorlathe._engine", "--mypy-config-file", "pyproject.toml"]
    environment = ENVIRONMENT | {"MYPYPATH": str(ROOT / "python")}
    done = subprocess.run(words, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
