"""Published models, through the command."""

from pathlib import Path

import pytest

from harness import command, corpus
from harness.checks import assert_close, check_conversion, check_everything
from harness.judges import judge_of


def bytes_in(path):
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


@pytest.fixture(autouse=True)
def growth_is_told_of():
    def check(args, done):
        if args[0] == "convert" and done.returncode == 0:
            has_grown = bytes_in(Path(args[3])) > 1.1 * bytes_in(Path(args[1]))
            assert not has_grown or "times the size of its source" in done.stderr

    command.listeners.append(check)
    yield
    command.listeners.clear()


@pytest.mark.parametrize("make", corpus.FIRST_ROAD + corpus.OTHERS)
def test_model(make, tmp_path):
    case = make()
    check_everything(case, tmp_path)
    for target in ("tflite", "onnx"):
        verdict = command.succeed("verify", case.model, tmp_path / f"result.{target}", *case.options).stdout
        assert "The models agree" in verdict


@pytest.mark.parametrize("target", ["tflite", "onnx"])
@pytest.mark.parametrize("make", [corpus.piper, corpus.ppocr_det])
def test_conversion(make, target, tmp_path):
    case = make()
    judge = judge_of(case.model)
    check_conversion(case, judge, [judge.run(inputs) for inputs in case.input_sets], tmp_path / f"result.{target}")


@pytest.mark.parametrize("make", [corpus.basic_pitch_saved_model, corpus.basic_pitch_tflite, corpus.basic_pitch_onnx])
def test_an_ill_conditioned_model(make, tmp_path):
    """The three files that its authors publish differ from each other by 1e-3."""
    case = make()
    expected = judge_of(case.model).run(case.input_sets[1])
    for result in (tmp_path / "result.tflite", tmp_path / "result.onnx"):
        command.succeed("convert", case.model, "-o", result)
        assert_close(judge_of(result).run(case.input_sets[1]), expected, tolerance=1e-3)
