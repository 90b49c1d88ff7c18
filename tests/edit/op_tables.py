"""Writes the tables of ops that can be inserted, from the definitions that ONNX and TensorFlow register.

Run it as `python -m edit.op_tables` in the tests' environment. `Op::parse` in `core/tree` describes a line.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import onnx

from harness import ROOT, command

ONNX_TABLE = ROOT / "core" / "formats" / "onnx" / "src" / "tree_ops.txt"
TENSORFLOW_TABLE = ROOT / "core" / "formats" / "tensorflow" / "src" / "tree_ops.txt"

ONNX_KINDS = {"INT": "i", "FLOAT": "f", "STRING": "s", "INTS": "I", "FLOATS": "F", "STRINGS": "S"}
#: Integers that are the codes of element types.
ONNX_TYPE_ATTRIBUTES = {"to", "dtype", "output_dtype", "output_datatype"}
#: ONNX's definitions give these only in prose.
ONNX_CHOICES = {"auto_pad": "NOTSET/SAME_UPPER/SAME_LOWER/VALID"}
MARKS = {"Single": "", "Optional": "?", "Variadic": "*"}
NUMPY_NAMES = {"float": "float32", "double": "float64"}
TENSORFLOW_KINDS = {"int": "i", "float": "f", "bool": "b", "string": "s", "type": "t", "shape": "d"}
TENSORFLOW_KINDS |= {"list(int)": "I", "list(float)": "F", "list(string)": "S"}

NUMERIC = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]
LETTERS = dict(zip(NUMERIC, "bcsilCSILhgfd", strict=True))


def type_text(name: str, dtypes: list[str], told: set[str]) -> str:
    """The types that a name stands for are given where an op first has it, unless they are all."""
    letters = "".join(letter for dtype, letter in LETTERS.items() if dtype in dtypes)
    if name in LETTERS or name in told or len(letters) == len(LETTERS):
        return name
    told.update([name] if name else [])
    return f"{name}={letters or '-'}"


def onnx_operand(parameter: Any, told: set[str]) -> str:
    types = [re.sub(r"^tensor\((\w+)\)$", r"\1", name) for name in parameter.types]
    types = [NUMPY_NAMES.get(name, name) for name in types]
    name = types[0] if len(types) == 1 else parameter.type_str
    mark = MARKS[parameter.option.name]
    return f"{parameter.name}:{type_text(name if name.isidentifier() else '', types, told)}{mark}"


def onnx_attribute(name: str, attribute: Any) -> str:
    kind = ONNX_KINDS.get(attribute.type.name, "o")
    if kind == "i" and name in ONNX_TYPE_ATTRIBUTES:
        kind = "t"
    choices = f"={ONNX_CHOICES[name]}" if name in ONNX_CHOICES else ""
    return f"{name}:{kind}{'!' * attribute.required}{choices}"


def onnx_lines() -> Iterator[str]:
    """After an op come the opsets in which it changed. One that has been withdrawn takes and gives nothing."""
    versions: dict[tuple[str, str], list[str]] = {}
    schemas = [schema for schema in onnx.defs.get_all_schemas_with_history() if schema.domain == ""]
    for schema in sorted(schemas, key=lambda schema: (schema.name, schema.since_version)):
        told: set[str] = set()
        parts: list[Iterable[str]] = [[onnx_operand(operand, told) for operand in schema.inputs]]
        parts.append(result.name + ":" + MARKS[result.option.name] for result in schema.outputs)
        parts.append(onnx_attribute(*item) for item in sorted(schema.attributes.items()))
        text = ";;" if schema.deprecated else ";".join(" ".join(words) for words in parts)
        versions.setdefault((schema.name, text), []).append(str(schema.since_version))
    for (name, text), opsets in versions.items():
        yield f"{name} {' '.join(opsets)};{text}"


def tensorflow_line(name: str) -> str | None:
    import tensorflow as tf
    from tensorflow.python.framework import op_def_registry

    def operand(argument: Any) -> str:
        ty = argument.type_attr or (tf.as_dtype(argument.type).name if argument.type else "")
        allowed = [attr.allowed_values.list.type for attr in op.attr if attr.name == argument.type_attr]
        # A quantized type is read as its integers.
        dtypes = [tf.as_dtype(code).name.removeprefix("q") for codes in allowed for code in codes]
        ty = type_text(ty, dtypes, told) if dtypes else ty.removeprefix("q")
        is_repeated = argument.number_attr or argument.type_list_attr
        return f"{argument.name}:{ty}{'*' + argument.number_attr if is_repeated else ''}"

    def attribute(attr: Any) -> str:
        choices = "/".join(choice.decode() for choice in attr.allowed_values.list.s)
        required = "" if attr.HasField("default_value") else "!"
        return f"{attr.name}:{TENSORFLOW_KINDS.get(attr.type, 'o')}{required}{'=' + choices if choices else ''}"

    op = op_def_registry.get(name)
    if op is None or any(argument.is_ref for argument in op.input_arg):
        return None
    told: set[str] = set()
    # The writer takes these from the operands.
    implied = {name for argument in op.input_arg for name in (argument.type_attr, argument.number_attr)}
    attributes = [attribute(attr) for attr in op.attr if attr.name not in implied]
    return ";".join(
        [name, " ".join(map(operand, op.input_arg)), " ".join(map(operand, op.output_arg)), " ".join(attributes)]
    )


def tensorflow_lines() -> Iterator[str]:
    """The ops that Tensorlathe has a rule for."""
    for name in command.spawn("ops", "graphdef").stdout.split():
        if line := tensorflow_line(name.rstrip("?")):
            yield line


if __name__ == "__main__":
    ONNX_TABLE.write_text("".join(f"{line}\n" for line in onnx_lines()))
    TENSORFLOW_TABLE.write_text("".join(f"{line}\n" for line in tensorflow_lines()))
