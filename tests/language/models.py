"""The language models of the tests: tiny seeded ones with transformers' results, and published ones."""

import functools
import json
import shutil
from pathlib import Path

import numpy as np
from filelock import FileLock
from huggingface_hub import snapshot_download

from harness import CACHE
from harness.cache import digest
from harness.corpus import verified
from pytorch.exported import run_in_torch

MAKER = Path(__file__).with_name("make_models.py")
PROMPT_LENGTH = 12
#: One of each architecture
DECODERS = ["llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3", "phi3", "gpt2"]
#: Those with rarer settings
VARIANTS = ["llama_wide", "llama_biased", "mistral_sliding", "qwen2_sliding", "phi3_long"]
ENCODERS = ["bert", "bert_classifier", "bert_tagger"]

#: Each published model's repository, and the hash of its weights
PUBLISHED = {
    "smollm2": (
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
    ),
    "gpt2": ("openai-community/gpt2", "248dfc3911869ec493c76e65bf2fcf7f615828b0254c12b473182f0f81d3a707"),
    "minilm": (
        "sentence-transformers/all-MiniLM-L6-v2",
        "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
    ),
}


@functools.cache
def tiny_models():
    folder = CACHE / "generated" / f"language-{digest(MAKER, MAKER.parents[1] / 'pytorch' / 'requirements.txt')}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            run_in_torch(MAKER, folder.with_suffix(".part"))
            folder.with_suffix(".part").rename(folder)
    return folder


def tiny(name):
    """The folder of a model or an adapter of `make_models.py`. It must not be changed."""
    return tiny_models() / name


def expected(name):
    """What transformers computed of a tiny model, with the inputs."""
    with np.load(tiny(name).with_suffix(".npz")) as arrays:
        return dict(arrays)


def with_settings(name, folder, without=(), **settings):
    """Copies a tiny model into `folder`, with other settings."""
    shutil.copytree(tiny(name), folder)
    config = json.loads((folder / "config.json").read_text())
    config = {key: value for key, value in config.items() if key not in without} | settings
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@functools.cache
def published(name):
    repository, sha256 = PUBLISHED[name]
    folder = CACHE / "models" / repository.split("/")[1]
    with FileLock(CACHE / f"{name}.lock"):
        if not (folder / "model.safetensors").exists():
            wanted = ["*.json", "*.txt", "*.jinja", "model.safetensors"]
            shutil.copytree(snapshot_download(repository, allow_patterns=wanted, ignore_patterns=["onnx/*"]), folder)
    verified(folder / "model.safetensors", sha256)
    return folder


def decoded(run, tokens, empty_cache):
    """The logits of the prompt and of each further token, from `run`, which takes and gives arrays by their names."""
    cache = empty_cache
    logits = []
    for start in [0, *range(PROMPT_LENGTH, tokens.shape[1])]:
        end = max(start + 1, PROMPT_LENGTH)
        outputs = run({"input_ids": tokens[:, start:end], "attention_mask": np.ones((1, end), np.int64)} | cache)
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in cache}
        logits.append(outputs["logits"])
    return np.concatenate(logits, axis=1)


def empty_cache(model, batch=1):
    """The inputs of a `tensorlathe.Model` for a cache that holds no tokens."""
    ports = [port for port in model.inspect()["inputs"] if port["name"].startswith("past_key_values")]
    return {port["name"]: np.zeros((batch, port["shape"][1], 0, port["shape"][3]), np.float32) for port in ports}
