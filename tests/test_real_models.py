"""Published models, through the command."""

import pytest

from harness import command, corpus
from harness.checks import check_everything


@pytest.mark.parametrize("make", corpus.FIRST_ROAD + corpus.OTHERS)
def test_model(make, tmp_path):
    case = make()
    check_everything(case, tmp_path)
    for target in ("tflite", "onnx"):
        verdict = command.succeed("verify", case.model, tmp_path / f"result.{target}", *case.options).stdout
        assert "The models agree" in verdict
