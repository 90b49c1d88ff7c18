"""Takes a case of `op_cases` through a run and through conversions."""

import re
import tempfile
from pathlib import Path

from . import control_cases, op_cases  # noqa: F401 (importing `control_cases` adds its cases)
from .judge import Net, check_conversion, check_run, infer, request_for

CASES = op_cases.CASES


def saved_case(name: str, folder: Path):
    """The case's file, its inputs, and what OpenVINO's runtime gives for those."""
    net = Net()
    path = net.save(CASES[name](net), folder / "model.xml")
    return path, net.inputs, infer(request_for(path), net.inputs)


def check_case(name: str, folder: Path, targets=()):
    path, inputs, expected = saved_case(name, folder)
    check_run(path, inputs, expected)
    for target in targets:
        check_conversion(path, target, inputs, expected)


def with_free_sizes(path: Path) -> Path:
    """Makes every size of every input free. The runtime takes few of the cases so, and judges them before this."""

    def freed(match):
        return match[1] + re.sub(r"\d+", "?", match[2])

    path.write_text(re.sub(r'(name="x\d+" type="Parameter"[^>]*>\s*<data shape=")([^"]*)', freed, path.read_text()))
    return path


def fuzz_seeds():
    """The first case of each op, as the fuzz target takes it."""
    with tempfile.TemporaryDirectory() as folder:
        for name in filter(lambda name: name.endswith(".1"), CASES):
            net = Net()
            path = net.save(CASES[name](net), Path(folder, "model.xml"))
            yield path.read_bytes() + b"\0" + path.with_suffix(".bin").read_bytes()
