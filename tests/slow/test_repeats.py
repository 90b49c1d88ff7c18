"""The frozen MobileNetV2, through the tests that take its SavedModel."""

import pytest

import test_page
import test_quantize
import test_stablehlo_models
from harness import corpus


@pytest.mark.parametrize("backend", test_page.RAN_ON)
def test_in_the_page(backend, app, tmp_path):
    test_page.test_drop_convert_check_download(corpus.mobilenet_frozen, backend, app, tmp_path)


@pytest.mark.parametrize("target", test_quantize.TARGETS)
def test_quantized(target, tmp_path):
    test_quantize.test_each_mode_runs_in_its_runtime(corpus.mobilenet_frozen, target, tmp_path)


def test_in_jax(tmp_path):
    test_stablehlo_models.test_a_real_model_runs_in_jax(corpus.mobilenet_frozen, tmp_path)
