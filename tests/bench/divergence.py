"""Measures how far quantized files of SmolLM2 diverge from its floats, beside those of llama-quantize.

Name types, such as `q4_0`, to measure only those. `llama-perplexity` is the judge of all files.
"""

import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

from bench.generation_models import gguf, llama_tool, run_quietly
from harness import command
from language.models import published

TYPES = ["q4_0", "iq4_nl", "q4_k_m"]
#: These are about 16,000 tokens.
CALIBRATION_CHARACTERS = 66_000
HELD_OUT_CHARACTERS = 70_000
#: Of each held-out text, so many runs of 512 tokens are read. The second half of each is scored.
CHUNKS = {"manual": 8, "licence": 4}
WINDOW = ["-c", "512", "-b", "512"]


def texts() -> tuple[str, dict[str, str]]:
    """The text to calibrate on, and those that are held out."""
    # Python's topics repeat whole sections, which must not be on both sides.
    paragraphs = dict.fromkeys(paragraph for name in sorted(topics) for paragraph in topics[name].split("\n\n"))
    manual = "\n\n".join(paragraphs)
    licence = " ".join(Path("/usr/share/common-licenses/GPL-3").read_text().split())
    return manual[:CALIBRATION_CHARACTERS], {"manual": manual[-HELD_OUT_CHARACTERS:], "licence": licence}


def divergence(model: Path, base: Path) -> str:
    words = [llama_tool("llama-perplexity"), "-m", model, *WINDOW, "--kl-divergence-base", base, "--kl-divergence"]
    printed = subprocess.run([*words, "-t", "1"], capture_output=True, text=True, errors="replace", check=True).stdout
    mean, error = re.search(r"Mean +KLD: +(\S+) ± +(\S+)", printed).groups()
    agreement = re.search(r"Same top p: +(\S+)", printed)[1]
    return f"{float(mean):.4f} ± {float(error):.4f}, {float(agreement):.1f}%"


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main(folder: Path, types: list[str]) -> None:
    calibration_text, held_out = texts()
    calibration = folder / "calibration.txt"
    calibration.write_text(calibration_text, encoding="utf-8")
    floats = ["-m", gguf("f16"), "-t", "1", *WINDOW]
    for name, text in held_out.items():
        (folder / name).write_text(text, encoding="utf-8")
        saving = ["--chunks", str(CHUNKS[name]), "--kl-divergence-base", folder / f"{name}.logits"]
        run_quietly(llama_tool("llama-perplexity"), *floats, "-f", folder / name, *saving)
    start = cpu_seconds()
    run_quietly(llama_tool("llama-imatrix"), *floats, "-f", calibration, "--no-ppl", "-o", folder / "importance.gguf")
    print(f"The importance matrix took {cpu_seconds() - start:.0f} s of CPU time.", flush=True)

    result = folder / "result.gguf"
    for kind in types:
        theirs = [gguf("f16"), result, kind, "1"]
        ours = [command.BINARY, "convert", published("smollm2"), "-o", result, "--quantize", kind]
        makers = {
            "llama-quantize": [llama_tool("llama-quantize"), *theirs],
            "Tensorlathe": ours,
            "llama-quantize, calibrated": [
                llama_tool("llama-quantize"),
                "--imatrix",
                folder / "importance.gguf",
                *theirs,
            ],
            "Tensorlathe, calibrated": [*ours, "--calibration", calibration],
        }
        for maker, words in makers.items():
            start = cpu_seconds()
            run_quietly(*words)
            cells = [kind, maker, f"{result.stat().st_size:,} bytes", f"{cpu_seconds() - start:.0f} s"]
            cells += [f"{name}: {divergence(result, folder / f'{name}.logits')}" for name in held_out]
            print(" | ".join(cells), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), sys.argv[1:] or TYPES)
