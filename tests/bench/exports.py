"""Times SmolLM2's converted folder beside the one that onnxruntime-genai's own builder makes, and its TFLite files."""

import sysconfig
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from harness import command
from language.models import published
from language.runtimes import LiteRt, genai, genai_model
from pytorch.exported import run_in_torch

PROMPT = np.arange(1000, 1128, dtype=np.int32)
STEPS = 32
ROUNDS = 5
#: The builder needs the packages of both environments.
BUILDER = """import runpy, sys
packages = sys.argv.pop(1)
sys.path += [packages, f"{packages}/onnxruntime_genai/models"]
runpy.run_path(f"{packages}/onnxruntime_genai/models/builder.py", run_name="__main__")"""


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def in_genai(model: genai.Model) -> list[float]:
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=1024)
    generator = genai.Generator(model, parameters)
    prompt = seconds(lambda: generator.append_tokens(PROMPT))
    return [prompt, seconds(lambda: [generator.append_tokens(token) for token in PROMPT[:STEPS, None]])]


def in_litert(runtime: LiteRt) -> list[float]:
    runtime.position = 0
    prompt = seconds(lambda: runtime.prefill(PROMPT))
    return [prompt, seconds(lambda: [runtime.decode(token) for token in PROMPT[:STEPS]])]


def compare(runs: dict[str, tuple[Path, Callable[[], list[float]]]]) -> None:
    turns = np.array([[run() for _, run in runs.values()] for _ in range(ROUNDS)])
    for (name, (path, _)), (prompt, decoding) in zip(runs.items(), turns.min(0), strict=True):
        megabytes = sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file()) / 1e6
        print(f"{name:24}{megabytes:6.1f} MB, prompt {len(PROMPT) / prompt:6.1f}, decoding {STEPS / decoding:6.1f}")


def main(work: Path) -> None:
    source = published("smollm2")
    options = ["-i", source, "-o", work / "builder", "-c", work / "cache", "-p", "int4", "-e", "cpu"]
    run_in_torch("-c", BUILDER, sysconfig.get_path("purelib"), *options, "--extra_options", "hf_token=false")
    for output, precision in [("ours", "int4"), ("int4.tflite", "int4"), ("int8.tflite", "int8-weights")]:
        command.succeed("convert", source, "-o", work / output, "--quantize", precision)
    print("Tokens for each second of CPU time, on one thread")
    compare({name: (work / name, partial(in_genai, genai_model(work / name))) for name in ["ours", "builder"]})
    compare({path.name: (path, partial(in_litert, LiteRt(path))) for path in sorted(work.glob("*.tflite"))})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
