"""The op table against the product's rules, and against the lists of the runtimes and converters that it replaces."""

import re

import pytest
import tf2onnx.onnx_opset
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from tensorflow.python.framework import op_def_registry

from cases.tflite_cases import save
from harness import ROOT, op_table

#: Ops on strings, and on tables, queues, iterators and variants, are not on numeric tensors.
NOT_NUMERIC = re.compile(r"String|ReduceJoin|Regex|Table|Queue|Iterator|Variant|HASHTABLE(?!_LOOKUP)|SKIP_GRAM")
SET_APART = re.compile(r"STABLEHLO")


def tf2onnx_ops(folder):
    handled = {op for version in tf2onnx.handler.tf_op.get_opsets()[""] for op in version}
    return {op for op in handled if op_def_registry.get(op)}


def litert_ops(folder):
    """The default resolver is asked for each builtin code in turn."""

    def is_resolved(number, version):
        code = schema.OperatorCodeT(min(number, 127), version=version, builtinCode=number)
        model = schema.ModelT(3, [code], [schema.SubGraphT([], [], [], [])], buffers=[schema.BufferT()])
        try:
            return bool(Interpreter(str(save(model, folder / "probe.tflite"))))
        except ValueError:
            return False

    codes = {name: number for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
    return {name for name, number in codes.items() if is_resolved(number, 1) or is_resolved(number, 2)}


@pytest.mark.parametrize("title", op_table.SECTIONS)
def test_the_table_has_a_row_for_each_rule(title):
    assert list(op_table.read()[title]) == op_table.supported(title)[0]


@pytest.mark.parametrize(("title", "listing"), [("TensorFlow", tf2onnx_ops), ("TFLite", litert_ops)])
def test_listed_ops_pass_or_are_named(title, listing, tmp_path):
    listed = {op for op in listing(tmp_path) if not NOT_NUMERIC.search(op) and not SET_APART.search(op)}
    rows = op_table.read()[title]
    passing = {op for op in listed & set(rows) if {rows[op][at] for at in (0, 1, 3)} <= {"yes", "some"}}
    assert len(passing) >= 0.95 * len(listed) > 100
    section = (ROOT / "docs" / "ops.md").read_text().split("## Coverage")[1]
    stated = re.search(rf"^\| {title} \|.*", section, re.MULTILINE)[0]
    assert f"{len(passing)} of {len(listed)}" in stated
    assert set(re.findall(r"`(\w+)`", stated)) == listed - passing
