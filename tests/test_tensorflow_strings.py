"""Tables of strings in TensorFlow, Keras and TFLite, judged by the framework that made each."""

import functools
import shutil

import numpy as np
import pytest

from classical_checks import assert_same, outputs_by
from harness import cache, command

WORDS = ["red", "écru", "dark, grey", "blue"]
QUERIES = {"x": np.array([["blue", "mauve", ""], ["écru", "red", "dark, grey"]], object)}
NAMES = ["static", "mutable", "files", "tflite", "listed.keras", "adapted.keras", "counted.keras", "exported"]


def written(folder):
    """By name: a model's path, and what its framework gives for the queries."""
    import keras
    import tensorflow as tf

    spec = tf.TensorSpec([None, 3], tf.string, name="x")
    queries = tf.constant(QUERIES["x"])
    found = {}

    def static(keys, values, default):
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)

    def save(name, tables, compute):
        module = tf.Module()
        module.tables = tables
        module.compute = tf.function(compute, input_signature=[spec])
        tf.saved_model.save(module, folder / name, module.compute)
        found[name] = (folder / name, [output.numpy() for output in module.compute(queries).values()])

    numbers = tf.constant([7, 3, 2**40, 0], tf.int64)
    ids = static(WORDS, numbers, -1)
    names = static(numbers, ["R", "É", "", "B"], "?")
    save("static", [ids, names], lambda x: {"a": ids.lookup(x), "b": names.lookup(ids.lookup(x)), "c": ids.size()})
    vectors = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.5, -0.5])
    vectors.insert(WORDS, tf.reshape(tf.range(8.0), [4, 2]))
    save("mutable", [vectors], lambda x: {"a": vectors.lookup(x)})

    def from_file(name, text, *columns, **options):
        (folder / name).write_bytes(text.encode())
        initializer = tf.lookup.TextFileInitializer(str(folder / name), *columns, **options)
        return tf.lookup.StaticHashTable(initializer, -1)

    index = tf.lookup.TextFileIndex
    by_line = [tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER]
    lines = from_file("lines.txt", "\r\n".join(WORDS), *by_line, vocab_size=3, value_index_offset=2)
    fields = from_file("fields.txt", "0.5;red\n-2e3;écru\n", tf.string, 1, tf.float32, 0, delimiter=";")
    save("files", [lines, fields], lambda x: {"a": lines.lookup(x), "b": fields.lookup(x)})
    save("plain", [ids, names], lambda x: {"a": names.lookup(ids.lookup(x) + ids.size() - len(WORDS))})
    (folder / "model.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(folder / "plain")).convert())
    found["tflite"] = (folder / "model.tflite", found.pop("plain")[1])

    lookup = keras.layers.StringLookup
    adapted = lookup(mask_token="")
    adapted.adapt(np.array([*WORDS, "red"]))
    keras.utils.set_random_seed(0)
    layers = {
        "listed.keras": [lookup(vocabulary=WORDS), lookup(vocabulary=WORDS[::-1], invert=True, oov_token="?")],
        "adapted.keras": [adapted, keras.layers.Embedding(6, 2)],
        "counted.keras": [lookup(vocabulary=WORDS, output_mode="count")],
    }
    for name, chain in layers.items():
        x = keras.Input([3], dtype="string", name="x")
        model = keras.Model(x, functools.reduce(lambda value, layer: layer(value), chain, x))
        model.save(folder / name)
        found[name] = (folder / name, [model(queries).numpy()])
        if name == "adapted.keras":
            model.export(folder / "exported", verbose=False)
            found["exported"] = (folder / "exported", found[name][1])
    return found


@functools.cache
def models():
    return cache.generated(written)


@pytest.mark.parametrize("way", ["cpu", "tflite", "onnx", "pb"])
@pytest.mark.parametrize("name", NAMES)
def test_a_table_of_strings(name, way, tmp_path):
    model, expected = models()[name]
    assert_same(outputs_by(way, model, QUERIES, tmp_path), expected)


def test_damaged_keys_in_a_checkpoint_are_refused(tmp_path):
    model = shutil.copytree(models()["mutable"][0], tmp_path / "model")
    (shard,) = model.glob("variables/*.data-*")
    shard.write_bytes(shard.read_bytes().replace(b"blue", b"glue"))
    with pytest.raises(command.Refused, match=r"the strings of .* are damaged"):
        outputs_by("cpu", model, QUERIES, tmp_path)


def test_a_damaged_or_missing_asset_is_named(tmp_path):
    model = shutil.copytree(models()["files"][0], tmp_path / "model")
    (model / "assets/fields.txt").write_text("0.5;red\nhalf;blue\n")
    with pytest.raises(command.Refused, match=r'assets/fields.txt: "half" in its line 2 is not a number'):
        outputs_by("cpu", model, QUERIES, tmp_path)
    (model / "assets/fields.txt").unlink()
    with pytest.raises(command.Refused, match="neither in the graph nor in its checkpoint or assets"):
        outputs_by("cpu", model, QUERIES, tmp_path)
