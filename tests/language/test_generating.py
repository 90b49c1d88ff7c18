"""Generating text, judged by transformers, ONNX Runtime and NumPy."""

import functools
import json
import shutil
import signal
import subprocess

import numpy as np
import pytest

import tensorlathe
from harness import command
from language.models import DECODERS, PROMPT_LENGTH, expected, published, tiny, with_settings
from language.texts import PROMPT, SYSTEM, by_transformers, edit_json, ids_of
from language.toy_decoder import FORMS, WIDTH, greedy_in_onnx_runtime, toy_decoder

RAW = dict(raw=True, ignore_stop=True, backend="cpu")
#: What transformers 5.27 generates in float32.
SMOLLM2_PROMPT = "Explain what a lathe is."
SMOLLM2_TEXT = (
    "A lathe is a tool used in woodworking and other crafts to shape and shape wood into various forms. It is a "
    "circular tool with a blade that rotates to remove wood from the woodblock, which is a wooden block that is used "
    "to make the lathe. The lathe is used to shape and shape wood into"
)


def generate(model, *options):
    return json.loads(command.succeed("generate", model, "--backend", "cpu", "--json", *options).stdout)


def logits_of(name, tokens):
    return tensorlathe.open(tiny(name), signature="without_cache").run([np.array([tokens])], backend="cpu")["logits"][0]


def softmax(logits):
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


@pytest.mark.parametrize("name", DECODERS)
def test_greedy_tokens(name):
    wanted = by_transformers()[name]
    result = generate(tiny(name), "--prompt", PROMPT, "--system", SYSTEM, "--max-tokens", 20)
    assert (result["prompt_tokens"], result["tokens"]) == (wanted["chat"], wanted["greedy"])
    assert result["prompt_tokens_per_s"] > 0 and result["tokens_per_s"] > 0


def test_smollm2():
    result = generate(published("smollm2"), "--prompt", SMOLLM2_PROMPT, "--max-tokens", 64)
    assert (result["text"], len(result["tokens"])) == (SMOLLM2_TEXT, 64)


def test_on_the_gpu():
    generated = tensorlathe.open(tiny("qwen3")).generate(PROMPT, system=SYSTEM, max_tokens=6, backend="gpu")
    assert generated.tokens == by_transformers()["qwen3"]["greedy"][:6]


@pytest.mark.parametrize("output", ["model.gguf", "folder", "folder.zip", "model.tflite"])
def test_a_conversion_generates_the_same(output, tmp_path):
    command.succeed("convert", tiny("qwen3"), "-o", tmp_path / output)
    result = generate(tmp_path / output, "--prompt", PROMPT, "--system", SYSTEM, "--max-tokens", 20)
    assert result["tokens"] == by_transformers()["qwen3"]["greedy"]


@pytest.mark.parametrize("form", FORMS)
def test_an_onnx_decoder(form, tmp_path):
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        shutil.copy(tiny("llama") / name, tmp_path)
    (tmp_path / "genai_config.json").write_text(json.dumps({"model": {"decoder": {"head_size": WIDTH}}}))
    path = tmp_path / ("onnx/model.onnx" if form == "optimum" else "model.onnx")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(toy_decoder(**FORMS[form]))
    # It takes two runs to read.
    result = generate(path, "--prompt", "x y z " * 12, "--max-tokens", 12, "--ignore-stop")
    assert len(result["prompt_tokens"]) > 64
    assert result["tokens"] == greedy_in_onnx_runtime(result["prompt_tokens"], 12)
    assert tensorlathe.open(path).generate("x y z " * 12, max_tokens=12, **RAW).tokens == result["tokens"]


@pytest.mark.parametrize(("name", "words"), [("llama", 150), ("phi3_long", 2), ("phi3_long", 150)])
def test_the_cache_gives_what_a_whole_run_does(name, words, tmp_path):
    """A long prompt is read in chunks, and LongRoPE changes the frequencies of all positions after the twentieth."""
    folder = with_settings(name, tmp_path / name, max_position_embeddings=1024)
    generated = tensorlathe.open(folder).generate("x y " * words, max_tokens=20, alternatives=1, **RAW)
    whole = tensorlathe.open(folder, signature="without_cache")
    logits = whole.run([np.array([generated.prompt_tokens + generated.tokens[:-1]])], backend="cpu")["logits"][0, -1]
    assert generated.steps[-1].probability == pytest.approx(softmax(logits).max(), rel=1e-3)


@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_the_text_comes_in_whole_characters(name):
    """Random weights give many tokens that are parts of characters."""
    model = tensorlathe.open(tiny(name))
    tokens = list(model.stream("a", max_tokens=200, temperature=50.0, **RAW))
    vocabulary = {
        id_: token for token, id_ in json.loads((tiny(name) / "tokenizer.json").read_text())["model"]["vocab"].items()
    }
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    byte_of = {chr(byte): byte for byte in printable}
    byte_of |= {chr(0x100 + at): byte for at, byte in enumerate(sorted(set(range(256)) - set(printable)))}

    def bytes_of(token):
        if name == "llama":
            return bytes(map(byte_of.get, token))
        return bytes.fromhex(token[3:5]) if token.startswith("<0x") else token.replace("▁", " ").encode()

    text = b"".join(bytes_of(vocabulary[token.id]) for token in tokens if token.id >= 5).decode(errors="replace")
    assert "".join(map(str, tokens)) == text
    assert any(character > "\x7f" and character != "\ufffd" for character in text)


def test_alternatives():
    result = generate(tiny("gemma2"), "--prompt", "the", "--raw", "--max-tokens", 3, "--alternatives", 5)
    rows = logits_of("gemma2", result["prompt_tokens"] + result["tokens"][:-1])[-3:]
    for step, row in zip(result["steps"], rows, strict=True):
        best = np.argsort(-row)[:5]
        assert [alternative["id"] for alternative in step["alternatives"]] == best.tolist()
        probabilities = [alternative["probability"] for alternative in step["alternatives"]]
        np.testing.assert_allclose(probabilities, softmax(row)[best], rtol=1e-3)


@pytest.mark.parametrize("limits", [{}, dict(top_k=3), dict(top_p=0.6), dict(top_k=4, top_p=0.8)])
def test_sampling_follows_the_probabilities(limits):
    model = tensorlathe.open(tiny("llama"))
    probabilities = softmax(logits_of("llama", ids_of(model, "the"))[-1] / 0.4)
    order = np.argsort(-probabilities)[: limits.get("top_k")]
    before = np.cumsum(probabilities[order]) - probabilities[order]
    kept = order[before < limits.get("top_p", 2) * probabilities[order].sum()]
    draws = [
        model.generate("the", max_tokens=1, temperature=0.4, seed=seed, **limits, **RAW).tokens[0]
        for seed in range(400)
    ]
    assert set(draws) <= set(kept)
    shares = np.bincount(draws, minlength=len(probabilities))[kept] / len(draws)
    np.testing.assert_allclose(shares, probabilities[kept] / probabilities[kept].sum(), atol=0.07)


def test_a_seed_gives_one_text_in_the_command_and_in_python():
    model = tensorlathe.open(tiny("llama"))
    texts = [model.generate("the", max_tokens=12, temperature=1.0, seed=seed, **RAW).text for seed in (7, 8, 7)]
    assert texts[0] == texts[2] != texts[1]
    options = ["--raw", "--ignore-stop", "--max-tokens", 12, "--temperature", 1, "--seed", 7]
    assert generate(tiny("llama"), "--prompt", "the", *options)["text"] == texts[0]


def test_two_answers_at_once():
    model = tensorlathe.open(tiny("llama"))
    wanted = [model.generate(prompt, max_tokens=5, **RAW).tokens for prompt in ("one", "two")]
    pairs = zip(*(model.stream(prompt, max_tokens=5, **RAW) for prompt in ("one", "two")), strict=True)
    assert [(first.id, second.id) for first, second in pairs] == list(zip(*wanted, strict=True))


def test_a_stop_token_ends_the_answer(tmp_path):
    tokens = by_transformers()["gpt2"]["greedy"]
    stop = next(token for token in tokens if token != tokens[0])
    folder = with_settings("gpt2", tmp_path / "model")
    edit_json(folder / "generation_config.json", lambda config: config.update(eos_token_id=[2, stop]))
    command.succeed("convert", folder, "-o", tmp_path / "model.gguf")
    for path in [folder, tmp_path / "model.gguf"]:
        generated = tensorlathe.open(path).generate(PROMPT, system=SYSTEM, backend="cpu")
        assert (generated.tokens, generated.stop) == (tokens[: tokens.index(stop) + 1], "end")
        assert generated.steps[-1].text == ""


def test_the_context_ends_the_answer():
    model = tensorlathe.open(tiny("gpt2"))
    generated = model.generate("\0" * 250, **RAW)
    assert (len(generated.tokens), generated.stop) == (6, "context")
    with pytest.raises(tensorlathe.LimitError, match="gpt2: the prompt has 256 tokens.* context of 256"):
        model.generate("\0" * 256, **RAW)


def test_an_empty_prompt_starts_a_text():
    assert generate(tiny("gpt2"), "--prompt", "", "--raw", "--max-tokens", 1)["prompt_tokens"] == [1]


@pytest.mark.parametrize("name", ["qwen3", "gemma2"])
def test_attention(name):
    wanted = expected(name)
    labels, weights = tensorlathe.open(tiny(name)).attention(
        wanted["tokens"][0, :PROMPT_LENGTH].tolist(), 1, backend="cpu"
    )
    assert len(labels) == PROMPT_LENGTH
    np.testing.assert_allclose(weights, wanted["attention"][1, 0], atol=1e-4)


def test_attention_in_the_command_and_of_an_encoder():
    shown = generate(tiny("llama"), "--prompt", "the type", "--raw", "--max-tokens", 0, "--attention", 0)["attention"]
    assert "".join(shown["labels"]) == "the type"
    np.testing.assert_allclose(
        shown["weights"], tensorlathe.open(tiny("llama")).attention("the type", 0, backend="cpu")[1].ravel()
    )
    labels, weights = tensorlathe.open(tiny("bert")).attention("the type", 1, backend="cpu")
    assert labels[0].strip() == "[CLS]" and (weights > 0).all()
    np.testing.assert_allclose(weights.sum(-1), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("bert", {}, "bert: it is no decoder"),
        ("bert_tagger", {}, "it is no decoder"),
        ("llama", dict(temperature=-1.0), "temperature must be 0 or more"),
        ("llama", dict(top_k=3), "give a temperature too"),
        ("llama", dict(temperature=1.0, top_p=0.0), "top-p must be above 0"),
        ("llama", dict(raw=True, system="x"), "raw prompt cannot have a system message"),
        ("llama", dict(max_tokens=-1), "max_tokens"),
    ],
)
def test_what_is_refused(name, options, message):
    with pytest.raises(tensorlathe.BadOptionError, match=message):
        tensorlathe.open(tiny(name)).generate("x", backend="cpu", **options)


def test_a_model_without_a_tokenizer(tmp_path):
    (tmp_path / "model.onnx").write_bytes(toy_decoder())
    with pytest.raises(command.Refused, match="model.onnx: it has no tokenizer"):
        generate(tmp_path / "model.onnx", "--prompt", "x")


@pytest.mark.parametrize("is_interrupted", [True, False])
def test_the_command_streams_until_it_is_interrupted_or_its_reader_leaves(is_interrupted, tmp_path):
    folder = with_settings("llama", tmp_path / "model", max_position_embeddings=10**7)
    options = ["--prompt", "x", "--max-tokens", str(10**7), "--temperature", "1", "--ignore-stop", "--backend", "cpu"]
    line = [command.BINARY, "generate", folder, *options]
    # A shell has its background jobs ignore Ctrl+C, and their children inherit that.
    hear_interrupts = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(line, stdout=subprocess.PIPE, preexec_fn=hear_interrupts) as process:
        try:
            assert process.stdout.read(8)
            process.send_signal(signal.SIGINT) if is_interrupted else process.stdout.close()
            assert process.wait(timeout=30) == (-signal.SIGINT if is_interrupted else 0)
        finally:
            process.kill()


def test_files_with_a_byte_order_mark_give_the_same_text(tmp_path):
    folder = with_settings("llama", tmp_path / "model")
    for file in [*folder.glob("*.json"), folder / "chat_template.jinja"]:
        file.write_bytes("\ufeff".encode() + file.read_bytes())
    marked, clean = (generate(model, "--prompt", "x", "--max-tokens", 4) for model in (folder, tiny("llama")))
    assert (marked["prompt_tokens"], marked["tokens"]) == (clean["prompt_tokens"], clean["tokens"])
