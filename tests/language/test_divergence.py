"""The check of a decoder against its source. NumPy computes its figures again from both models' logits."""

import json
import shutil
import struct
from pydoc_data.topics import topics

import numpy as np
import pytest

import tensorlathe
from harness import command
from language.models import tiny, with_settings
from language.texts import edit_json, ids_of

SHORT_TEXT = topics["assert"][:300]


def converted(name, path, *options):
    command.succeed("convert", tiny(name), "-o", path, *options)
    return path


def verify(source, result, *options):
    done = command.call("verify", source, result, "--backend", "cpu", "--json", *options)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["passed"] else 1)
    return report


def with_weights(name, folder, change):
    """Copies a tiny model of float32 weights, and lets `change` write to them."""
    shutil.copytree(tiny(name), folder)
    contents = bytearray((folder / "model.safetensors").read_bytes())
    start = 8 + struct.unpack_from("<Q", contents)[0]
    header = json.loads(contents[8:start])
    header.pop("__metadata__")
    data = np.frombuffer(contents, np.uint8)[start:]
    change({key: data[slice(*entry["data_offsets"])].view(np.float32) for key, entry in header.items()})
    (folder / "model.safetensors").write_bytes(contents)
    return folder


def log_probabilities(path, tokens):
    logits = tensorlathe.open(path, signature="without_cache").run([np.array([tokens])], backend="cpu")["logits"][0]
    return logits - np.logaddexp.reduce(logits.astype(np.float64), axis=-1, keepdims=True)


def divergences(source, result):
    return (np.exp(source) * (source - result)).sum(-1)


def noisy(*parts):
    def change(weights):
        for key, weight in weights.items():
            if any(part in key for part in parts):
                weight += np.random.default_rng(len(key)).normal(0, 0.2 * weight.std(), weight.shape)

    return change


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("llama", "model.gguf"),
        ("gemma3", "model.gguf"),
        ("gpt2", "model.onnx"),
        ("qwen3", "folder"),
        ("llama", "model.tflite"),
    ],
)
def test_a_lossless_conversion_agrees(name, output, tmp_path):
    report = verify(tiny(name), converted(name, tmp_path / output))
    assert (report["verdict"], report["grade"], report["parts_at"]) == ("agree", "same", None)
    assert "built-in passage" in report["text"] and report["scored_tokens"] > 200


@pytest.mark.parametrize("is_long", [False, True])
def test_the_figures(is_long, tmp_path):
    """A long text is scored in windows of the model's context, of which the first half does not count."""
    text = topics["assert"] * 2 if is_long else SHORT_TEXT
    (tmp_path / "text.txt").write_text(text)
    result = with_weights("gemma2", tmp_path / "result", noisy("mlp"))
    report = verify(tiny("gemma2"), result, "--text", tmp_path / "text.txt", "--max-tokens", 600)

    tokens = ids_of(tensorlathe.open(with_settings("gemma2", tmp_path / "long", max_position_embeddings=9999)), text)
    windows = [[1, *tokens[start + 1 : start + 256]] for start in (0, 256)] if is_long else [tokens]
    first = 128 if is_long else 4
    ours, theirs = (
        np.concatenate([log_probabilities(path, window)[first:-1] for window in windows])
        for path in (tiny("gemma2"), result)
    )
    following = np.concatenate([window[first + 1 :] for window in windows])
    parts = ours.argmax(-1) != theirs.argmax(-1)
    assert report["scored_tokens"] == len(following)
    assert report["mean_divergence"] == pytest.approx(divergences(ours, theirs).mean(), rel=1e-3)
    assert report["divergence_99"] == pytest.approx(
        np.percentile(divergences(ours, theirs), 99, method="inverted_cdf"), rel=1e-3
    )
    assert [position["parts"] for position in report["tokens"]] == parts.tolist()
    assert report["top_token_agreement"] == pytest.approx(1 - parts.mean())
    perplexities = [np.exp(-rows[np.arange(len(rows)), following].mean()) for rows in (ours, theirs)]
    assert report["perplexities"] == pytest.approx(perplexities, rel=1e-3)
    # Neither is quantized, so nothing excuses the difference.
    assert (report["passed"], report["grade"]) == (False, "wrong")


@pytest.mark.parametrize("output", ["model.gguf", "model.onnx", "model.tflite"])
def test_each_layer_loses_what_its_weights_alone_do(output, tmp_path):
    """GGUF holds Llama's queries and keys in another order."""
    name = "llama_wide"
    parts = {"embeddings": ["embed_tokens"], "layers.0": [], "layers.1": ["layers.1."], "output": ["lm_head"]}
    changed = with_weights(name, tmp_path / "changed", noisy(*sum(parts.values(), [])))
    command.succeed("convert", changed, "-o", tmp_path / output)
    source = tensorlathe.open(tiny(name))
    layers = source.verify(tmp_path / output, text=SHORT_TEXT, layers=True, backend="cpu").details["layers"]

    tokens = ids_of(source, SHORT_TEXT)[:64]
    mixed = [with_weights(name, tmp_path / layer, noisy(*keys)) for layer, keys in parts.items()]
    wanted = np.array(
        [
            divergences(log_probabilities(tiny(name), tokens), log_probabilities(path, tokens))[4:].mean()
            for path in mixed
        ]
    )
    assert [layer["name"] for layer in layers] == list(parts)
    np.testing.assert_allclose([layer["divergence"] for layer in layers], wanted, rtol=1e-2, atol=1e-6)
    np.testing.assert_allclose([layer["share"] for layer in layers], wanted / wanted.sum(), atol=1e-2)


@pytest.mark.parametrize(("precision", "grade"), [("q8_0", "close"), ("q4_0", "changed")])
def test_a_quantized_model_is_graded(precision, grade, tmp_path):
    report = verify(tiny("llama_wide"), converted("llama_wide", tmp_path / "model.gguf", "--quantize", precision))
    assert (report["grade"], report["passed"], report["first_wrong_layer"]) == (grade, grade == "close", None)


def test_swapped_layers_are_not_taken_for_rounding(tmp_path):
    def swap(weights):
        for key in [key for key in weights if "layers.0.mlp" in key]:
            other = key.replace("layers.0", "layers.1")
            weights[key][:], weights[other][:] = weights[other].copy(), weights[key].copy()

    swapped = with_weights("llama_wide", tmp_path / "swapped", swap)
    command.succeed("convert", swapped, "-o", tmp_path / "model.gguf", "--quantize", "q4_0")
    check = tensorlathe.open(tiny("llama_wide")).verify(tmp_path / "model.gguf", backend="cpu")
    assert (check.passed, check.verdict, check.details["grade"]) == (False, "differ", "wrong")
    assert str(check).endswith("The result is wrong: layers.0/feed_forward computes something else.")
    assert "then the result" in str(check) and "Where they part most" in str(check)


def swap_tokens(file):
    tokens = file["model"]["vocab"]
    tokens["~"], tokens["^"] = tokens["^"], tokens["~"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (swap_tokens, "in the source's tokenizer"),
        (lambda file: file["model"].update(merges=[]), "give a text other tokens"),
    ],
)
def test_another_tokenizer_fails(change, message, tmp_path):
    folder = with_settings("llama", tmp_path / "model")
    edit_json(folder / "tokenizer.json", change)
    report = verify(tiny("llama"), folder)
    assert (report["grade"], report["mean_divergence"]) == ("wrong", 0)
    assert message in report["sentence"]


def test_the_calibration_text_is_named(tmp_path):
    (tmp_path / "text.txt").write_text(topics["assert"])
    result = converted("llama", tmp_path / "model.gguf", "--quantize", "q4_0", "--calibration", tmp_path / "text.txt")
    assert "This is the calibration text" in verify(tiny("llama"), result, "--text", tmp_path / "text.txt")["notes"][0]
    assert verify(tiny("llama"), result, "--text", SHORT_TEXT[100:])["notes"] == []


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("llama", "a b", "at least 6 tokens"),
        ("llama", "missing.txt", "missing.txt"),
        ("bert", SHORT_TEXT, "it is no decoder"),
    ],
)
def test_what_cannot_be_compared(name, text, message):
    with pytest.raises(command.Refused, match=message):
        command.succeed("verify", tiny(name), tiny(name), "--text", text, "--backend", "cpu")


@pytest.mark.parametrize("output", ["model.gguf", "model.onnx", "model.tflite"])
def test_an_encoder_gets_the_usual_check(output, tmp_path):
    report = verify(tiny("bert"), converted("bert", tmp_path / output))
    assert report["passed"] and report["coverage"] == 1
    assert any("GELU" in note for note in report["notes"]) == (output == "model.gguf")
    changed = with_weights("bert", tmp_path / "changed", noisy("layer.1.output.dense.weight"))
    assert not verify(changed, tmp_path / output)["passed"]


@pytest.mark.parametrize("output", ["model.gguf", "model.onnx"])
def test_a_decoder_without_a_tokenizer(output, tmp_path):
    """The result's is used if it has one, and otherwise the usual check."""
    folder = with_settings("qwen3", tmp_path / "model")
    command.succeed("convert", folder, "-o", tmp_path / output)
    (folder / "tokenizer.json").unlink()
    report = verify(folder, tmp_path / output)
    assert report["passed"] and ("coverage" in report) == (output == "model.onnx")


def test_given_inputs_get_the_usual_check(tmp_path):
    source = tensorlathe.open(tiny("qwen3"))
    check = source.verify(
        converted("qwen3", tmp_path / "model.onnx"), inputs=source.tokenize(SHORT_TEXT[:30]), backend="cpu"
    )
    assert check.passed and check.coverage == 1
