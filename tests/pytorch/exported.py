"""Has PyTorch export the cases of `cases/`, and judges runs and conversions by what it computed eagerly.

As a script, it exports the cases of this folder's tests that are not in the cache."""

import ast
import functools
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import OpResolverType
from filelock import FileLock

from harness import CACHE, command
from harness.cache import digest
from harness.checks import assert_close
from harness.judges import LiteRtJudge, judge_of

FOLDER = Path(__file__).parent
TORCH_PYTHON = CACHE / "torch-venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
EXPORTS = CACHE / "generated" / "pytorch"

Arrays = dict[str, np.ndarray]


def run_in_torch(*arguments: object, stdin: str | None = None) -> str:
    """Runs Python in PyTorch's environment, where `torch_case` and `tensorlathe` can be imported."""
    paths = os.pathsep.join(map(str, [FOLDER, FOLDER.parents[1] / "python"]))
    environment = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    line = [TORCH_PYTHON, *map(str, arguments)]
    result = subprocess.run(line, input=stdin, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@functools.cache
def case_folders(topic: str) -> dict[str, Path]:
    """Each case's folder in the cache. Its name is a hash of that case and of its file's code that is no case."""
    statements = ast.parse((FOLDER / "cases" / f"{topic}.py").read_text()).body
    cases = [node for node in statements if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")]
    shared = [ast.dump(node) for node in statements if node not in cases]
    imported = {node.module for node in statements if isinstance(node, ast.ImportFrom)}
    neighbours = [file for file in sorted(FOLDER.glob("*.py")) if file.stem in imported]
    common = digest(FOLDER / "requirements.txt", *neighbours, *shared)
    return {case.name: EXPORTS / f"{topic}-{case.name}-{digest(common, ast.dump(case))}" for case in cases}


def case_names(topic: str) -> list[str]:
    return list(case_folders(topic))


def export_missing(*topics: str) -> None:
    """Importing PyTorch takes seconds, so one process exports all that the cache lacks."""
    cases = [(topic, name, folder) for topic in topics for name, folder in case_folders(topic).items()]
    missing = [(topic, name, str(folder)) for topic, name, folder in cases if not folder.exists()]
    if missing:
        EXPORTS.mkdir(parents=True, exist_ok=True)
        run_in_torch(FOLDER / "torch_case.py", stdin=json.dumps(missing))


@functools.cache
def export_once(topic: str) -> None:
    EXPORTS.mkdir(parents=True, exist_ok=True)
    with FileLock(EXPORTS / f"{topic}.lock"):
        export_missing(topic)


@dataclass
class Exported:
    path: Path
    targets: list[str]
    tolerance: float
    refused: str | None

    @staticmethod
    def load(folder: Path) -> "Exported":
        return Exported(Path(folder, "model.pt2"), **json.loads(Path(folder, "case.json").read_text()))

    @property
    def programs(self) -> list[Path]:
        """The program, and its decomposed form if the case has both."""
        return sorted(self.path.parent.glob("*.pt2"), reverse=True)

    def arrays(self, run: int, kind: str) -> list[np.ndarray]:
        with np.load(self.path.with_name(f"run_{run}.npz")) as arrays:
            return [arrays[name] for name in arrays if name.startswith(kind)]

    @functools.cached_property
    def runs(self) -> list[tuple[Arrays, list[np.ndarray]]]:
        """The inputs and the outputs of each eager run."""
        names = [port["name"] for port in command.inspect(self.path)["inputs"]]
        return [
            (dict(zip(names, self.arrays(run, "input"), strict=True)), self.arrays(run, "output")) for run in (0, 1)
        ]

    def expected(self, run: int, output_names: list[str]) -> Arrays:
        """The outputs by name. An input that the program changes in place is a further output."""
        inputs, outputs = self.runs[run]
        updated = {f"{name}_updated": array for name, array in zip(inputs, self.arrays(run, "updated"), strict=True)}
        for name, array in inputs.items():
            is_kept = array.tobytes() == updated[f"{name}_updated"].tobytes()
            assert is_kept or f"{name}_updated" in output_names, f"the change to {name} is lost"
        expected = dict(zip([name for name in output_names if name not in updated], outputs, strict=True))
        return expected | {name: updated[name] for name in output_names if name in updated}


def exported(topic: str, name: str) -> Exported:
    folder = case_folders(topic)[name]
    if not folder.exists():
        export_once(topic)
    assert folder.exists(), folder.with_suffix(".error").read_text()
    return Exported.load(folder)


def check_program(case: Exported, program: Path, folder: Path, backends: tuple[str, ...]) -> None:
    report = command.inspect(program)
    output_names = [port["name"] for port in report["outputs"]]
    runs = [(inputs, case.expected(run, output_names)) for run, (inputs, _) in enumerate(case.runs)]
    for backend in backends:
        for inputs, expected in runs:
            assert_close(command.run(program, inputs, backend)[0], expected, case.tolerance)

    free_axes = {port["name"]: [isinstance(size, str) for size in port["shape"]] for port in report["inputs"]}
    for target in case.targets:
        result = folder / f"{program.stem}.{target}"
        command.succeed("convert", program, "-o", result)
        runtimes = [judge_of(result)]
        if target == "onnx":
            onnx.checker.check_model(result, full_check=True)
        elif target == "tflite":
            runtimes.append(LiteRtJudge(result, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES))
        for runtime in runtimes:
            assert runtime.free_axes() == free_axes
            for inputs, expected in runs:
                assert_close(runtime.run(inputs), expected, case.tolerance)


def check_exported(case: Exported, folder: Path, backends: tuple[str, ...] = ("cpu",)) -> None:
    """Judges our runs, and each conversion in its own runtime, at both sizes."""
    for program in case.programs:
        if case.refused is None:
            check_program(case, program, folder, backends)
            continue
        with pytest.raises(command.Refused) as refusal:
            command.succeed("convert", program, "-o", folder / f"refused.{case.targets[0]}")
        assert case.refused in str(refusal.value)


def check_case(topic: str, name: str, folder: Path, backends: tuple[str, ...] = ("cpu",)) -> None:
    check_exported(exported(topic, name), folder, backends)


if __name__ == "__main__":
    # The other topics are those of the slow suites.
    tests = "".join(test.read_text() for test in FOLDER.glob("test_*.py"))
    export_missing(*[file.stem for file in sorted(FOLDER.glob("cases/*.py")) if f'"{file.stem}"' in tests])
