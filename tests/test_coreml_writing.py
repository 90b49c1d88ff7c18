"""Conversion to Core ML. `coreml_packages` says how a package is judged where Core ML itself cannot run."""

import json
import zipfile

import numpy as np
import pytest
import tensorflow as tf

import app_models
import tensorlathe
import test_variables
from app_models import FLAGS, LABELS, pictures, scaled, write_onnx
from coreml_forms import computing_ops, operations, specification
from coreml_packages import check_form, converted, ct, in_order, ios_of, judge_operator_tests
from harness import command, onnx_operators
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of

FLOAT16 = ct.proto.MIL_pb2.FLOAT16


def weights(*shape):
    return np.random.default_rng(0).normal(0, shape[0] ** -0.5, shape).astype(np.float32)


def layer(folder, body="y = Relu(product)"):
    text = f"layer (float[rows, 128] x) => (float[rows, 256] y) {{ product = MatMul(x, w)  {body} }}"
    return write_onnx(folder / "layer.onnx", text, w=weights(128, 256))


def assert_like_source(package, source, specs, tolerance=1e-4):
    inputs = random_inputs(specs)
    expected = judge_of(source).run(inputs)
    for actual, (name, wanted) in zip(in_order(package, list(inputs.values())), expected.items(), strict=True):
        assert_close({name: actual.astype(wanted.dtype)}, {name: wanted}, tolerance)


def ops_in_float16(package):
    computing = [op for op in operations(specification(package)) if op.type not in ("const", "cast")]
    return {op.type for op in computing if op.outputs[0].type.tensorType.dataType == FLOAT16}


def bytes_of_weights(package):
    return (package / "Data" / "com.apple.CoreML" / "weights" / "weight.bin").stat().st_size


def test_float16_is_the_default_and_halves_the_weights(tmp_path):
    source = layer(tmp_path)
    package, warnings = converted(source, tmp_path)
    assert ops_in_float16(package) == {"linear", "relu"}
    assert bytes_of_weights(package) < 2.1 * 128 * 256
    assert "needs iOS 15" in warnings and "Core ML itself has not yet run" in warnings
    assert_like_source(package, source, {"x": [3, 128]}, 3e-3)
    command.succeed("verify", source, package, "--backend", "cpu")

    package, _ = converted(source, tmp_path, "--precision", "float32")
    assert not ops_in_float16(package)
    assert_like_source(package, source, {"x": [3, 128]})


@pytest.mark.parametrize(
    "body",
    [
        "square = Mul(product, product)  mean = ReduceMean<axes = [1]>(square)  y = Div(square, mean)",
        "large = Constant<value_float = 1e9>()  size = Abs(product)  huge = Mul(size, large)  y = Sqrt(huge)",
        "small = Constant<value_float = 0.02>()  less = Mul(product, small)  power = Exp(less)  y = Sqrt(power)",
    ],
    ids=["square", "constant", "exponential"],
)
def test_ops_that_would_overflow_stay_in_float32(body, tmp_path):
    source = layer(tmp_path, body)
    package, warnings = converted(source, tmp_path)
    assert "could overflow" in warnings and "linear" in ops_in_float16(package)
    assert_like_source(package, source, {"x": ([3, 128], np.float32, -500, 500)}, 2e-2)


@pytest.mark.parametrize(("epsilon", "is_native"), [("1e-6", True), ("1e-12", False)])
def test_an_rms_norm_holds_no_squares_in_float16(epsilon, is_native, tmp_path):
    body = f"""square = Mul(product, product)  mean = ReduceMean<axes = [1]>(square)
        epsilon = Constant<value_float = {epsilon}>()  guarded = Add(mean, epsilon)
        root = Sqrt(guarded)  y = Div(product, root)"""
    source = layer(tmp_path, body)
    package, warnings = converted(source, tmp_path)
    assert ("layer_norm" in ops_in_float16(package), "could overflow" not in warnings) == (is_native, is_native)
    for reach in (0.003, 5000):
        assert_like_source(package, source, {"x": ([3, 128], np.float32, -reach, reach)}, 2e-2)


@pytest.mark.parametrize(("offset", "ops"), [("2.0", ["batch_norm"]), ("1e-12", ["mul", "add"])])
def test_a_factor_and_an_offset_of_images_take_one_op_unless_that_is_an_epsilon(offset, ops, tmp_path):
    text = f"""affine (float[2, 4, 5, 6] x) => (float[2, 4, 5, 6] y)
        <float factor = {{-3}}, float offset = {{{offset}}}> {{
        product = Mul(factor, x)
        y = Add(product, offset)
    }}"""
    source = write_onnx(tmp_path / "affine.onnx", text)
    package, _ = converted(source, tmp_path)
    assert computing_ops(package) == ops
    assert_like_source(package, source, {"x": [2, 4, 5, 6]})


def text_model(folder):
    """A table that takes `int64`, a convolution with a batch norm, and rows that no block of 32 divides."""
    text = """words (int64[1, 6] "tokens:0") => (float[1, 6, 64] y) {
        rows = Gather(table, "tokens:0")
        channels = Transpose<perm = [0, 2, 1]>(rows)
        filtered = Conv(channels, filter)
        normal = BatchNormalization(filtered, scale, offset, offset, scale)
        steps = Transpose<perm = [0, 2, 1]>(normal)
        hidden = Relu(steps)
        wide = MatMul(hidden, up)
        active = Tanh(wide)
        y = MatMul(active, down)
    }"""
    arrays = {"table": 20 * weights(400, 64), "filter": weights(48, 64, 1), "up": weights(48, 256)}
    arrays |= {"down": weights(256, 64), "scale": 1 + weights(48) ** 2, "offset": weights(48)}
    return write_onnx(folder / "words.onnx", text, **arrays), sum(array.size for array in arrays.values())


@pytest.mark.parametrize("precision", [[], ["--precision", "float32"]], ids=["float16", "float32"])
@pytest.mark.parametrize(("mode", "ios", "bits", "tolerance"), [("int8-weights", 16, 9.2, 3e-2), ("int4", 18, 6, 0.3)])
def test_weights_are_quantized_in_one_step(mode, ios, bits, tolerance, precision, tmp_path):
    source, count = text_model(tmp_path)
    np.save(tmp_path / "tokens.npy", np.random.default_rng(0).integers(0, 400, (40, 1, 6)))
    options = ["--quantize", mode, "--calibration", tmp_path / "tokens.npy", "--report", tmp_path / "report.json"]
    package, warnings = converted(source, tmp_path, *options, "--backend", "cpu", *precision)
    assert ios_of(package) == ios and "stored as floats" not in warnings
    assert bytes_of_weights(package) < bits / 8 * count
    assert_like_source(package, source, {"tokens:0": ([1, 6], np.int64, 0, 400)}, tolerance)
    assert json.loads((tmp_path / "report.json").read_text())["samples"] == 40


def test_quantizing_to_float16_and_to_a_size(tmp_path):
    source, count = text_model(tmp_path)
    package, _ = converted(source, tmp_path, "--quantize", "float16")
    assert ios_of(package) == 15 and bytes_of_weights(package) < 2.1 * count
    assert_like_source(package, source, {"tokens:0": ([1, 6], np.int64, 0, 400)}, 5e-3)
    result = tensorlathe.open(source).convert(tmp_path / "small.mlpackage", max_size=count)
    check_form(result.path)
    assert 0.7 * count < sum(path.stat().st_size for path in result.path.rglob("*") if path.is_file()) <= count


@pytest.mark.parametrize(("mode", "ios", "bits"), [("dynamic", 16, 8), ("int4", 18, 4)])
def test_quantized_weights_keep_their_encoding(mode, ios, bits, tmp_path):
    source = tmp_path / "quantized.tflite"
    command.succeed("convert", layer(tmp_path), "-o", source, "--quantize", mode, "--backend", "cpu")
    package, _ = converted(source, tmp_path, "--precision", "float32")
    assert ios_of(package) == ios
    assert bytes_of_weights(package) < (bits + 1.5) / 8 * 128 * 256
    # LiteRT also rounds the activations that meet such weights.
    assert_like_source(package, source, {"x": [3, 128]}, 2e-2)
    package, warnings = converted(source, tmp_path, "--ios", 15)
    assert ios_of(package) == 15 and f"their encoding needs iOS {ios}" in warnings


@pytest.mark.parametrize("ios", [15, 16, 17, 18, 26])
def test_the_version_that_is_asked_for(ios, tmp_path):
    package, warnings = converted(layer(tmp_path), tmp_path, "--ios", ios)
    assert ios_of(package) == ios and f"needs iOS {ios}" in warnings


def test_free_sizes_become_ranges(tmp_path):
    source = layer(tmp_path)
    for options, bounds in [(["--bound", "rows=2:9"], (2, 9)), ([], (1, 4096))]:
        package, warnings = converted(source, tmp_path, *options)
        array = specification(package).description.input[0].type.multiArrayType
        assert [(size.lowerBound, size.upperBound) for size in array.shapeRange.sizeRanges] == [bounds, (128, 128)]
        assert list(array.shape) == [bounds[0], 128]
        assert ("give their real bounds" in warnings) == (not options)
        assert_like_source(package, source, {"x": [7, 128]}, 3e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--bound", "columns=1:8"], r'no free size "columns" to bound; it has \[rows'),
        (["--bound", "rows=8:1"], "cannot go from 8 to 1"),
        (["--ios", "14"], "iOS"),
        (["--quantize", "int8"], "int8 quantizes activations, .* Core ML"),
        (["--quantize", "dynamic"], "dynamic quantizes activations"),
        (["--quantize", "int16x8"], "int16x8 quantizes activations"),
        (["--quantize", "int4", "--ios", "17"], "int4 needs iOS 18"),
        (["--quantize", "int8-weights", "--ios", "15"], "int8-weights needs iOS 16"),
        (["--quantize", "float16", "--precision", "float32"], "no float16 weights"),
    ],
)
def test_wrong_options_are_explained(options, message, tmp_path):
    with pytest.raises(command.Refused, match=message):
        converted(layer(tmp_path), tmp_path, *options)


@pytest.mark.parametrize("body", [test_variables.accumulate, test_variables.swap])
def test_variables_become_state_and_start_from_their_values(body, tmp_path):
    source = test_variables.save(body, tmp_path / "saved")
    package, _ = converted(source, tmp_path)
    assert ios_of(package) == 18 and specification(package).description.state
    model = tensorlathe.open(package)
    function = tf.saved_model.load(source).signatures["serving_default"]
    for inputs in test_variables.CALLS:
        assert_close(model.run(inputs, backend="cpu"), {"y": function(**inputs)["y"].numpy()}, 1e-2)

    package, warnings = converted(source, tmp_path, "--ios", 17)
    assert not specification(package).description.state and "for the app to carry over" in warnings


def test_a_classifier_of_pictures(tmp_path):
    source = app_models.classifier(tmp_path)
    (tmp_path / "labels.txt").write_text("\n".join(LABELS), encoding="utf-8")
    options = ["--labels", tmp_path / "labels.txt", "--description", "Tells colours", "--pixels", "uint8", *FLAGS]
    package, _ = converted(source, tmp_path, *options)
    model = specification(package)
    picture = model.description.input[0].type.imageType
    assert (picture.width, picture.height, picture.colorSpace) == (16, 16, picture.RGB)
    assert model.description.metadata.shortDescription == "Tells colours"
    assert model.description.predictedProbabilitiesName == "scores"
    assert all(label.encode() in model.mlProgram.SerializeToString() for label in LABELS)
    for levels in pictures()[:, None]:
        expected = judge_of(source).run({"image": scaled(levels)})["scores"]
        np.testing.assert_allclose(in_order(package, [levels.transpose(0, 3, 1, 2)])[0], expected, atol=5e-3)
    command.succeed("verify", source, package, "--backend", "cpu", "--scaled-inside", *FLAGS)


def test_seven_axes_become_five_and_int64_becomes_int32(tmp_path):
    text = """limits (float[2, 3, 8, 12] x, int64[2] rows) => (float[2, 288] y, int64[2] best)
        <int64[7] split = {2, 3, 2, 4, 2, 2, 3}, int64[2] flat = {2, 288}> {
        parts = Reshape(x, split)
        mixed = Transpose<perm = [0, 6, 2, 5, 1, 4, 3]>(parts)
        joined = Reshape(mixed, flat)
        y = Gather(joined, rows)
        best = ArgMax<axis = 1, keepdims = 0>(y)
    }"""
    source = write_onnx(tmp_path / "limits.onnx", text)
    package, warnings = converted(source, tmp_path)
    assert '"best" is int32 in the result' in warnings
    assert_like_source(package, source, {"x": [2, 3, 8, 12], "rows": ([2], np.int64, -2, 2)})
    command.succeed("verify", source, package, "--backend", "cpu")


def test_norms_and_shuffles_take_one_op_each(tmp_path):
    text = """fused (float[2, 4, 5, 6] x) => (float[2, 8, 6] y, float[2, 2, 6, 5] a, float[2, 2, 6, 5] b)
        <int64[5] groups = {2, 2, 4, 5, 6}, int64[4] whole = {2, 8, 5, 6}> {
        each = InstanceNormalization(x, scale, offset)
        all = BatchNormalization(x, scale, offset, offset, scale)
        joined = Concat<axis = 1>(each, all)
        grouped = Reshape(joined, groups)
        dealt = Transpose<perm = [0, 2, 1, 3, 4]>(grouped)
        shuffled = Reshape(dealt, whole)
        y = ReduceL2<axes = [2], keepdims = 0>(shuffled)
        turned = Transpose<perm = [0, 1, 3, 2]>(x)
        first, second = Split<axis = 1>(turned)
        a = Sigmoid(first)
        b = Exp(second)
    }"""
    source = write_onnx(tmp_path / "fused.onnx", text, scale=np.float32([1, 2, 3, 4]), offset=weights(4))
    package, _ = converted(source, tmp_path)
    wanted = ["batch_norm", "concat", "exp", "instance_norm", "reduce_l2_norm", "sigmoid", "split", "transpose"]
    assert sorted(computing_ops(package)) == wanted
    assert_like_source(package, source, {"x": [2, 4, 5, 6]})


def test_an_op_that_core_ml_lacks_is_refused_by_name(tmp_path):
    text = "g (float[4] x) => (float[n] y) { [distinct] y = Unique(x) }"
    with pytest.raises(command.Refused, match='"distinct"'):
        converted(write_onnx(tmp_path / "unique.onnx", text), tmp_path)
    assert not (tmp_path / "result.mlpackage").exists()


@pytest.mark.parametrize("op", ["If", "Loop", "Scan", "LSTM", "NonMaxSuppression", "TopK", "Mod", "ConvTranspose"])
def test_some_operator_tests(op, tmp_path):
    assert judge_operator_tests(onnx_operators.by_op()[op], tmp_path)[0] > 0


def test_a_zip_holds_what_the_folder_holds(tmp_path):
    source = layer(tmp_path)
    package, _ = converted(source, tmp_path)
    command.succeed("convert", source, "-o", tmp_path / "result.mlpackage.zip")
    archive = zipfile.ZipFile(tmp_path / "result.mlpackage.zip")
    files = {path.relative_to(package).as_posix(): path.read_bytes() for path in package.rglob("*") if path.is_file()}
    assert {name: archive.read(name) for name in archive.namelist()} == files


def test_python(tmp_path):
    source = tensorlathe.open(layer(tmp_path))
    result = source.convert(tmp_path / "net.mlpackage", ios=17, precision="float32", bounds={"rows": (1, 5)})
    check_form(result.path)
    assert (result.format, ios_of(result.path), computing_ops(result.path)) == ("coreml", 17, ["linear", "relu"])
    assert source.verify(result, backend="cpu").passed
    assert '"net.mlpackage"' in result.snippets()["swift"]
    compile(result.snippets()["python"], "snippet", "exec")
    loaded = ct.models.MLModel(str(result.path), skip_model_load=True)
    assert source.verify(tensorlathe.open(loaded), backend="cpu").passed
