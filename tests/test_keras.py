"""Keras 2 and 3 files, judged by the Keras that wrote them."""

import json
import random
import zipfile

import numpy as np
import pytest
import tensorflow as tf

from cases.keras_cases import MODELS, VERSIONS, with_random_weights
from harness import cache, command
from harness.checks import Case, assert_close, check_outputs, random_inputs

CASES = [(name, version) for name, layers in MODELS.items() for version in layers.versions]
versions = pytest.mark.parametrize("k", VERSIONS.values(), ids=map(str, VERSIONS))


def results_of(model, inputs):
    values = [tf.constant(value) for value in inputs.values()]
    results = tf.nest.flatten(model(values if len(values) > 1 else values[0], training=False))
    return list(map(np.asarray, results))


def named(path, results):
    return dict(zip([port["name"] for port in command.inspect(path)["outputs"]], results, strict=True))


def outputs_of(model, path, inputs):
    return named(path, results_of(model, inputs))


@pytest.mark.parametrize(("name", "version"), CASES)
def test_layers(name, version, tmp_path):
    input_sets = MODELS[name].input_sets()

    def save_and_run(folder):
        model = MODELS[name].model(version)
        model.save(folder / "model.keras")
        results = [results_of(model, inputs) for inputs in input_sets]
        model.save(folder / "model.h5")
        return results

    results = cache.generated(save_and_run, name, version, into=tmp_path)
    expected = [named(tmp_path / "model.keras", arrays) for arrays in results]
    check_outputs(Case(tmp_path / "model.keras", input_sets, runs_on_gpu=False), expected, tmp_path)
    assert_close(command.run(tmp_path / "model.h5", input_sets[1], "cpu")[0], expected[1])


@versions
@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_layers_keep_their_order_past_ten(k, suffix, tmp_path):
    model = with_random_weights(k.Sequential([k.Input([4], name="x"), *(k.layers.Dense(4) for _ in range(12))]))
    model.save(path := tmp_path / f"model.{suffix}")
    inputs = random_inputs({"x": [2, 4]})
    assert_close(command.run(path, inputs, "cpu")[0], outputs_of(model, path, inputs))


@versions
@pytest.mark.parametrize("name", ["Identity", "Dropout", "SpatialDropout2D", "GaussianNoise", "RandomFlip"])
def test_a_layer_that_passes_integers_on_gives_the_type_that_keras_gives(k, name, tmp_path):
    rates = [0.5] if name.endswith(("Dropout", "2D", "Noise")) else []
    ids = k.Input((2, 2, 1), dtype="int32", name="ids")
    model = k.Model(ids, getattr(k.layers, name)(*rates)(ids))
    model.save(tmp_path / "model.keras")
    # `float32` cannot hold this number.
    inputs = {"ids": np.full((1, 2, 2, 1), 2**24 + 1, np.int32)}
    (expected,) = results_of(model, inputs)
    (actual,) = command.run(tmp_path / "model.keras", inputs, "cpu")[0].values()
    np.testing.assert_array_equal(actual, expected, strict=True)


@versions
def test_a_stateful_layer_becomes_state(k, tmp_path):
    x = k.Input([3, 2], batch_size=1, name="x")
    model = with_random_weights(k.Model(x, k.layers.LSTM(4, stateful=True, name="y")(x)))
    model.layers[-1].reset_states()
    model.save(tmp_path / "model.keras")
    command.succeed("convert", tmp_path / "model.keras", "-o", tmp_path / "result.tflite")
    runner = tf.lite.Interpreter(str(tmp_path / "result.tflite")).get_signature_runner()
    for seed in range(3):
        inputs = random_inputs({"x": [1, 3, 2]}, seed)
        assert_close(runner(**inputs), {"y": model(tf.constant(inputs["x"])).numpy()})


@versions
@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_code_is_refused(k, suffix, tmp_path):
    k.Sequential([k.Input([4]), k.layers.Lambda(lambda x: x * 2, name="twice")]).save(path := tmp_path / f"m.{suffix}")
    with pytest.raises(command.Refused, match="twice.*never run.*SavedModel"):
        command.succeed("convert", path, "-o", tmp_path / "result.onnx")


@versions
def test_weights_alone_are_refused(k, tmp_path):
    k.Sequential([k.Input([4]), k.layers.Dense(2)]).save_weights(str(tmp_path / "model.weights.h5"))
    with pytest.raises(command.Refused, match=r"model\.weights\.h5.*weights.*model\.save"):
        command.inspect(tmp_path / "model.weights.h5")


@pytest.mark.parametrize("name", ["masks", "nested_and_shared", "convolutions", "ops"])
def test_a_damaged_configuration_is_refused_or_read(name, tmp_path):
    def places(nest):
        for key, value in nest.items() if isinstance(nest, dict) else enumerate(nest):
            yield nest, key
            yield from places(value) if isinstance(value, dict | list) else ()

    MODELS[name].model(3).save(tmp_path / "model.keras")
    rng = random.Random(0)
    statuses = set()
    with zipfile.ZipFile(tmp_path / "model.keras") as whole:
        for _ in range(100):
            config = json.loads(whole.read("config.json"))
            for nest, key in rng.sample(list(places(config)), 3):
                nest[key] = rng.choice([0, -1, 7, 2**62, None, [], [1, 2, 3], "x", True, 0.5])
            with zipfile.ZipFile(tmp_path / "damaged.keras", "w") as damaged:
                for member in whole.namelist():
                    damaged.writestr(member, json.dumps(config) if member == "config.json" else whole.read(member))
            statuses.add(
                command.spawn("convert", tmp_path / "damaged.keras", "-o", tmp_path / "result.onnx").returncode
            )
    assert statuses == {0, 1}
