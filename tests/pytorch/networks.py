"""The Core ML neural networks that `network_layers` writes, with PyTorch's outputs."""

import functools
import tempfile
from pathlib import Path

import numpy as np
from filelock import FileLock

from harness import command
from harness.cache import digest
from harness.checks import assert_close
from harness.judges import judge_of
from pytorch.exported import EXPORTS, FOLDER, run_in_torch


@functools.cache
def written() -> Path:
    sources = [FOLDER / name for name in ("network_layers.py", "network_models.py", "requirements.txt")]
    folder = EXPORTS / f"networks-{digest(*sources)}"
    EXPORTS.mkdir(parents=True, exist_ok=True)
    with FileLock(EXPORTS / "networks.lock"), tempfile.TemporaryDirectory(dir=EXPORTS) as scratch:
        if not folder.exists():
            Path(scratch, "cases").mkdir()
            run_in_torch(sources[0], Path(scratch, "cases"))
            Path(scratch, "cases").rename(folder)
    return folder


def check_network(path: Path, folder: Path, targets=()) -> list[Path]:
    """Judges our run and each conversion, and gives the converted files."""
    with np.load(path.with_suffix(".npz")) as saved:
        inputs = {key.removeprefix("input "): saved[key] for key in saved if key.startswith("input ")}
        expected = {key.removeprefix("output "): saved[key] for key in saved if key.startswith("output ")}
    assert_close(command.run(path, inputs, "cpu")[0], expected)
    results = [folder / f"{path.stem}.{target}" for target in targets]
    for result in results:
        command.succeed("convert", path, "-o", result)
        assert_close(judge_of(result).run(inputs), expected)
    return results


def check_all(folder: Path, targets=()) -> None:
    """The names of the cases are known only once they are written, so this gathers their failures."""
    failures = {}
    for path in sorted(written().glob("*.mlmodel")):
        try:
            check_network(path, folder, targets)
        except (AssertionError, command.Refused) as error:
            failures[path.stem] = " ".join(str(error).split())[:300]
    assert not failures, "\n".join(f"{name}: {message}" for name, message in failures.items())
