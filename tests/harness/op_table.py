"""With `--op-table`, notes what the passing tests have done with each op, and writes that as a page of the docs."""

import re
from collections import defaultdict
from pathlib import Path

import pytest

from . import ROOT, command

PAGE = ROOT / "docs" / "op-table.md"
#: Each section's title, and the formats that share its rules.
SECTIONS = {
    "TensorFlow": ["graphdef", "savedmodel", "metagraph"],
    "Keras": ["keras"],
    "TFLite": ["tflite"],
    "ONNX": ["onnx"],
    "StableHLO": ["stablehlo"],
}
WAYS = {"tflite": "To TFLite", "onnx": "To ONNX", "pb": "To GraphDef", "cpu": "CPU", "gpu": "GPU"}
#: The tests whose models are generated, and whose results an outside runtime judges.
JUDGED = re.compile(
    r"test_(generated.*:test_(?!random)|control|variables|keras|tflite_f|tensorflow|onnx_op|random_op|rep|quantized_ops)"
    r"|test_stablehlo_(ops|files)|test_tflite_sources|test_onnx_files"
)
INTRODUCTION = """# Op table

Look up an op here to see whether it runs, and which formats it converts to. Find the section for your model's format,
and then the op's row. For example, TensorFlow's `Acos` has "yes" in every column, so it converts to all three targets
and runs on both the CPU and the GPU. [Ops and limits](ops.md) explains why some uses of an op are refused.

| Cell | Meaning |
| --- | --- |
| yes | Every test model with this op gave the same results as its source's runtime. |
| some | Some test models did. The others were refused or, in the GPU column, ran partly on the CPU. |
| no | Every test model with this op was refused. |
| CPU | The op gave the right results, but fell back from the GPU to the CPU. Integer and shape arithmetic is ignored. |
| – | The op is implemented, but no test model tries it in this way. |

An op listed under "Shapes only" gets its shapes inferred, but cannot be run or converted.

This page is generated from the results of the tests by `cargo xtask test --op-table`, so do not edit it by hand.
"""


def supported(title):
    """The ops that are lowered, and those that only get their shapes."""
    names = command.succeed("ops", SECTIONS[title][0]).stdout.split()
    return [name for name in names if name[-1] != "?"], [name[:-1] for name in names if name[-1] == "?"]


def read():
    """The page's cells, by section and op."""
    sections = (section.split("\n", 1) for section in PAGE.read_text().split("\n## ")[1:])
    rows = re.compile(r"^\| `(.+)` \| (.+) \|$", re.MULTILINE)
    return {title: {op: cells.split(" | ") for op, cells in rows.findall(text)} for title, text in sections}


def ops_in(report):
    return set(report["ops"]) | set(report["inner_ops"])


class Recorder:
    def __init__(self):
        self.outcomes, self.pending = defaultdict(set), []

    def note(self, args, result):
        if args[0] not in ("run", "convert") or Path(args[1]).stem in ("result", "again"):
            return
        way = args[args.index("--backend") + 1] if "--backend" in args else Path(args[3]).suffix[1:]
        if way not in WAYS or (result.returncode and "in the way" not in result.stderr):
            return
        report = command.inspect(args[1])
        blamed = re.findall(r"^  (\S+) at \"", result.stderr, re.MULTILINE)
        left = re.search(r"on the CPU \(of (.+)\)", result.stderr)
        for op in ops_in(report):
            if not result.returncode:
                self.pending.append((report["format"], op, way, "CPU" if left and op in left[1].split(", ") else "yes"))
            elif op in blamed or len(ops_in(report)) == 1:
                self.pending.append((report["format"], op, way, "no"))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        self.pending, command.listeners[:] = [], [self.note] if JUDGED.search(item.nodeid) else []
        result = yield
        item.user_properties.append(("ops", self.pending))
        return result

    def pytest_runtest_logreport(self, report):
        """Reports carry the notes from each worker to the process that writes the page."""
        for *key, outcome in dict(report.user_properties).get("ops", []):
            self.outcomes[tuple(key)].add(outcome)

    def cell(self, title, op, way):
        seen = set().union(*(self.outcomes[kind, op, way] for kind in SECTIONS[title]))
        return "some" if len(seen) > 1 else next(iter(seen), "–")

    def pytest_sessionfinish(self, session):
        command.listeners.clear()
        if hasattr(session.config, "workerinput"):
            return
        text = INTRODUCTION
        for title in SECTIONS:
            lowered, shapes_only = supported(title)
            text += f"\n## {title}\n\n| Op | {' | '.join(WAYS.values())} |\n|{' --- |' * (len(WAYS) + 1)}\n"
            text += "".join(f"| `{op}` | {' | '.join(self.cell(title, op, way) for way in WAYS)} |\n" for op in lowered)
            text += f"\nShapes only: `{'` `'.join(shapes_only)}`\n" if shapes_only else ""
        PAGE.write_text(text)
