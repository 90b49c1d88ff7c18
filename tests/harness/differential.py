"""One random graph, in every direction."""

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
                assert_close(runtime.run(renamed(result, inputs)), renamed(result, outputs))
    return converted
