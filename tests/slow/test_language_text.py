"""Published language models' tokens and divergence, judged by the tokenizers package, transformers and llama.cpp."""

import json
import re
from pydoc_data.topics import topics

import pytest

import tensorlathe
from harness import command
from language import llama_cpp
from language.models import published
from language.texts import TEXTS, ids_of
from pytorch.exported import run_in_torch

#: transformers 5 drops SmolLM2's splitting of digits, which changes how a run of spaces before one is split.
INDENTED_DIGITS = "rows = [\n    1234,\n]"
JUDGE = """import json, sys, tokenizers, transformers
texts = json.load(sys.stdin)
by_file = tokenizers.Tokenizer.from_file(sys.argv[1] + "/tokenizer.json")
by_file.no_padding()
by_class = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
print(json.dumps([[by_file.encode(text).ids for text in texts], by_class(texts).input_ids]))"""


@pytest.mark.parametrize("name", ["smollm2", "gpt2", "minilm"])
def test_token_ids(name, tmp_path):
    texts = [*TEXTS, INDENTED_DIGITS]
    by_file, by_class = json.loads(run_in_torch("-c", JUDGE, published(name), stdin=json.dumps(texts)))
    assert by_file[:-1] == by_class[:-1]
    path = tmp_path / "model.gguf"
    remarks = command.succeed("convert", published(name), "-o", path, "--quantize", "f16").stderr
    for model in map(tensorlathe.open, [published(name), path]):
        assert [ids_of(model, text) for text in texts] == by_file
    for text, wanted in zip(texts, by_file, strict=True):
        (tmp_path / "text.txt").write_bytes(text.encode())
        printed = llama_cpp.tool("llama-tokenize", "-m", path, "-f", tmp_path / "text.txt", "--ids", "--no-escape")
        is_warned_of = "한국어" in text and "Korean syllable" in remarks
        assert (json.loads(printed) == wanted) != is_warned_of


def test_the_divergence_is_that_of_llama_perplexity(tmp_path):
    source, result, text = (tmp_path / name for name in ["f16.gguf", "q4_0.gguf", "text.txt"])
    text.write_text(topics["compound"][:9000])
    for path in (source, result):
        command.succeed("convert", published("smollm2"), "-o", path, "--quantize", path.stem)
    options = ["-f", text, "-c", 512, "--chunks", 1, "--kl-divergence-base", tmp_path / "logits"]
    llama_cpp.tool("llama-perplexity", "-m", source, *options)
    printed = llama_cpp.tool("llama-perplexity", "-m", result, *options, "--kl-divergence")

    def figure(name):
        return float(re.search(rf"{name} *: *([\d.]+)", printed)[1])

    report = tensorlathe.open(source).verify(result, text=text, max_tokens=512, backend="cpu").details
    assert report["mean_divergence"] == pytest.approx(figure("Mean +KLD"), rel=0.03)
    assert report["perplexities"] == pytest.approx([figure(r"Mean PPL\(base\)"), figure(r"Mean PPL\(Q\)")], rel=0.02)
    assert 100 * report["top_token_agreement"] == pytest.approx(figure("Same top p"), abs=3)
    assert report["first_wrong_layer"] is None
