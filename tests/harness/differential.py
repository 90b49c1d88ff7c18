"""One random graph, in every direction."""

from onnx.reference import ReferenceEvaluator

from . import command
from .checks import assert_close, renamed
from .judges import judge_of

TARGETS = ("tflite", "onnx", "pb")


def check_directions(case, folder):
    """Converts a source to each target, and then its TFLite result. Says of each direction whether it converted."""
    judge = judge_of(case.model)
    expected = [judge.run(inputs) for inputs in case.input_sets]
    converted = {}
    for stem, source in (("result", case.model), ("again", folder / "result.tflite")):
        for target in TARGETS if source.exists() else ():
            result, direction = folder / f"{stem}.{target}", f"{source.suffix[1:]} to {target}"
            try:
                command.succeed("convert", source, "-o", result)
            except command.Refused as refusal:
                converted[direction] = str(refusal)
                continue
            converted[direction], runtime = True, judge_of(result)
            for inputs, outputs in zip(case.input_sets, expected, strict=True):
                actual = runtime.run(renamed(result, inputs))
                try:
                    assert_close(actual, renamed(result, outputs))
                except AssertionError:
                    if case.model.suffix != ".onnx" or "DFT" not in command.inspect(case.model)["ops"]:
                        raise
                    # ONNX Runtime's transform is inexact at lengths that are no power of two, so ONNX's own decides.
                    exact = ReferenceEvaluator(str(case.model)).run(None, inputs)
                    assert_close(actual, dict(zip(outputs, exact, strict=True)))
    return converted
