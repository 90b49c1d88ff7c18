"""The scaling of pictures that a model suggests. Each model here was made, or is documented, to take a known one."""

import re
import warnings

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from PIL import Image

import tensorlathe
from cases.onnx_cases import Graph, floats
from harness import command, corpus, real_inputs
from harness.judges import judge_of

MEANS = [123.675, 116.28, 103.53]
DEVIATIONS = [58.395, 57.12, 57.375]
#: The mean and the deviation of each scaling but the default.
SCALINGS = {"-1 to 1": ([127.5], [127.5]), "0 to 255": ([0], [1]), "ImageNet": (MEANS, DEVIATIONS), None: ([0], [255])}


@pytest.fixture(scope="module")
def picture(tmp_path_factory):
    path = tmp_path_factory.mktemp("picture") / "a.png"
    Image.fromarray(real_inputs.crops(1, 32, 32, 0)[0]).save(path)
    return path


def suggestion(model, picture, **options):
    """The name of the scaling whose flags the warning gives, or None if there is no warning."""
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        tensorlathe.open(model).read_inputs(picture, **options)
    flags = re.search(r"use --mean (\S+) --std (\S+)\.", " ".join(str(warning.message) for warning in said))
    numbers = flags and tuple([float(word) for word in group.split(",")] for group in flags.groups())
    return flags and next(name for name, scaling in SCALINGS.items() if scaling == numbers)


def scaled(name, count=64):
    mean, deviation = SCALINGS[name]
    return np.float32((real_inputs.crops(count, 32, 32, 1) - np.float32(mean)) / deviation)


PUBLISHED = {corpus.emotions: "-1 to 1", corpus.ppocr_cls: "-1 to 1", corpus.ppocr_det: "ImageNet"}
PUBLISHED |= {corpus.face_detection: "-1 to 1", corpus.selfie_segmentation: None, corpus.palm_detection: None}
if corpus.LOCAL:
    PUBLISHED |= {corpus.resnet8: "0 to 255", corpus.resnet8_int8: "0 to 255", corpus.person_detect: "-1 to 1"}


@pytest.mark.parametrize("make", PUBLISHED)
def test_published_models(make, picture):
    assert suggestion(make().model, picture) == PUBLISHED[make]


def test_the_command_keeps_its_default_and_warns_until_one_is_chosen(picture, tmp_path):
    model = Graph("float[1,32,32,3] x", floats("top", 255) + "y = Div(x, top)").case(tmp_path).model
    output = tmp_path / "out.npz"
    for words in (["explain", "-o", output], ["verify"], ["run", "-o", output]):
        assert "use --mean 0 --std 1." in command.succeed(*words, model, "--input", picture, "--backend=cpu").stderr
    np.testing.assert_allclose(np.load(output)["y"][0], np.asarray(Image.open(picture)) / 255**2, rtol=1e-5)
    assert suggestion(model, picture, std=255) is None and suggestion(model, picture, fit="crop") == "0 to 255"


STEMS = {
    "EfficientNet": (
        lambda: [keras.layers.Rescaling(1 / 255), keras.layers.Normalization(mean=0.45, variance=0.05)],
        "0 to 255",
    ),
    "MobileNetV3": (lambda: [keras.layers.Rescaling(1 / 127.5, -1)], "0 to 255"),
    "ConvNeXt": (lambda: [keras.layers.Normalization(mean=MEANS, variance=np.square(DEVIATIONS))], "0 to 255"),
    "undoing a centring": (lambda: [keras.layers.Rescaling(0.5, 0.5)], "-1 to 1"),
    "from shares": (lambda: [keras.layers.Normalization(mean=0.45, variance=0.05)], None),
    "untrained": (lambda: [keras.layers.ZeroPadding2D(3)], None),
}


def stem(*first_layers):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv2D(16, 3, strides=2), keras.layers.BatchNormalization(momentum=0), keras.layers.ReLU()]
    return keras.Sequential([keras.Input([32, 32, 3]), *first_layers, *layers])


@pytest.mark.parametrize("name", STEMS)
def test_a_rescaling_layer(name, picture, tmp_path):
    layers, scaling = STEMS[name]
    stem(*layers()).save(path := tmp_path / "model.keras")
    assert suggestion(path, picture) == scaling


@pytest.mark.parametrize("scaling", SCALINGS)
def test_the_statistics_of_a_batch_norm(scaling, picture, tmp_path):
    model = stem()
    model(scaled(scaling), training=True)
    model.save(path := tmp_path / "model.keras")
    assert suggestion(path, picture) == scaling


def test_statistics_that_are_not_of_pictures_suggest_nothing(picture, tmp_path):
    model = stem()
    model(np.random.default_rng(0).normal(5, 10, [64, 32, 32, 3]), training=True)
    model.save(path := tmp_path / "model.keras")
    assert suggestion(path, picture) is None


def test_onnx_metadata(picture, tmp_path):
    model = Graph("float[1,3,32,32] x", "y = Relu(x)").model()
    onnx.helper.set_model_props(model, {"Image.NominalPixelRange": "Normalized_1_1"})
    onnx.save(model, path := tmp_path / "model.onnx")
    assert suggestion(path, picture) == "-1 to 1"


def calibrated(scaling, dtype, path):
    function = tf.function(lambda x: tf.nn.avg_pool2d(x, 2, 2, "VALID"))
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [function.get_concrete_function(tf.TensorSpec([1, 32, 32, 3]))]
    )
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample[None]] for sample in scaled(scaling))
    converter.inference_input_type = dtype
    path.write_bytes(converter.convert())
    return path


@pytest.mark.parametrize(("scaling", "dtype"), [*((name, tf.int8) for name in SCALINGS), ("-1 to 1", tf.float32)])
def test_the_range_of_a_quantized_input(scaling, dtype, picture, tmp_path):
    assert suggestion(calibrated(scaling, dtype, tmp_path / "model.tflite"), picture) == scaling


def test_a_quantized_uint8_input_takes_levels_unless_they_are_scaled(picture, tmp_path):
    path = calibrated("ImageNet", tf.uint8, tmp_path / "model.tflite")
    ((name, detail),) = judge_of(path).input_details.items()
    scale, zero_point = detail["quantization"]
    model = tensorlathe.open(path)
    levels = np.asarray(Image.open(picture))
    assert suggestion(path, picture) is None
    np.testing.assert_array_equal(model.read_inputs(picture)[name][0], levels)
    np.testing.assert_array_equal(model.read_inputs(picture, std=1)[name][0], levels)
    found = model.read_inputs(picture, mean=MEANS, std=DEVIATIONS)[name][0]
    np.testing.assert_allclose(found, (levels - np.float32(MEANS)) / DEVIATIONS / scale + zero_point, atol=0.51)
