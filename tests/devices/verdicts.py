"""What TFLite Micro, Vela and XNNPACK really do with each operator of a file's first subgraph.

Each function gives the positions of the operators that are not taken. As a program, this tries a file in TFLite Micro.
"""

import copy
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def unpacked(path):
    return schema.ModelT.InitFromPackedBuf(Path(path).read_bytes())


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def op_name(model, operator):
    code = model.operatorCodes[operator.opcodeIndex]
    return OP_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]


def listed(indices):
    return [] if indices is None else [int(index) for index in indices if index >= 0]


def is_constant(model, tensor):
    data = model.buffers[tensor.buffer].data
    return data is not None and len(data) > 0


def node_names(model):
    """What our reports call each operator."""
    graph = model.subgraphs[0]
    return [
        graph.tensors[operator.outputs[0]].name.decode()
        if listed(operator.outputs)
        else f"{op_name(model, operator)}_{position}"
        for position, operator in enumerate(graph.operators)
    ]


def with_distinct_names(path, copy_path):
    """Copies a file with each tensor named by its index, so that a name tells an operator from all others."""
    model = unpacked(path)
    for index, tensor in enumerate(model.subgraphs[0].tensors):
        tensor.name = f"t{index}".encode()
    copy_path.write_bytes(packed(model))
    return copy_path


def left_by_xnnpack(path):
    """Also gives the number of partitions."""
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    details = interpreter._get_ops_details()
    partitions = [op for op in details if op["op_name"] == "DELEGATE"]
    ops = [op for op in details if op["op_name"] != "DELEGATE"]
    producers = {tensor: op for op in ops for tensor in listed(op["outputs"])}
    # The list keeps the operators that a partition replaces. They lie between its inputs and its outputs.
    taken = set()
    for partition in partitions:
        pending = list(partition["outputs"])
        while pending:
            tensor = pending.pop()
            op = producers.get(tensor)
            if op and op["index"] not in taken and tensor not in partition["inputs"]:
                taken.add(op["index"])
                pending.extend(op["inputs"])
    # Those that only lead to a variable are not found so. They are inside if all their inputs are.
    needed = {port["index"] for port in interpreter.get_output_details()}
    needed |= {tensor for partition in partitions for tensor in partition["inputs"]}
    for op in reversed(ops):
        if needed & set(op["outputs"]):
            needed |= set(op["inputs"])
    inside = {tensor for partition in partitions for tensor in partition["inputs"]}
    for op in ops:
        is_dead_end = len(op["inputs"]) and not needed & set(op["outputs"])
        if op["index"] in taken or (is_dead_end and inside.issuperset(listed(op["inputs"]))):
            taken.add(op["index"])
            inside |= set(op["outputs"])
    return {op["index"] for op in ops} - taken, len(partitions)


def left_by_vela(path):
    """Also gives the number of the NPU's operators in Vela's result. The file's tensors must have distinct names."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--output-dir", folder, "--accelerator-config", "ethos-u55-128"]
        log = subprocess.run([sys.executable, "-m", "ethosu.vela", path, *options], capture_output=True, text=True)
        if log.returncode != 0:
            raise RuntimeError(f"Vela fails on {path}: {(log.stdout + log.stderr)[-300:]}")
        compiled = unpacked(next(Path(folder).glob("*.tflite")))

    def identities(model):
        graph = model.subgraphs[0]
        for operator in graph.operators:
            telling = listed(operator.outputs)[:1] or listed(operator.inputs)[:1]
            yield op_name(model, operator), *(graph.tensors[index].name for index in telling)

    remaining = set(identities(compiled))
    codes = [compiled.operatorCodes[operator.opcodeIndex] for operator in compiled.subgraphs[0].operators]
    left = {position for position, identity in enumerate(identities(unpacked(path))) if identity in remaining}
    return left, sum(code.customCode == b"ethos-u" for code in codes)


def refused_by_micro(path):
    """This takes a process of its own, which has no threads and so may fork."""
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    found = subprocess.run([sys.executable, __file__, path], capture_output=True, env=environment, check=True)
    return set(json.loads(found.stdout))


def runs_in_micro(model):
    """A kernel that lacks something may abort, so it runs in a child."""
    from tflite_micro.python.tflite_micro import runtime

    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        interpreter = runtime.Interpreter.from_bytes(packed(model), arena_size=64 << 20)
        for position in range(len(listed(model.subgraphs[0].inputs))):
            port = interpreter.get_input_details(position)
            # These suit every function, index and divisor.
            filling = 127 if port["dtype"] == np.int8 else 1
            interpreter.set_input(np.full(port["shape"], filling, port["dtype"]), position)
        interpreter.invoke()
        os._exit(0)
    finally:
        os._exit(1)


def alone(model, operator):
    """A model of one operator, after those that its variables need."""
    whole = model.subgraphs[0]
    is_handle = [whole.tensors[index].type == schema.TensorType.RESOURCE for index in listed(operator.inputs)]
    setting_up = [other for other in whole.operators if op_name(model, other) in ("CALL_ONCE", "VAR_HANDLE")]
    operators = [copy.copy(other) for other in [*(setting_up if any(is_handle) else []), operator]]
    used = {index for other in operators for index in [*listed(other.inputs), *listed(other.outputs)]}
    kept = sorted(used | set(listed(operator.intermediates)))
    for other in operators:
        for field in ("inputs", "outputs", "intermediates"):
            if (indices := getattr(other, field)) is not None:
                setattr(other, field, [kept.index(index) if index >= 0 else -1 for index in indices])
    tensors = [whole.tensors[index] for index in kept]
    given = {index for other in operators for index in listed(other.outputs)}
    fed = [
        index
        for index in dict.fromkeys(listed(operators[-1].inputs))
        if index not in given and not is_constant(model, tensors[index]) and not tensors[index].isVariable
    ]
    graph = schema.SubGraphT(tensors=tensors, inputs=fed, outputs=listed(operators[-1].outputs), operators=operators)
    has_regions = any(op_name(model, other) in ("CALL_ONCE", "IF", "WHILE") for other in operators)
    regions = model.subgraphs[1:] if has_regions else []
    needed = {tensor.buffer for subgraph in [graph, *regions] for tensor in subgraph.tensors}
    buffers = [buffer if index in needed else schema.BufferT() for index, buffer in enumerate(model.buffers)]
    return schema.ModelT(version=3, operatorCodes=model.operatorCodes, subgraphs=[graph, *regions], buffers=buffers)


def kind_of(model, operator):
    """Operators of one kind differ only in their sizes and their weights, and only the first is tried."""
    tensors = [model.subgraphs[0].tensors[index] for index in [*listed(operator.inputs), *listed(operator.outputs)]]
    options = vars(operator.builtinOptions) if operator.builtinOptions else None
    return repr([operator.opcodeIndex, options, [(t.type, np.size(t.shape), is_constant(model, t)) for t in tensors]])


def main(path):
    model = unpacked(path)
    operators = [] if runs_in_micro(model) else model.subgraphs[0].operators
    kinds = [kind_of(model, operator) for operator in operators]
    runs = {kind: runs_in_micro(alone(model, operators[kinds.index(kind)])) for kind in set(kinds)}
    print(json.dumps([position for position, kind in enumerate(kinds) if not runs[kind]]))


if __name__ == "__main__":
    main(sys.argv[1])
