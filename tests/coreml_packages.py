"""Judges a package that we wrote: its form by coremltools, and its values by our reader, which PyTorch has judged."""

import functools
import logging
import os
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np

logging.getLogger("coremltools").setLevel(logging.CRITICAL)

import coremltools as ct  # noqa: E402
from coremltools.converters.mil.frontend.milproto import load as loader  # noqa: E402
from coremltools.converters.mil.mil import types  # noqa: E402

from coreml_forms import forms, operations, specification  # noqa: E402
from harness import command, onnx_operators  # noqa: E402
from pytorch import coreml_cases  # noqa: E402

#: The types that Core ML computes with, and those that only weights and a classifier's labels have.
ELEMENT_TYPES = {"FLOAT32", "FLOAT16", "INT32", "BOOL", "STRING"}


@functools.cache
def proven_forms() -> set[str]:
    """The forms of ops that our reader has been judged on by PyTorch."""
    return set().union(*map(forms, coreml_cases.all_packages()))


def all_ops(block):
    for op in block.operations:
        yield op
        for inner in op.blocks:
            yield from all_ops(inner)


def check_form(package: Path) -> None:
    """coremltools opens the package, and infers each op's type again. Its loader fails where ours contradicts that."""
    model = ct.models.MLModel(str(package), skip_model_load=True)
    spec = model.get_spec()
    program = loader.load(spec, spec.specificationVersion, model.weights_dir)
    written = {op.outputs[0].name: op for op in operations(spec) if op.outputs}
    assert len(written) == len([op for op in operations(spec) if op.outputs]), "two values have one name"
    for op in all_ops(program.functions["main"]):
        if op.op_type in ("const", "coreml_update_state") or op.op_type.startswith("constexpr_"):
            continue
        ours = written[op.outputs[0].name]
        # coremltools fills in defaults, which Core ML's own parser does not.
        assert {name for name in op.inputs if not name.startswith("_")} == set(ours.inputs), op
        for value, declared in zip(op.outputs, ours.outputs, strict=True):
            assert re.fullmatch("[A-Za-z][A-Za-z0-9_]*", declared.name)
            if declared.type.HasField("tensorType"):
                tensor = declared.type.tensorType
                assert ct.proto.MIL_pb2.DataType.Name(tensor.dataType) in ELEMENT_TYPES, op
                assert tensor.rank <= 5, op
                assert value.sym_type is types.str or tensor.dataType == types.BUILTIN_TO_PROTO_TYPES[value.dtype], op
    check_description(spec, program.functions["main"])
    unproven = forms(package) - proven_forms()
    assert not unproven, f"PyTorch has not judged our reading of {sorted(unproven)}"


def check_description(spec, function) -> None:
    description = spec.description
    features = [*description.input, *description.state]
    assert [feature.name for feature in features] == list(function.inputs)
    assert [feature.name for feature in description.output] == [value.name for value in function.outputs]
    values = [*function.inputs.values(), *function.outputs]
    for feature, value in zip([*features, *description.output], values, strict=True):
        if feature.type.HasField("multiArrayType"):
            array = feature.type.multiArrayType
            declared = ct.proto.FeatureTypes_pb2.ArrayFeatureType.ArrayDataType.Name(array.dataType)
            assert declared == ct.proto.MIL_pb2.DataType.Name(types.BUILTIN_TO_PROTO_TYPES[value.dtype])
            sizes = zip(array.shape, value.shape, strict=bool(array.shape))
            assert all(size == inferred for size, inferred in sizes if isinstance(inferred, int)), feature


def converted(source: Path, folder: Path, *options: object) -> tuple[Path, str]:
    """The package, whose form has been checked, and what the conversion warned of."""
    package = folder / "result.mlpackage"
    warnings = command.succeed("convert", source, "-o", package, *options).stderr
    check_form(package)
    return package, warnings


def ios_of(package: Path) -> int:
    return {6: 15, 7: 16, 8: 17, 9: 18, 10: 26}[specification(package).specificationVersion]


def keep(package: Path, inputs: dict, outputs: dict) -> None:
    """Saves a run for `macos/predict.py`, under the name of its test."""
    (kept := Path(os.environ["TENSORLATHE_KEEP_PACKAGES"])).mkdir(parents=True, exist_ok=True)
    test = re.sub(r"\W+", "_", os.environ["PYTEST_CURRENT_TEST"].split("::")[-1])
    case = Path(tempfile.mkdtemp(prefix=test, dir=kept))
    shutil.copytree(package, case / "model.mlpackage")
    np.savez(case / "inputs.npz", **inputs)
    np.savez(case / "outputs.npz", **outputs)


def in_order(model: Path, inputs: list[np.ndarray], *options: object) -> list[np.ndarray]:
    """Our run of any model, with its inputs and outputs by position. Inputs take the types that the model has."""
    report = command.inspect(model, *options)
    given = {}
    for port, array in zip(report["inputs"], inputs, strict=True):
        given[port["name"]] = array.astype(port["dtype"]).reshape(array.shape or port["shape"])
    outputs = command.run(model, given, "cpu", *options)[0]
    if os.environ.get("TENSORLATHE_KEEP_PACKAGES") and Path(model).name == "result.mlpackage":
        keep(model, given, outputs)
    return [outputs[port["name"]] for port in report["outputs"]]


def like_source(package: Path, inputs: dict, expected: dict) -> dict:
    """A package's outputs, under the names and in the types of its source's. Both dicts are in the model's order."""
    outputs = in_order(package, list(inputs.values()))
    pairs = zip(expected.items(), outputs, strict=True)
    return {name: output.astype(wanted.dtype) for (name, wanted), output in pairs}


def judge_operator_tests(cases: list, folder: Path) -> tuple[int, dict[str, str]]:
    """Counts the cases that are right, and gives the refusals of others. None may be wrong."""
    right = 0
    refusals = {}
    wrong = []
    for case in cases:
        try:
            package, _ = converted(case.model, folder, "--precision", "float32")
        except command.Refused as refusal:
            refusals[case.model.stem] = str(refusal)
            continue
        try:
            right += onnx_operators.passes(like_source(package, case.inputs, case.expected), case, "onnx")
        except (AssertionError, command.Refused) as error:
            wrong.append(f"{case.model.stem}: {' '.join(str(error).split())[:300]}")
    assert not wrong, "\n".join(wrong)
    return right, refusals
