"""The arena of each published CNN, and of the small models from the other frameworks, judged by TFLite Micro."""

import pytest

from devices import arenas, models


@pytest.mark.parametrize("name", models.CNNS)
def test_of_a_cnn(name, tmp_path):
    arenas.check(models.cnn(name), tmp_path / "result.tflite")


@pytest.mark.parametrize("framework", ["onnx", "pytorch"])
@pytest.mark.parametrize("name", models.SMALL)
def test_of_a_small_model(name, framework, tmp_path):
    subject = models.small(name, framework)
    stated = arenas.converted(subject, tmp_path / "result.tflite")["arena_bytes"]
    assert stated <= 1.1 * arenas.need(tmp_path / "result.tflite", enough=stated)
