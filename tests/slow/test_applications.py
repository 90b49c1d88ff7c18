"""One model of each family in keras.applications, from its .keras file and from its SavedModel."""

import keras
import numpy as np
import pytest

from harness import command
from harness.checks import assert_close
from harness.judges import judge_of

FAMILIES = ["ConvNeXtTiny", "DenseNet121", "EfficientNetB0", "EfficientNetV2B0", "InceptionResNetV2", "InceptionV3"]
FAMILIES += ["MobileNet", "MobileNetV2", "MobileNetV3Small", "NASNetMobile", "ResNet50", "ResNet50V2", "VGG16"]
FAMILIES += ["VGG19", "Xception"]


@pytest.mark.parametrize("family", FAMILIES)
def test_family(family, tmp_path):
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, family)(
        weights=None, input_shape=(96, 96, 3), classes=10, classifier_activation=None
    )
    images = np.random.default_rng(0).uniform(0, 255, (10, 96, 96, 3)).astype(np.float32)
    # With untrained statistics the output would be constant.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(images[2:], training=True)
    expected = model(images[:2]).numpy()
    assert np.abs(expected[0] - expected[1]).max() > 1e-2 * np.abs(expected).max()
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "exported", verbose=False)
    for source in (tmp_path / "model.keras", tmp_path / "exported"):
        for result in (tmp_path / "result.tflite", tmp_path / "result.onnx"):
            command.succeed("convert", source, "-o", result)
            judge = judge_of(result)
            # In the deepest of these models, with random weights, rounding errors alone exceed 1e-4.
            assert_close(judge.run({judge.inputs[0]: images[:2]}), {judge.outputs[0]: expected}, tolerance=1e-3)
