"""How often `inspect --for` agrees with what TFLite Micro, Vela and XNNPACK really do with the corpus's operators.

The corpus is the published TFLite files, and our conversions for no runtime in particular, in float and quantized.
If a folder is named, those conversions are kept in it for the next run.
"""

import collections
import sys
import tempfile
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema

from devices import models, verdicts
from devices.forms import FORMS, FORMS_FOR_MICRO
from harness import command, corpus
from harness.cache import generated

PUBLISHED = """face_detection hand_landmarks palm_detection basic_pitch_tflite sparse_face
    selfie_segmentation face_attention okay_nabu micro_speech resnet8_int8 mnist_lstm person_detect"""
INTEGERS = [schema.TensorType.INT8, schema.TensorType.INT16]
JUDGES = {
    "micro": lambda path: (verdicts.refused_by_micro(path), None),
    "ethos-u": verdicts.left_by_vela,
    "xnnpack": verdicts.left_by_xnnpack,
}


def published():
    return [getattr(corpus, name)().model for name in PUBLISHED.split()]


def convert_into(folder):
    subjects = {name: models.cnn(name) for name in models.CNNS}
    subjects |= {f"{name}.{way}": models.small(name, way) for name in models.SMALL for way in models.FRAMEWORKS}
    for name, subject in subjects.items():
        command.succeed("convert", subject.path, "-o", folder / f"{name}.tflite", *subject.options)
        models.quantize(subject, None, folder / f"{name}.int8.tflite")
        if name.endswith(".onnx"):
            quantizing = ["--quantize", "int16x8", "--random-calibration", "4", "--backend", "cpu"]
            command.succeed("convert", subject.path, "-o", folder / f"{name}.int16.tflite", *quantizing)
    for name, graph in (FORMS | FORMS_FOR_MICRO).items():
        source = graph.case(folder).model
        command.succeed("convert", source, "-o", folder / f"form.{name}.tflite")
        if name in FORMS:
            quantizing = ["--quantize", "int8", "--random-calibration", "4", "--backend", "cpu"]
            command.succeed("convert", source, "-o", folder / f"form.{name}.int8.tflite", *quantizing)


def real_verdicts(profile, path):
    """What the runtime does, or the reason why it does not open the file at all."""

    def ask(_folder):
        try:
            return JUDGES[profile](path)
        except (RuntimeError, ValueError) as error:
            return str(error)

    return generated(ask, profile, path, Path(verdicts.__file__))


def compare(name, path, profile, counts):
    real = real_verdicts(profile, path)
    fit = command.inspect(path, "--for", profile)["fit"]
    if isinstance(real, str):
        foreseen = "as we say" if fit["refused"] else "which we do not say"
        print(f"{profile}: {name} does not open, {foreseen}: {' '.join(real.split())[-120:]}")
        return
    left, partitions = real
    model = verdicts.unpacked(path)
    graph = model.subgraphs[0]
    causes = {node["node"]: node["cause"] for node in fit["nodes"]}
    is_quantized = any(
        graph.tensors[index].type in INTEGERS for op in graph.operators for index in verdicts.listed(op.outputs)
    )
    count = counts[profile, "quantized" if is_quantized else "float"]
    disagreements = collections.Counter()
    for position, (node, operator) in enumerate(zip(verdicts.node_names(model), graph.operators, strict=True)):
        count[position in left, node in causes] += 1
        if (position in left) != (node in causes):
            disagreements[verdicts.op_name(model, operator), causes.get(node, "we say that it is taken")] += 1
    count["files"] += 1
    count["partitions"] += partitions == fit["partitions"]
    for (op, cause), number in disagreements.items():
        print(f"{profile}: {name}: wrong about {number} {op}: {cause}")
    if partitions not in (None, fit["partitions"]):
        print(f"{profile}: {name}: {partitions} partitions, and we count {fit['partitions']}")


def main():
    counts = collections.defaultdict(collections.Counter)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if sys.argv[1:] else scratch, "conversions")
        if not folder.exists():
            folder.mkdir(parents=True)
            convert_into(folder)
        for path in [*published(), *sorted(folder.glob("*.tflite"))]:
            named = verdicts.with_distinct_names(path, Path(scratch, "named.tflite"))
            for profile in JUDGES:
                compare(path.stem, named, profile, counts)
    print(
        "| Profile | Models | Files | Ops | Agreed | Not taken | Of those, foreseen | Files with the right partitions |"
    )
    shares = []
    for (profile, kind), count in sorted(counts.items()):
        agreed = count[True, True] + count[False, False]
        ops = agreed + count[True, False] + count[False, True]
        left = count[True, True] + count[True, False]
        shares.append(agreed / ops)
        partitions = "" if profile == "micro" else count["partitions"]
        figures = [kind, count["files"], ops, agreed, left, count[True, True], partitions]
        print(f"| `{profile}` | {' | '.join(map(str, figures))} |")
    assert min(shares) >= 0.95


if __name__ == "__main__":
    main()
