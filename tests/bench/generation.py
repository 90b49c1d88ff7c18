"""Times the generation of text: in the command beside llama.cpp, and in Chromium beside wllama and transformers.js.

Name a side, precisions or thread counts to time only those. With `quick`, each side takes about a minute.
"""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

from harness import browser, command

from .generation_models import MODELS, dynamic_onnx_folder, gguf, llama_tool, onnx_folder
from .inference_models import THREADS, chosen

SIDES = ["native", "browser"]
PRECISIONS = ["q4_0", "q8_0"]
IS_QUICK = "quick" in sys.argv
#: A prompt is this once or more, and then its opening, so a runtime that works goes on with its next words.
PARAGRAPH = (
    " The lathe turns the wood, and the chisel cuts it. Thin shavings fall on the floor of the old workshop,"
    " where the turner has made bowls and spindles for forty years."
)
OPENING = " The lathe turns"
CHECKED_START = " the wood"
#: What transformers.js calls the files of each precision.
DTYPES = {"q4_0": "q4", "q8_0": "q8"}
#: A runtime's idle threads spin for a while, on cores that the next runtime needs.
PAUSE_MS = 300


@dataclass(frozen=True)
class Task:
    paragraphs: int
    new_tokens: int
    rounds: int

    @property
    def prompt(self) -> str:
        return PARAGRAPH * self.paragraphs + OPENING


NATIVE_TASK = Task(paragraphs=6, new_tokens=64, rounds=5) if IS_QUICK else Task(12, 128, 9)
BROWSER_TASK = Task(paragraphs=1, new_tokens=12, rounds=2) if IS_QUICK else Task(6, 48, 3)


@dataclass(frozen=True)
class Speeds:
    """Tokens a second, for a prompt of so many tokens and for decoding after it."""

    prompt: float
    decoding: float
    prompt_tokens: int


def compare(title: str, runtimes: dict[str, Callable[[], Speeds]], rounds: int) -> None:
    """Has the runtimes take turns, and prints their medians. Ours is the first."""
    turns = [[run() for run in runtimes.values()] for _ in range(rounds)]
    [prompt_tokens] = {speeds.prompt_tokens for turn in turns for speeds in turn}
    print(f"{title}, after {prompt_tokens} tokens, in tokens a second (and the most of {rounds} rounds):")
    medians = []
    for name, runs in zip(runtimes, zip(*turns, strict=True), strict=True):
        series = [[run.prompt for run in runs], [run.decoding for run in runs]]
        medians.append([statistics.median(speeds) for speeds in series])
        prompt, decoding = (f"{statistics.median(speeds):7.1f} ({max(speeds):7.1f})" for speeds in series)
        print(f"  {name:30}prompt {prompt}, decoding {decoding}")
    prompt_ratio, decoding_ratio = (ours / max(peers) for ours, *peers in zip(*medians, strict=True))
    print(
        f"  Ours over the fastest peer's: {prompt_ratio:.2f} for the prompt, {decoding_ratio:.2f} for decoding\n",
        flush=True,
    )


def generated(model: Path, threads: int, new_tokens: int) -> dict:
    options = [
        "--raw",
        "--ignore-stop",
        "--backend=cpu",
        f"--threads={threads}",
        f"--max-tokens={new_tokens}",
        "--json",
    ]
    done = command.spawn("generate", model, "--prompt", NATIVE_TASK.prompt, *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def in_our_command(model: Path, threads: int) -> Speeds:
    result = generated(model, threads, NATIVE_TASK.new_tokens + 1)
    assert result["text"].startswith(CHECKED_START), result["text"]
    return Speeds(result["prompt_tokens_per_s"], result["tokens_per_s"], len(result["prompt_tokens"]))


def in_llama_bench(model: Path, threads: int, prompt_tokens: int) -> Speeds:
    def speed(*test: str) -> float:
        line = [llama_tool("llama-bench"), "-m", model, "-t", str(threads), "-r", "1", "-o", "json", *test]
        [result] = json.loads(subprocess.run(line, check=True, capture_output=True).stdout)
        return result["avg_ts"]

    prompt = speed("-p", str(prompt_tokens), "-n", "0")
    decoding = speed("-p", "0", "-n", str(NATIVE_TASK.new_tokens), "-d", str(prompt_tokens))
    return Speeds(prompt, decoding, prompt_tokens)


def compare_natively(precision: str, threads: int) -> None:
    model = gguf(precision)
    prompt_tokens = len(generated(model, threads, 1)["prompt_tokens"])
    runtimes = {
        "Tensorlathe": partial(in_our_command, model, threads),
        "llama.cpp": partial(in_llama_bench, model, threads, prompt_tokens),
    }
    compare(f"{precision} natively, on {threads} thread(s)", runtimes, NATIVE_TASK.rounds)


def warm_page(chromium: Browser, url: str, runtime: str, setting: dict) -> Page:
    """A page of its own for a runtime, whose kernels have run for long enough to be compiled well."""
    page = chromium.new_page()
    page.goto(f"{url}/bench/")
    page.wait_for_function("Boolean(window.load)")
    page.evaluate("(all) => load(...all)", [runtime, setting])
    page.evaluate("(prompt) => generate(prompt, 4)", 4 * OPENING)
    return page


def in_page(page: Page) -> Speeds:
    page.wait_for_timeout(PAUSE_MS)
    result = page.evaluate("(all) => generate(...all)", [BROWSER_TASK.prompt, BROWSER_TASK.new_tokens + 1])
    assert result["text"].startswith(CHECKED_START) and result["newTokens"] == BROWSER_TASK.new_tokens + 1, result
    prompt = 1000 * result["promptTokens"] / result["promptMs"]
    return Speeds(prompt, 1000 * BROWSER_TASK.new_tokens / result["decodingMs"], result["promptTokens"])


def compare_in_browser(precision: str, threads: int) -> None:
    files = {
        "Tensorlathe": {"file": gguf(precision).name},
        "wllama": {"file": gguf(precision).name},
        "transformers.js": {"file": onnx_folder(precision).name, "dtype": DTYPES[precision]},
    }
    if precision == "q8_0":
        files["transformers.js, dynamic int8"] = {"file": dynamic_onnx_folder().name, "dtype": "q8"}
    folders = {"site": browser.SITE, "models": MODELS, "bench": Path(__file__).with_name("generation_peers")}
    with browser.serving(folders, browser.ISOLATION) as url, sync_playwright() as playwright:
        chromium = browser.launch(playwright, webgpu=False)
        runtimes = {
            name: partial(in_page, warm_page(chromium, url, name.partition(",")[0], setting | {"threads": threads}))
            for name, setting in files.items()
        }
        compare(f"{precision} in Chromium {chromium.version}, on {threads} thread(s)", runtimes, BROWSER_TASK.rounds)
        chromium.close()


def main() -> None:
    known = [*SIDES, *PRECISIONS, *THREADS, "quick"]
    if unknown := [word for word in sys.argv[1:] if word not in known]:
        sys.exit(f"{unknown[0]!r} is none of {', '.join(map(repr, known))}")
    for side in chosen(SIDES):
        for precision in chosen(PRECISIONS):
            for threads in chosen(THREADS):
                (compare_natively if side == "native" else compare_in_browser)(precision, int(threads))


if __name__ == "__main__":
    main()
