"""Conversions of PyTorch's models beside `torch.onnx.export` and litert-torch: CPU time, rightness, and run time.

With a folder as its argument, it keeps the models and the peers' results there, and uses them again."""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness import CACHE, ROOT, command
from harness.checks import assert_close
from harness.judges import judge_of
from pytorch.exported import TORCH_PYTHON

from .converters import runner

LITERT_TORCH = CACHE / "litert-torch"
MODELS = [
    ("torchvision", "resnet18"),
    ("torchvision", "mobilenet_v3_small"),
    ("timm", "convnext_atto"),
    ("timm", "vit_tiny_patch16_224"),
]
TURNS = 60


@dataclass(frozen=True)
class Job:
    step: str
    peer: str
    python: Path
    suffix: str
    batches: tuple[int, ...]


JOBS = [
    Job("onnx", "torch.onnx.export", TORCH_PYTHON, "onnx", (3, 1)),
    Job("free-tflite", "litert-torch", LITERT_TORCH / "bin" / "python", "tflite", (3, 1)),
    Job("fixed-tflite", "litert-torch", LITERT_TORCH / "bin" / "python", "tflite", (1,)),
]


def install_litert_torch() -> None:
    if not LITERT_TORCH.exists():
        uv = [sys.executable, "-m", "uv", "--quiet"]
        packages = ["litert-torch==0.10.0", "torchvision", "timm==1.0.32"]
        subprocess.run([*uv, "venv", "--python", sys.executable, LITERT_TORCH], check=True)
        subprocess.run([*uv, "pip", "install", "--python", LITERT_TORCH, *packages], check=True)


def timed(arguments: list[Any]) -> tuple[float, subprocess.CompletedProcess[str]]:
    """Runs a process, and gives its CPU seconds, which other work on the machine changes little."""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests" / "pytorch"), "OMP_NUM_THREADS": "1"}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    process = subprocess.run(arguments, capture_output=True, text=True, env=environment, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, process


def peer_step(python: Path, step: str, folder: Path, model: tuple[str, str], result: Path) -> dict[str, Any]:
    """The CPU seconds of a step's process and of its call, or its error."""
    record = folder / f"{step}.json"
    if not record.exists():
        # With -P, this folder's modules do not hide packages of the same name.
        script = Path(__file__).with_name("pytorch_peers.py")
        seconds, process = timed([python, "-P", script, step, folder, *model, result])
        outcome: dict[str, Any] = {"process": seconds}
        if process.returncode != 0:
            outcome["error"] = process.stderr[-2000:]
        elif step != "export":
            outcome["call"] = float(process.stdout.split()[-1])
        record.write_text(json.dumps(outcome))
    return json.loads(record.read_text())


def judged(result: Path, folder: Path, batches: tuple[int, ...]) -> tuple[str, Callable[[], Any] | None]:
    """Describes a result. If it is right at each batch, this also gives a function that runs it at the last."""
    if not result.exists():
        return "fails", None
    ops = {op.lower(): count for op, count in command.inspect(result)["ops"].items()}
    counts = f"{sum(ops.values()):4} ops {ops.get('transpose', 0):3} transposes"
    try:
        for batch in batches:
            sample = np.load(folder / f"batch{batch}.npz")
            actual, run = runner(result, {judge_of(result).inputs[0]: sample["pictures"]})
            assert_close(dict(enumerate(actual.values())), {0: sample["answer"]}, tolerance=1e-3)
    except (AssertionError, RuntimeError, ValueError):
        return f"{counts}  not right at every size", None
    return counts, run


def run_times(runs: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """The median CPU seconds of each run. They take turns."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(TURNS):
        for name, run in runs.items():
            start = time.process_time()
            run()
            times[name].append(time.process_time() - start)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def compare(job: Job, folder: Path, model: tuple[str, str]) -> float | None:
    """Prints one comparison. Gives the peer's call's time over our whole command's, if both results are right."""
    ours = folder / f"ours-{job.step}.{job.suffix}"
    theirs = folder / f"theirs-{job.step}.{job.suffix}"
    ours.unlink(missing_ok=True)
    shape = ["--shape", "x=1,3,224,224"] if job.batches == (1,) else []
    seconds, _ = timed([os.environ["TENSORLATHE_BINARY"], "convert", folder / "model.pt2", "-o", ours, *shape])
    peer = peer_step(job.python, job.step, folder, model, theirs)
    costs = {
        "Tensorlathe": f"{seconds:6.2f} s",
        job.peer: f"{peer['process']:6.2f} s" + (f", {peer['call']:.2f} s in the call" if "call" in peer else ""),
    }
    verdicts = {"Tensorlathe": judged(ours, folder, job.batches), job.peer: judged(theirs, folder, job.batches)}
    times = run_times({name: run for name, (_, run) in verdicts.items() if run})
    print(f"{model[1]}, {job.step}")
    for name, (verdict, _) in verdicts.items():
        speed = f"  runs in {times[name] * 1e3:.2f} ms" if name in times else ""
        print(f"  {name:18}{costs[name]:32}{verdict}{speed}", flush=True)
    return peer["call"] / seconds if len(times) == 2 else None


def main() -> None:
    install_litert_torch()
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        for model in MODELS:
            folder = Path(sys.argv[1] if sys.argv[1:] else scratch, model[1])
            folder.mkdir(parents=True, exist_ok=True)
            exported = peer_step(TORCH_PYTHON, "export", folder, model, folder)
            assert "error" not in exported, exported["error"]
            ratios += filter(None, [compare(job, folder, model) for job in JOBS])
    print(f"Geometric mean of the peers' calls' times over our command's: {statistics.geometric_mean(ratios):.0f}")


if __name__ == "__main__":
    main()
