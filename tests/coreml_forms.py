"""The form of an op in an ML Program: all about it on which two readings of the specification could differ."""

from collections.abc import Iterator
from pathlib import Path

from coremltools.proto import MIL_pb2, Model_pb2

KINDS = {MIL_pb2.BOOL: "bool", MIL_pb2.STRING: "text", MIL_pb2.FLOAT16: "float", MIL_pb2.FLOAT32: "float"}
#: Whether these are computed makes no difference to an op.
OPERANDS = {"x", "y", "a", "b", "cond", "values", "indices", "updates", "data", "loop_vars", "initial_h", "initial_c"}
OPERANDS |= {"query", "key", "value", "attn_mask"}


def specification(package: Path) -> Model_pb2.Model:
    return Model_pb2.Model.FromString((package / "Data" / "com.apple.CoreML" / "model.mlmodel").read_bytes())


def operations_of(block) -> Iterator:
    for operation in block.operations:
        yield operation
        for inner in operation.blocks:
            yield from operations_of(inner)


def operations(model: Model_pb2.Model) -> Iterator:
    for function in model.mlProgram.functions.values():
        yield from operations_of(function.block_specializations[function.opset])


def computing_ops(package: Path) -> list[str]:
    """The ops that do anything in a run. Each parameter is a `const` op, so those would only blur a count."""
    return [op.type for op in operations(specification(package)) if not op.type.startswith("const")]


def parameter_form(name: str, binding, types: dict, constants: dict) -> str:
    """A parameter's name, with its word or whether it is switched on, and otherwise with the kind of its numbers."""
    value = binding.value if binding.HasField("value") else constants.get(binding.name)
    value_type = types[binding.name] if value is None else value.type
    if not value_type.HasField("tensorType"):
        return name
    kind = KINDS.get(value_type.tensorType.dataType, "integer")
    if name in OPERANDS:
        return f"{name}: {kind}"
    if value is None:
        return f"{name}: computed {kind}"
    if kind == "text":
        return f"{name}={value.immediateValue.tensor.strings.values[0].replace('fp16', 'fp32')}"
    if kind == "bool":
        return f"{name}={any(value.immediateValue.tensor.bools.values)}"
    return f"{name}: {kind}"


def forms(package: Path) -> set[str]:
    """Each op with each form that a parameter of it has, as in `cumsum(exclusive=False)` and `cumsum(x: float)`."""
    model = specification(package)
    all_operations = list(operations(model))
    declared = [named for function in model.mlProgram.functions.values() for named in function.inputs]
    declared += [named for operation in all_operations for block in operation.blocks for named in block.inputs]
    types = {named.name: named.type for named in declared + [named for op in all_operations for named in op.outputs]}
    constants = {}
    found = set()
    for operation in all_operations:
        if operation.type == "const":
            constants[operation.outputs[0].name] = operation.attributes["val"]
            continue
        bindings = {name: argument.arguments[0] for name, argument in operation.inputs.items()}
        attributes = {name: value for name, value in operation.attributes.items() if name != "name"}
        bindings |= {name: MIL_pb2.Argument.Binding(value=value) for name, value in attributes.items()}
        # A loop and a copy hand on whatever they are given.
        bindings.pop("x" if operation.type == "identity" else "loop_vars", None)
        parameters = [parameter_form(name, binding, types, constants) for name, binding in bindings.items()]
        found |= {f"{operation.type}({parameter})" for parameter in parameters or [""]}
        if operation.type.startswith("constexpr_"):
            constants |= {named.name: MIL_pb2.Value(type=named.type) for named in operation.outputs}
    return found
