"""Fills in the figures of the docs that the tests count.

A page marks each one as `<!-- figure: NAME -->text<!-- /figure -->`, with a name from `FIGURES`. The frameworks are
slow to import, so each is imported by the figure that needs it."""

import functools
import re
import tempfile
from pathlib import Path

from . import ROOT, onnx_operators, op_table

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
MARKED = re.compile(r"<!-- figure: (?P<name>[^>]+) -->.*?<!-- /figure -->", re.DOTALL)

#: Ops on strings, and on tables, queues, iterators and variants, are not on numeric tensors.
NOT_NUMERIC = re.compile(r"String|ReduceJoin|Regex|Table|Queue|Iterator|Variant|HASHTABLE(?!_LOOKUP)|SKIP_GRAM")
#: Ops that the StableHLO dialect has and its specification does not.
UNSPECIFIED = re.compile(
    r"broadcast|create_token|cross-replica-sum|dot|(unary_)?einsum|real_dynamic_slice|return|set_dimension_size|torch_.*"
)
MULTI_DEVICE = re.compile(r"(all|async|collective)_.*|.*_id|send|recv|reduce_scatter")
#: For each way in the list of passing ONNX tests: what is done with the model, and what computes its outputs.
ONNX_WAYS = {
    "cpu": ("Run on the CPU", "Tensorlathe"),
    "gpu": ("Run on the GPU", "Tensorlathe"),
    "tflite": ("Converted to TFLite", "LiteRT"),
    "onnx": ("Converted to ONNX", "ONNX Runtime"),
    "pb": ("Converted to GraphDef", "TensorFlow"),
}


def tf2onnx_ops():
    import tf2onnx.onnx_opset
    from tensorflow.python.framework import op_def_registry

    handled = {op for version in tf2onnx.handler.tf_op.get_opsets()[""] for op in version}
    return {op for op in handled if op_def_registry.get(op)}


def litert_ops():
    """The default resolver is asked for each builtin code in turn."""
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.interpreter import Interpreter

    from cases.tflite_cases import save

    def is_resolved(number, version):
        code = schema.OperatorCodeT(min(number, 127), version=version, builtinCode=number)
        model = schema.ModelT(3, [code], [schema.SubGraphT([], [], [], [])], buffers=[schema.BufferT()])
        with tempfile.TemporaryDirectory() as folder:
            try:
                return bool(Interpreter(str(save(model, Path(folder, "probe.tflite")))))
            except ValueError:
                return False

    codes = {name: number for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
    resolved = {name for name, number in codes.items() if is_resolved(number, 1) or is_resolved(number, 2)}
    return {name for name in resolved if not name.startswith("STABLEHLO")}


def stablehlo_ops():
    from jaxlib.mlir.dialects import stablehlo

    classes = (member for member in vars(stablehlo).values() if hasattr(member, "OPERATION_NAME"))
    names = {op_class.OPERATION_NAME.removeprefix("stablehlo.") for op_class in classes}
    return {name for name in names if not UNSPECIFIED.fullmatch(name) and not MULTI_DEVICE.fullmatch(name)}


#: By section of the op table, the outside list that it is compared with.
OUTSIDE_LISTS = {"TensorFlow": tf2onnx_ops, "TFLite": litert_ops, "StableHLO": stablehlo_ops}


@functools.cache
def listed_ops(title):
    return {op for op in OUTSIDE_LISTS[title]() if not NOT_NUMERIC.search(op)}


def tested_stablehlo_ops():
    """The op table does not suffice, since ops such as `tuple` vanish on reading and so have no row."""
    from cases.stablehlo_cases import CASES

    texts = [build()[0] for build, _ in CASES.values()]
    rows = op_table.read()["StableHLO"]
    running = [op for op, cells in rows.items() if passes(cells, "cpu")]
    return set(re.findall(r"stablehlo\.(\w+)", " ".join(texts + running)))


def passes(cells, *ways):
    by_way = dict(zip(op_table.WAYS, cells, strict=True))
    return all(by_way[way] in ("yes", "some") for way in ways)


@functools.cache
def passing_ops(title):
    if title == "StableHLO":
        return listed_ops(title) & tested_stablehlo_ops()
    rows = op_table.read()[title]
    return listed_ops(title) & {op for op, cells in rows.items() if passes(cells, "cpu", "tflite", "onnx")}


def table(header, rows):
    lines = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]
    return "\n\n" + "\n".join(lines) + "\n\n"


def supported_ops():
    rows = [(title, f"{len(ops):,}") for title, ops in op_table.read().items()]
    return table(("Format", "Supported ops or layers"), rows)


def op_count(ops_of, title):
    return str(len(ops_of(title)))


def onnx_tests():
    return {case.model.stem for cases in onnx_operators.by_op().values() for case in cases}


def passing_onnx_tests(way):
    return {name for name, ways in onnx_operators.read_passing().items() if way in ways}


def onnx_results():
    total = len(onnx_tests())
    rows = []
    for way, labels in ONNX_WAYS.items():
        passing = len(passing_onnx_tests(way))
        rows.append((*labels, f"{passing:,}", f"{passing / total:.1%}"))
    return table(("The test's model is", "Outputs computed by", "Tests that pass", "Share"), rows)


def onnx_near_misses(way):
    patterns = [names for names, ways, _ in onnx_operators.NEAR_MISSES if way in ways]
    failing = onnx_tests() - passing_onnx_tests(way)
    return sum(any(re.fullmatch(pattern, name) for pattern in patterns) for name in failing)


FIGURES = {
    "supported ops": supported_ops,
    **{f"{title} listed": functools.partial(op_count, listed_ops, title) for title in OUTSIDE_LISTS},
    **{f"{title} passing": functools.partial(op_count, passing_ops, title) for title in OUTSIDE_LISTS},
    "ONNX tests": lambda: f"{len(onnx_tests()):,}",
    "ONNX results": onnx_results,
    "ONNX near misses": lambda: str(max(map(onnx_near_misses, ONNX_WAYS))),
}


def filled(text):
    """The text of a page, with each marked figure counted afresh."""
    return MARKED.sub(lambda mark: f"<!-- figure: {mark['name']} -->{FIGURES[mark['name']]()}<!-- /figure -->", text)
