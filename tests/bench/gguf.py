"""Times the conversion of SmolLM2 to GGUF beside llama.cpp's script, and measures the memory for a 3 GB checkpoint.

Name `speed`, `command` or `tab` to measure only that. It needs 10 GB of disk.
"""

import json
import os
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from bench.generation_models import TOOLS, llama_source, run_quietly
from bench.huge import Peak
from bench.memory import measured
from harness import browser, command
from language.models import published
from language.sparse import sparse_llama, write_shard
from pytorch.exported import TORCH_PYTHON

RUNS = 3
SENTENCEPIECE = "sentencepiece==0.2.3"
#: Its table of tokens alone has 622 MB.
SIZES = dict(layers=20, width=2048, inner=8192, vocabulary=151_936)
RANK = 16


def converter() -> Path:
    """llama.cpp's script, beside the packages that it needs."""
    folder = TOOLS / "converter"
    if not folder.exists():
        with tempfile.TemporaryDirectory() as temporary:
            source = llama_source(Path(temporary))
            run_quietly(sys.executable, "-m", "pip", "install", "--target", source, SENTENCEPIECE)
            shutil.copytree(source, folder, ignore=shutil.ignore_patterns("tools", "tests", "docs", "ggml", "*.gguf"))
    return folder / "convert_hf_to_gguf.py"


def timed(*words: str | Path) -> tuple[float, float]:
    """The seconds that pass, and those of CPU time."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    start = time.perf_counter()
    run_quietly(*words)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def speed(folder: Path) -> None:
    source = published("smollm2")
    result = folder / "smollm2.gguf"
    lines = {
        "Tensorlathe": [command.BINARY, "convert", source, "-o", result, "--quantize", "f16"],
        "convert_hf_to_gguf.py": [TORCH_PYTHON, converter(), source, "--outfile", result, "--outtype", "f16"],
    }
    runs = [{name: timed(*words) for name, words in lines.items()} for _ in range(RUNS)]
    for name in lines:
        seconds, cpu_seconds = map(min, zip(*(run[name] for run in runs), strict=True))
        print(f"SmolLM2 to f16 by {name}: {seconds:.2f} s, and {cpu_seconds:.2f} s of CPU time", flush=True)


def checkpoint(folder: Path) -> Path:
    """Its weights are zeros, which take as much memory as any."""
    sparse_llama(folder, **SIZES)
    for path in published("smollm2").glob("tokenizer*.json"):
        shutil.copy(path, folder)
    print(f"The checkpoint has {(folder / 'model.safetensors').stat().st_size / 1e9:.2f} GB.")
    return folder


def add_adapter(folder: Path) -> None:
    """It changes the table of tokens and the widest matrices."""
    body = "base_model.model.model"
    shapes = {f"{body}.embed_tokens.lora_embedding_A": [RANK, SIZES["vocabulary"]]}
    shapes[f"{body}.embed_tokens.lora_embedding_B"] = [SIZES["width"], RANK]
    for layer in range(SIZES["layers"]):
        shapes[f"{body}.layers.{layer}.mlp.up_proj.lora_A.weight"] = [RANK, SIZES["width"]]
        shapes[f"{body}.layers.{layer}.mlp.up_proj.lora_B.weight"] = [SIZES["inner"], RANK]
    write_shard(folder / "adapter_model.safetensors", shapes)
    (folder / "adapter_config.json").write_text(json.dumps(dict(peft_type="LORA", r=RANK, lora_alpha=RANK)))


def in_the_command(folder: Path) -> None:
    source = checkpoint(folder / "for-the-command")

    def report(title: str, model: Path, kind: str) -> Path:
        result = folder / f"{title}.gguf"
        seconds, megabytes = measured(command.BINARY, "convert", model, "-o", result, "--quantize", kind)
        print(
            f"{title}: {result.stat().st_size / 1e9:.2f} GB in {seconds:.1f} s, at most {megabytes:.0f} MB", flush=True
        )
        return result

    report("To f16", source, "f16").unlink()
    rounded = report("To q4_k_m", source, "q4_k_m")
    report("From q4_k_m to f16", rounded, "f16").unlink()
    add_adapter(source)
    report("To f16, with a LoRA adapter", source, "f16").unlink()


def in_a_tab(folder: Path) -> None:
    source = checkpoint(folder / "for-the-tab")
    # The browser gets a profile on disk, since a private window cannot page a large result out.
    profile = folder / "profile"
    options = {"executable_path": browser.chromium(), "args": ["--disable-gpu"]}
    with (
        browser.serving({"site": browser.SITE}) as url,
        sync_playwright() as playwright,
        playwright.chromium.launch_persistent_context(profile, **options) as context,
    ):
        app = browser.App(context.pages[0], f"{url}/site/")
        peak = Peak(profile)
        app.open(source)
        app.tab("Convert")
        app.choose("Precision", "f16")
        app.button(name="Convert and check").click()
        expect(app.download_link()).to_be_visible(timeout=600_000)
        peak.report("To f16 in a tab")
        result = app.download(folder)
    print(f"  {os.path.getsize(result) / 1e9:.2f} GB, which opens as {command.inspect(result)['format']}")


PARTS = {"speed": speed, "command": in_the_command, "tab": in_a_tab}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as temporary:
            PARTS[part](Path(temporary))
