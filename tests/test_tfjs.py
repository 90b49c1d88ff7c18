"""TF.js graph and layers models, judged by TF.js."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import tf_keras

from cases.keras_cases import with_random_weights
from harness import ROOT, command, corpus
from harness.checks import Case, check_outputs, random_inputs


def check(model, specs, folder):
    inputs = random_inputs(specs)
    ports = command.inspect(model)["outputs"]
    given = [{"values": value.tolist(), "dtype": value.dtype.name} for value in inputs.values()]
    request = json.dumps({"path": str(model), "inputs": given, "outputs": [port["name"] for port in ports]})
    reply = subprocess.check_output(["node", ROOT / "tests/harness/tfjs.js"], input=request, text=True)
    results = zip(ports, json.loads(reply.splitlines()[-1]), strict=True)
    expected = {port["name"]: np.array(values, port["dtype"]) for port, values in results}
    check_outputs(Case(model, [inputs], runs_on_gpu=False), [expected], folder)


@pytest.mark.parametrize("name", corpus.HUMAN)
def test_graph_model(name, tmp_path):
    model = corpus.human(name)
    ports = command.inspect(model)["inputs"]
    shapes = {port["name"]: [1 if isinstance(size, str) else size for size in port["shape"]] for port in ports}
    check(model, {port["name"]: (shapes[port["name"]], port["dtype"], 0, 2) for port in ports}, tmp_path)


def test_layers_model_in_two_shards(tmp_path):
    layers = tf_keras.layers
    stack = [layers.Conv1D(3, 2), layers.BatchNormalization(), layers.Bidirectional(layers.LSTM(2)), layers.Dense(2)]
    model = with_random_weights(tf_keras.Sequential([tf_keras.Input([5, 4], name="x"), *stack]))
    data = b"".join(weight.numpy().tobytes() for weight in model.weights)
    (tmp_path / "one.bin").write_bytes(data[:-50])
    (tmp_path / "two.bin").write_bytes(data[-50:])
    names = [weight.name.removesuffix(":0") for weight in model.weights]
    entries = [
        {"name": name, "shape": weight.shape.as_list(), "dtype": "float32"}
        for name, weight in zip(names, model.weights, strict=True)
    ]
    topology = {"keras_version": "2.22.0", "model_config": json.loads(model.to_json())}
    manifest = [{"paths": ["one.bin", "two.bin"], "weights": entries}]
    (tmp_path / "model.json").write_text(json.dumps({"modelTopology": topology, "weightsManifest": manifest}))
    check(tmp_path / "model.json", {"x": [2, 5, 4]}, tmp_path)


def test_missing_weights_are_named(tmp_path):
    shutil.copy(corpus.human("emotion"), tmp_path)
    with pytest.raises(command.Refused, match=r"emotion\.bin"):
        command.inspect(tmp_path / "emotion.json")


def test_complex_weights_in_a_shard(tmp_path):
    weight = np.complex64([1 + 2j, -3 + 0.5j, -1j])
    x = np.float32([2, -1, 3])
    nodes = [
        {"name": "x", "op": "Placeholder", "attr": {"dtype": {"type": "DT_FLOAT"}}},
        {
            "name": "w",
            "op": "Const",
            "attr": {"dtype": {"type": "DT_COMPLEX64"}, "value": {"tensor": {"dtype": "DT_COMPLEX64"}}},
        },
        {"name": "imag", "op": "Imag", "input": ["w"]},
        {"name": "y", "op": "Mul", "input": ["x", "imag"]},
    ]
    manifest = [{"paths": ["w.bin"], "weights": [{"name": "w", "shape": [3], "dtype": "complex64"}]}]
    (tmp_path / "w.bin").write_bytes(weight.tobytes())
    (tmp_path / "model.json").write_text(json.dumps({"modelTopology": {"node": nodes}, "weightsManifest": manifest}))
    (found,) = command.run(tmp_path / "model.json", {"x": x}, "cpu", "--shape=x=3")[0].values()
    np.testing.assert_allclose(found, x * weight.imag)
