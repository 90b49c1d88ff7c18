"""Tokenizers and chat templates, from a folder and through GGUF, judged by transformers and llama.cpp."""

import datetime
import json
import shutil
import struct

import numpy as np
import pytest

import tensorlathe
from harness import command
from language import llama_cpp
from language.models import tiny, with_settings
from language.texts import PROMPT, SYSTEM, TEMPLATES, TEXTS, by_transformers, edit_json, ids_of

#: One for each kind of tokenizer
KINDS = ["llama", "mistral", "qwen3", "gemma2", "bert"]


def copy_of(name, tmp_path):
    return shutil.copytree(tiny(name), tmp_path / name)


def all_ids(path):
    model = tensorlathe.open(path)
    return [ids_of(model, text) for text in TEXTS]


@pytest.mark.parametrize("name", KINDS)
def test_a_folder(name):
    assert all_ids(tiny(name)) == by_transformers()[name]["ids"]


@pytest.mark.parametrize("name", KINDS)
def test_through_gguf(name, tmp_path):
    path = tmp_path / "model.gguf"
    command.succeed("convert", tiny(name), "-o", path)
    wanted = by_transformers()[name]["ids"]
    assert all_ids(path) == wanted
    # One run of llama.cpp takes them all, since a special token ends a word for every tokenizer.
    text = ("[SEP]" if name == "bert" else "</s>").join(TEXTS)
    (tmp_path / "text.txt").write_bytes(text.encode())
    printed = llama_cpp.tool("llama-tokenize", "-m", path, "-f", tmp_path / "text.txt", "--ids", "--no-escape")
    folder = tiny(name) if name == "bert" else with_settings(name, tmp_path / name, max_position_embeddings=4096)
    assert json.loads(printed) == ids_of(tensorlathe.open(folder), text)


def take_tokenizer(folder):
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    (folder / "tokenizer.json").unlink()
    return sorted(model["vocab"], key=model["vocab"].get), model.get("merges")


def name_class(folder, name):
    added = {str(id_): dict(content=token, special=True) for id_, token in [(3, "<|im_start|>"), (4, "<|im_end|>")]}
    edit_json(folder / "tokenizer_config.json", lambda c: c.update(tokenizer_class=name, added_tokens_decoder=added))


@pytest.mark.parametrize(("name", "class_name"), [("llama", "GPT2Tokenizer"), ("qwen3", "Qwen2Tokenizer")])
def test_a_vocabulary_with_merges(name, class_name, tmp_path):
    folder = copy_of(name, tmp_path)
    tokens, merges = take_tokenizer(folder)
    (folder / "vocab.json").write_text(json.dumps({token: id_ for id_, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{left} {right}\n" for left, right in merges))
    with pytest.raises(tensorlathe.UnsupportedError, match="vocab.json.*not known how .* splits words"):
        all_ids(folder)
    name_class(folder, class_name)
    assert all_ids(folder) == by_transformers()[name]["ids"]


def test_a_list_of_word_pieces(tmp_path):
    folder = copy_of("bert", tmp_path)
    tokens, _ = take_tokenizer(folder)
    (folder / "vocab.txt").write_text("\n".join(tokens) + "\n")
    assert all_ids(folder) == by_transformers()["bert"]["ids"]


def sentence_piece_model(tokens, model_type):
    """The protocol buffer, whose fields are all shorter than 128 bytes. A trained tokenizer's ids follow its merges."""

    def field(number, contents):
        return bytes([number << 3 | 2, len(contents)]) + contents

    def piece(id_, token):
        kind = 2 if id_ == 0 else 3 if id_ < 3 else 6 if token.startswith("<0x") else 1
        return field(1, field(1, token.encode()) + b"\x15" + struct.pack("<f", -id_) + bytes([0x18, kind]))

    settings = field(2, bytes([0x18, model_type])) + field(3, b"\x20\x00")
    return b"".join(piece(id_, token) for id_, token in enumerate(tokens)) + settings


def test_a_sentence_piece_model(tmp_path):
    folder = copy_of("mistral", tmp_path)
    tokens, _ = take_tokenizer(folder)
    name_class(folder, "LlamaTokenizer")
    (folder / "tokenizer.model").write_bytes(sentence_piece_model(tokens, model_type=2))
    assert all_ids(folder) == by_transformers()["mistral"]["ids"]
    (folder / "tokenizer.model").write_bytes(sentence_piece_model(tokens, model_type=1))
    with pytest.raises(
        tensorlathe.UnsupportedError, match="tokenizer.model: only a SentencePiece model of the type BPE"
    ):
        all_ids(folder)


def test_an_unknown_way_to_split_words_is_refused(tmp_path):
    folder = copy_of("qwen3", tmp_path)
    pattern = {"Regex": r"\w+|\W"}
    edit_json(folder / "tokenizer.json", lambda file: file["pre_tokenizer"]["pretokenizers"][0].update(pattern=pattern))
    assert all_ids(folder) != by_transformers()["qwen3"]["ids"]
    with pytest.raises(command.Refused, match=r"splits words by the expressions \"\\w\+"):
        command.succeed("convert", folder, "-o", tmp_path / "model.gguf")

    command.succeed("convert", tiny("llama"), "-o", tmp_path / "model.gguf")
    (tmp_path / "other.gguf").write_bytes((tmp_path / "model.gguf").read_bytes().replace(b"gpt-2", b"gpt-9"))
    with pytest.raises(tensorlathe.UnsupportedError, match='splits words as "gpt-9"'):
        all_ids(tmp_path / "other.gguf")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file["model"]["vocab"].update(huge=4_000_000_000), "past the limit"),
        (lambda file: file["model"]["merges"].append(["no", "such token"]), "its tokenizer cannot be read"),
        (lambda file: file["model"]["merges"].append("lonely"), "is not two tokens"),
        (lambda file: file.pop("model"), "tokenizer.json: missing field `model`"),
        (lambda file: file.update(normalizer={"type": "Novel"}), "Novel"),
    ],
)
def test_a_damaged_tokenizer(change, message, tmp_path):
    folder = copy_of("llama", tmp_path)
    edit_json(folder / "tokenizer.json", change)
    with pytest.raises(tensorlathe.Error, match=message):
        all_ids(folder)


def chat_tokens(template, tmp_path):
    folder = with_settings("llama", tmp_path / "llama", max_position_embeddings=4096)
    (folder / "chat_template.jinja").write_text(template)
    return tensorlathe.open(folder).generate(PROMPT, system=SYSTEM, max_tokens=0, backend="cpu").prompt_tokens


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_chat_template(name, tmp_path):
    assert chat_tokens(TEMPLATES[name], tmp_path) == by_transformers()["templates"][name]


def test_a_template_knows_the_date(tmp_path):
    pattern = "%A %a %d %-d %B %b %m %Y %y %%"
    days = [datetime.datetime.now(datetime.UTC)]
    tokens = chat_tokens(f"{{{{ strftime_now('{pattern}') }}}}", tmp_path)
    days.append(datetime.datetime.now(datetime.UTC))
    assert tokens in [ids_of(tensorlathe.open(tiny("llama")), day.strftime(pattern)) for day in days]


@pytest.mark.parametrize("listed", [False, True])
def test_a_template_among_the_settings(listed, tmp_path):
    folder = copy_of("llama", tmp_path)
    (folder / "chat_template.jinja").unlink()
    named = [dict(name="tool_use", template="other"), dict(name="default", template=TEMPLATES["spaces"])]
    edit_json(
        folder / "tokenizer_config.json", lambda c: c.update(chat_template=named if listed else TEMPLATES["spaces"])
    )
    generated = tensorlathe.open(folder).generate(PROMPT, system=SYSTEM, max_tokens=0, backend="cpu")
    assert generated.prompt_tokens == by_transformers()["templates"]["spaces"]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("\n{{ raise_exception('No system role') }}", "fails at line 2: No system role"),
        ("{% for %}", "fails at line 1"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "limit of 1000000 steps"),
        ("{% set s = namespace(x='x') %}{% for a in range(99) %}{% set s.x = s.x + s.x %}{% endfor %}", "limit"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion limit"),
        ("{% include 'config.json' %}", "fails at line 1"),
    ],
)
def test_a_template_that_fails(template, message, tmp_path):
    with pytest.raises(tensorlathe.Error, match=f"llama: its chat template.*{message}"):
        chat_tokens(template, tmp_path)


def test_an_encoder_takes_sentences(tmp_path):
    rows = by_transformers()["bert"]["ids"][:3]
    length = max(map(len, rows))
    tokens = np.array([row + [0] * (length - len(row)) for row in rows])
    inputs = dict(input_ids=tokens, attention_mask=tokens != 0, token_type_ids=np.zeros_like(tokens))
    model = tensorlathe.open(tiny("bert"))
    np.testing.assert_equal(model.tokenize(TEXTS[:3]), inputs)

    wanted = model.run({name: array.astype(np.int64) for name, array in inputs.items()}, backend="cpu")
    np.testing.assert_equal(model.run(text=TEXTS[:3], backend="cpu"), wanted)
    flags = [word for text in TEXTS[:3] for word in ("--text", text)]
    command.succeed("run", tiny("bert"), *flags, "--backend", "cpu", "-o", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as outputs:
        np.testing.assert_allclose(outputs["pooler_output"], wanted["pooler_output"], atol=1e-6)


def test_a_long_sentence_is_cut_before_its_separator():
    with pytest.warns(tensorlathe.TensorlatheWarning, match="text 1 has 302 tokens, and is cut to the 256"):
        tokens = ids_of(tensorlathe.open(tiny("bert")), "a " * 300)
    assert (len(tokens), tokens[0], tokens[-1]) == (256, 2, 3)
