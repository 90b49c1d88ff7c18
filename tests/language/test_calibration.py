"""Rounding that makes up for its error on a text, in each format's blocks."""

import json
import zipfile
from pydoc_data.topics import topics

import numpy as np
import pytest

import tensorlathe
from harness import command
from language.gguf_files import (
    TEXT,
    assert_calibration_helps,
    converted,
    error,
    our_logits,
    sentence,
    their_logits,
)
from language.models import tiny

pytestmark = pytest.mark.filterwarnings("ignore::tensorlathe.TensorlatheWarning")


@pytest.fixture
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "calibration.txt"
    path.write_text(TEXT, encoding="utf-8")
    return path


@pytest.mark.parametrize("name", ["llama_biased", "gemma2", "gpt2"])
def test_gguf(name, tmp_path):
    assert_calibration_helps(name, tmp_path / "model.gguf", "q4_0", their_logits)


@pytest.mark.parametrize(("kind", "block_size"), [("int4", None), ("int4", 16), ("int8-weights", None)])
def test_onnx(kind, block_size, tmp_path):
    import onnxruntime

    def logits_of(path, tokens):
        session = onnxruntime.InferenceSession(path)
        inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
        cache = {
            port.name: np.zeros((1, 2, 0, 16), np.float32) for port in session.get_inputs() if port.name not in inputs
        }
        return session.run(["logits"], inputs | cache)[0]

    assert_calibration_helps("mistral", tmp_path / "model.onnx", kind, logits_of, block_size=block_size)


def test_tflite(tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    def logits_of(path, tokens):
        decode = Interpreter(str(path)).get_signature_runner("decode")
        ports = decode.get_input_details()
        cache = {name: np.zeros(port["shape"], np.float32) for name, port in ports.items() if name.startswith("kv_")}
        logits = []
        for position, token in enumerate(tokens[0]):
            cache = decode(tokens=np.int32([[token]]), input_pos=np.int32([position]), **cache)
            logits.append(cache.pop("logits"))
        return np.concatenate(logits, axis=1)

    assert_calibration_helps("mistral", tmp_path / "model.tflite", "int4", logits_of)


@pytest.mark.parametrize(("extension", "kind"), [("gguf", "q4_0"), ("onnx", "int4")])
def test_an_encoder(extension, kind, text, tmp_path):
    vocabulary = json.loads((tiny("bert") / "tokenizer.json").read_text())["model"]["vocab"]
    words = ["[CLS]", *(word for word in topics["compound"][:3000].split() if word in vocabulary)][:100] + ["[SEP]"]
    inputs = sentence(np.array([[vocabulary[word] for word in words]]))
    wanted = tensorlathe.open(tiny("bert")).run(inputs)["last_hidden_state"]
    plain = converted(tiny("bert"), tmp_path / f"plain.{extension}", kind)
    calibrated = converted(tiny("bert"), tmp_path / f"model.{extension}", kind, calibration=text)
    errors = [error(result.run(inputs)["last_hidden_state"], wanted) for result in [plain, calibrated]]
    assert errors[1] < 0.95 * errors[0]


def test_text_as_people_save_it(tmp_path):
    first, second = "Café " + TEXT[:400].encode("ascii", "ignore").decode(), "Zwölf\nZeilen"

    def result_of(*paths):
        result = converted(tiny("llama"), tmp_path / "model.gguf", "q4_0", calibration=list(paths))
        return result.path.read_bytes(), result.warnings

    (tmp_path / "plain.txt").write_text(f"{first}\n\n{second}", encoding="utf-8")
    wanted, warnings = result_of(tmp_path / "plain.txt")
    assert any("has only" in warning for warning in warnings)
    folder = tmp_path / "texts"
    folder.mkdir()
    (folder / "c.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    for encoding in ["utf-8-sig", "utf-16", "latin-1"]:
        (folder / "a.txt").write_text(first, encoding=encoding, newline="\r\n")
        (folder / "b.md").write_text(second, encoding="utf-8")
        contents, warnings = result_of(folder)
        assert contents == wanted, encoding
        assert any("c.png" in warning for warning in warnings)
    assert result_of(folder / "a.txt", folder / "b.md")[0] == wanted
    with zipfile.ZipFile(tmp_path / "texts.zip", "w") as archive:
        for path in folder.iterdir():
            archive.write(path, path.name)
    assert result_of(tmp_path / "texts.zip")[0] == wanted


def test_a_long_text_is_sampled_and_progress_rises(tmp_path):
    (tmp_path / "long.txt").write_text("\n".join(topics.values()), encoding="utf-8")
    shares = []
    result = converted(
        tiny("llama"), tmp_path / "model.gguf", "q8_0", calibration=tmp_path / "long.txt", progress=shares.append
    )
    assert result.language["calibration_tokens"] == 16384
    assert any("from all over it" in warning for warning in result.warnings)
    assert shares == sorted(shares) and shares[-1] == 1


def test_one_token_is_enough(tmp_path):
    (tmp_path / "short.txt").write_text("a")
    result = converted(tiny("llama"), tmp_path / "model.gguf", "q4_0", calibration=tmp_path / "short.txt")
    plain = converted(tiny("llama"), tmp_path / "plain.gguf", "q4_0")
    wanted = our_logits(tiny("llama"))
    assert error(our_logits(result), wanted) < 1.5 * error(our_logits(plain), wanted)


def test_a_stopped_calibration_leaves_no_file(text, tmp_path):
    def stop(share):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        converted(tiny("gemma3"), tmp_path / "model.gguf", "q4_0", calibration=text, progress=stop)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("contents", "options", "cause"),
    [
        (b" \n", ["--quantize", "q4_0"], "the calibration data has none"),
        (b"\0\1\2", ["--quantize", "q4_0"], "the calibration data has none"),
        (b"text", ["--quantize", "f16"], "calibration is for weights of 8 bits or fewer"),
    ],
)
def test_a_calibration_that_cannot_work_is_refused(contents, options, cause, tmp_path):
    (tmp_path / "data.txt").write_bytes(contents)
    with pytest.raises(command.Refused, match=cause):
        command.succeed(
            "convert", tiny("llama"), "-o", tmp_path / "model.gguf", "--calibration", tmp_path / "data.txt", *options
        )
