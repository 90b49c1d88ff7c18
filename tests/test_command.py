"""The command's options, and what it makes of files as people really have them."""

import shutil
import zipfile

import numpy as np
import onnx
import pytest
import tensorflow as tf

from cases.onnx_cases import GRAPHS, Graph
from cases.tensorflow_cases import FUNCTIONS, weights
from harness import ROOT, command
from harness.checks import Case, assert_close, check_everything, random_inputs
from harness.judges import judge_of

SAMPLES = ROOT / "static" / "samples"
EDGES = SAMPLES / "edges.pb"
ATTENTION = SAMPLES / "attention.onnx"


def refusal(*args):
    with pytest.raises(command.Refused) as caught:
        command.succeed(*args)
    return str(caught.value)


def saved(graph, folder):
    onnx.save(graph.model(), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.fixture
def shapes(tmp_path):
    shutil.unpack_archive(SAMPLES / "shapes.zip", tmp_path)
    return tmp_path / "shapes"


def test_inspect():
    report = command.inspect(EDGES, "--shape", "image=n,h,w,3")
    assert report["format"] == "graphdef" and report["ops"]["Conv2D"] == 2
    assert {"name": "blur", "dtype": "float32", "shape": ["n", "(h+1)/2", "(w+1)/2", 1]} in report["values"]
    assert "image  float32[batch,d1,d2,3]" in command.succeed("inspect", EDGES).stdout


def test_format_is_told_by_content(shapes, tmp_path):
    files = {
        "graphdef": EDGES,
        "onnx": ATTENTION,
        "tflite": SAMPLES / "denoiser.tflite",
        "savedmodel": SAMPLES / "shapes.zip",
    }
    for format, path in files.items():
        assert command.inspect(shutil.copy(path, tmp_path / "model.ONNX"))["format"] == format
    assert command.inspect(shapes / "saved_model.pb") == command.inspect(shapes)


@pytest.mark.parametrize(
    "rename",
    [lambda name: name, lambda name: f"my model/1/{name}", lambda name: name.replace("/", "\\"), str.upper],
    ids=["flat", "nested", "backslashes", "upper case"],
)
def test_zipped_folder(rename, shapes, tmp_path):
    with zipfile.ZipFile(tmp_path / "model.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in filter(lambda path: path.is_file(), shapes.rglob("*")):
            archive.write(path, rename(path.relative_to(shapes).as_posix()))
        archive.writestr("__MACOSX/._saved_model.pb", "resource fork")
    inputs = random_inputs({"image": [2, 32, 32, 1]})
    assert_close(command.run(tmp_path / "model.zip", inputs, "cpu")[0], judge_of(shapes).run(inputs))


def test_cutting(tmp_path):
    options = ["--inputs", "blur:0", "--outputs", "sobel,edges", "--shape", "blur=1,5,6,1"]
    command.succeed("convert", EDGES, "-o", tmp_path / "cut.onnx", *options)
    inputs = random_inputs({"blur": [1, 5, 6, 1]})
    with judge_of(EDGES).session() as session:
        expected = session.run({"sobel": "sobel:0", "edges": "edges:0"}, {"blur:0": inputs["blur"]})
    assert_close(judge_of(tmp_path / "cut.onnx").run(inputs), expected)
    command.succeed("verify", EDGES, tmp_path / "cut.onnx", *options)
    assert 'no tensor named "nowhere"' in refusal("inspect", EDGES, "--outputs", "nowhere")
    assert 'no input "x"; it has [image]' in refusal("inspect", EDGES, "--shape", "x=1")


def test_renaming(tmp_path):
    options = ["--rename", "image=picture", "--shape", "image=1,9,9,3"]
    command.succeed("convert", EDGES, "-o", result := tmp_path / "result.onnx", *options)
    assert [(port.name, port.shape) for port in judge_of(result).session.get_inputs()] == [("picture", [1, 9, 9, 3])]
    command.succeed("verify", EDGES, result, *options)
    assert 'no input or output "photo"' in refusal("inspect", EDGES, "--rename", "photo=picture")


def test_signatures_variables_and_output_order(tmp_path):
    module = tf.Module()
    spec = tf.TensorSpec([None, 3], name="x")
    module.kernel = tf.Variable(weights(3, 2))
    module.count = tf.Variable(0.0)
    inner = tf.function(lambda x: x @ module.kernel)
    signatures = {
        "serving_default": tf.function(lambda x: [inner(x) * float(k) for k in range(1, 13)]),
        "negated": tf.function(lambda x: {"y": -inner(x)}),
        "counting": tf.function(lambda x: x + module.count.assign_add(1.0)),
    }
    model = tmp_path / "model"
    tf.saved_model.save(module, model, {key: f.get_concrete_function(spec) for key, f in signatures.items()})
    inputs = random_inputs({"x": [4, 3]})
    judge, _ = check_everything(Case(model, [inputs]), tmp_path)
    assert judge.outputs == [f"output_{k}" for k in range(12)]
    assert_close(command.run(model, inputs, "cpu", "--signature", "negated")[0], {"y": -inputs["x"] @ weights(3, 2)})
    assert len(command.inspect(model, "--signature", "counting")["state"]) == 1
    assert "counting, negated, serving_default" in refusal("inspect", model, "--signature", "other")


def test_external_data(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load(ATTENTION), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    inputs = {"tokens": np.array([[5, 9, 2]])}
    assert_close(command.run(path, inputs, "cpu")[0], judge_of(ATTENTION).run(inputs))
    (tmp_path / "weights.bin").unlink()
    assert "weights.bin is missing" in refusal("inspect", path)
    path.write_bytes(path.read_bytes().replace(b"weights.bin", b"../hts.bin."))
    assert "lies outside the model's folder" in refusal("inspect", path)


def test_a_name_shared_by_two_dimensions_is_not_trusted(tmp_path):
    model = saved(
        Graph("float[n] a, float[n] b", "s = Shape(b) c = ConstantOfShape(s) y = Concat<axis = 0>(a, c)"), tmp_path
    )
    inputs = random_inputs({"a": [2], "b": [5]})
    for target in ("onnx", "tflite"):
        command.succeed("convert", model, "-o", tmp_path / f"result.{target}")
        assert judge_of(tmp_path / f"result.{target}").run(inputs)["y"].shape == (7,)


def test_every_op_in_the_way_is_listed_and_nothing_is_written(tmp_path):
    model = saved(
        Graph("float[2,2] x", "a = my.Swirl(x) b = StringNormalizer(a) c = Relu(x) y = my.Swirl(c)"), tmp_path
    )
    (tmp_path / "old.tflite").write_text("old")
    message = refusal("convert", model, "-o", tmp_path / "old.tflite")
    assert 'my.Swirl at "a", "y"' in message and 'StringNormalizer at "b"' in message and "model.onnx" in message
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "old.tflite"]
    assert (tmp_path / "old.tflite").read_text() == "old"
    assert {"name": "c", "dtype": "float32", "shape": [2, 2]} in command.inspect(model)["values"]
    command.succeed("convert", model, "-o", tmp_path / "old.tflite", "--outputs", "c")


def test_verify(tmp_path):
    broken = saved(Graph("float[4,8] a, float[4,2] b", "y = Add(a, b)"), tmp_path)
    assert 'error: "y": Add: [4,8] and [4,2] do not broadcast' in refusal("verify", broken)
    assert "0 errors" in command.succeed("verify", ATTENTION).stdout
    model = onnx.load(ATTENTION)
    gain = next(weight for weight in model.graph.initializer if weight.name == "gain")
    gain.raw_data = np.float32(9).tobytes() + gain.raw_data[4:]
    onnx.save(model, tmp_path / "spoiled.onnx")
    assert "DIFFERS" in refusal("verify", ATTENTION, tmp_path / "spoiled.onnx")


def test_arrays_in_any_order_of_bytes_and_axes(tmp_path):
    image = random_inputs({"image": [1, 8, 9, 3]})["image"]
    np.savez_compressed(tmp_path / "in.npz", image=np.asfortranarray(image.astype(">f4")))
    command.succeed("run", EDGES, "--input", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert_close(dict(np.load(tmp_path / "out.npz")), judge_of(EDGES).run({"image": image}))
    for arrays, cause in (
        ({"image": image[0]}, "must be float32[batch,"),
        ({"image": image.astype(float)}, "not float64"),
        ({"x": image}, 'no input "x"'),
    ):
        np.savez(tmp_path / "in.npz", **arrays)
        assert cause in refusal("run", EDGES, "--input", tmp_path / "in.npz", "-o", tmp_path / "out.npz")


def test_text_form_runs_to_the_same_results(tmp_path):
    case = FUNCTIONS["sizes_from_data"].frozen_graph(tmp_path)
    for model, inputs in ((case.model, case.input_sets[1]), (ATTENTION, {"tokens": np.array([[5, 9, 2]])})):
        command.succeed("convert", model, "-o", tmp_path / "text.mlir", "--dialect", "prim")
        assert_close(command.run(tmp_path / "text.mlir", inputs, "cpu")[0], judge_of(model).run(inputs))


def test_opt(tmp_path):
    block = FUNCTIONS["residual_block"].frozen_graph(tmp_path).model
    command.succeed("convert", block, "-o", tmp_path / "text.mlir", "--dialect", "prim")
    fused = command.succeed("opt", tmp_path / "text.mlir", "--passes", "recognize,fuse").stdout
    assert "prim.pad" in (tmp_path / "text.mlir").read_text() and "prim.pad" not in fused
    assert 'no pass "polish"' in refusal("opt", tmp_path / "text.mlir", "--passes", "polish")


def test_results_are_compact(tmp_path):
    def ops(model, target):
        command.succeed("convert", model, "-o", tmp_path / f"result.{target}")
        return command.inspect(tmp_path / f"result.{target}")["ops"]

    block = FUNCTIONS["residual_block"].frozen_graph(tmp_path).model
    assert ops(block, "onnx")["Transpose"] == 2
    assert ops(block, "tflite") == {
        "CONV_2D": 3,
        "MEAN": 1,
        "LOGISTIC": 1,
        "MUL": 1,
        "ADD": 1,
        "ELU": 1,
        "CONCATENATION": 1,
    }
    assert ops(GRAPHS["channels_last_input"].case(tmp_path).model, "tflite") == {"CONV_2D": 1, "TRANSPOSE": 1}


@pytest.mark.parametrize(
    "args",
    [
        ["frobnicate"],
        ["convert", EDGES],
        ["convert", EDGES, "-o", "x.txt"],
        ["convert", EDGES, "-o", "x.onnx", "--opset", "3"],
        ["inspect", EDGES, "--shape", "image=1,,3"],
    ],
)
def test_bad_usage_exits_with_2(args):
    assert command.call(*args).returncode == 2


def test_the_source_is_never_overwritten(tmp_path):
    model = shutil.copy(ATTENTION, tmp_path)
    assert "one of the inputs" in refusal("convert", model, "-o", model)
    assert (tmp_path / "attention.onnx").read_bytes() == ATTENTION.read_bytes()
