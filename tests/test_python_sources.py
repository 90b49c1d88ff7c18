"""What `tensorlathe.open` takes besides a path. Each is judged by the live object."""

import gc
import io
import json
import shutil
import urllib.error
import urllib.request
import urllib.response
from email.message import Message

import jax
import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf_keras

import tensorlathe
from cases.onnx_cases import Graph
from harness import ROOT, browser
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of

SAMPLES = ROOT / "static" / "samples"
X = random_inputs({"x": [3, 4]})["x"]
PRODUCT = Graph("float[n,4] x", "y = MatMul(x, w)", {"w": [4, 300]})


def check(source, expected, folder, **options):
    """Our run and LiteRT's run of the result give `expected`, and the source's own runtime agrees."""
    model = tensorlathe.open(source, **options)
    result = model.convert(folder / "result.tflite")
    (name,) = (port["name"] for port in model.outputs)
    for outputs in (model.run(X), judge_of(result.path).run({model.inputs[0]["name"]: X})):
        assert_close(outputs, {name: np.asarray(expected)})
    assert model.verify(result, runtimes=True).passed
    return model


@pytest.mark.parametrize("form", [lambda proto: proto, onnx.ModelProto.SerializeToString])
def test_onnx(form, tmp_path):
    proto = PRODUCT.model()
    model = check(form(proto), X @ onnx.numpy_helper.to_array(proto.graph.initializer[0]), tmp_path)
    (copy,) = model._engine.files()
    result = model.convert(tmp_path / "result.onnx")
    del model
    gc.collect()
    assert copy.exists(), "a result may still read weights from it"
    del result
    gc.collect()
    assert not copy.exists()


@pytest.mark.parametrize("k", [keras, tf_keras], ids=["3", "2"])
@pytest.mark.parametrize("has_code", [False, True])
def test_keras(k, has_code, tmp_path):
    class Cube(k.layers.Layer):
        def call(self, x):
            return x * x * x

    layers = [k.Input([4], name="x"), k.layers.Dense(5, "tanh"), k.layers.BatchNormalization(), k.layers.Dropout(0.5)]
    live = k.Sequential([*layers, Cube()] if has_code else layers)
    assert check(live, live(X), tmp_path).format == ("savedmodel" if has_code else "keras")


def test_a_subclass_of_keras_s_model(tmp_path):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(2)

        def call(self, x):
            return self.dense(x) + 1

    live = Net()
    with pytest.raises(tensorlathe.BadOptionError, match="has not been built"):
        tensorlathe.open(live)
    check(live, live(X), tmp_path)


class Scale(tf.Module):
    def __init__(self):
        self.factor = tf.Variable([1.0, 2.0, 3.0, 4.0])
        self.total = tf.Variable(0.0)

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def __call__(self, x):
        return x * self.factor

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def add(self, x):
        return self.total.assign_add(tf.reduce_sum(x))


def test_tensorflow(tmp_path):
    live = Scale()
    traced = tf.function(lambda x: x * live.factor)
    with pytest.raises(tensorlathe.BadOptionError, match="input_signature"):
        tensorlathe.open(traced)
    concrete = traced.get_concrete_function(tf.TensorSpec([None, 4]))
    tf.saved_model.save(live, tmp_path / "saved", live.__call__)
    for source in (live, traced, concrete, tf.saved_model.load(tmp_path / "saved")):
        check(source, live(X), tmp_path)


def test_state_lasts_until_reset():
    model = tensorlathe.open(Scale(), signature="add")
    ones = np.ones((2, 4), np.float32)
    totals = [model.run(ones)["output_0"] for _ in range(2)]
    model.reset()
    assert [*totals, model.run(ones)["output_0"]] == [8, 16, 8]
    assert model.verify(runtimes=True) and model.run(ones)["output_0"] == 16


def test_jax(tmp_path):
    function = jax.jit(lambda x: jax.nn.softmax(x * 2))
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 4"), np.float32)
    assert check(jax.export.export(function)(spec), function(X), tmp_path).inputs[0]["shape"] == ["b", 4]


def test_anything_else_is_refused():
    with pytest.raises(tensorlathe.BadOptionError, match="not dict"):
        tensorlathe.open({})
    with pytest.raises(tensorlathe.BadFileError, match="^model: ") as raised:
        tensorlathe.open(b"")
    assert raised.value.file == "model"


def test_a_link_brings_each_side_file_once(tmp_path):
    shutil.unpack_archive(SAMPLES / "shapes.zip", tmp_path)
    heard = []
    with browser.serving({"files": tmp_path}, heard=heard.append) as url:
        model = tensorlathe.open(f"{url}/files/shapes/saved_model.pb?key=1")
        with pytest.raises(tensorlathe.BadFileError, match="could not be fetched: HTTP 404") as raised:
            tensorlathe.open(f"{url}/files/missing.onnx")
    assert raised.value.file == f"{url}/files/missing.onnx"
    fetched = [line.split()[1] for line in heard if "variables" in line]
    assert len(fetched) == len(set(fetched)) == 2 and all(path.endswith("?key=1") for path in fetched)
    inputs = random_inputs({model.inputs[0]["name"]: [2, 32, 32, 1]})
    assert model.name == "shapes"
    assert_close(model.run(inputs), judge_of(tmp_path / "shapes").run(inputs))


@pytest.fixture
def hosts(monkeypatch):
    """Stands in for the network: each address's content, or its status, and its headers."""
    answers = {}

    def answer(request, timeout):
        content, fields = answers.get(request.full_url, (404, {}))
        headers = Message()
        for name, value in fields.items():
            headers[name] = value
        if isinstance(content, int):
            raise urllib.error.HTTPError(request.full_url, content, "", headers, io.BytesIO())
        response = urllib.response.addinfourl(io.BytesIO(content), headers, request.full_url)
        response.length = int(fields.get("Content-Length", len(content)))
        return response

    monkeypatch.setattr(urllib.request, "urlopen", answer)
    return answers


HUB = "https://huggingface.co"
LISTING = f"{HUB}/api/models/o/n/tree/main?recursive=true"


@pytest.mark.parametrize(
    ("link", "address"),
    [
        (f"{HUB}/o/n/blob/main/a b.onnx", f"{HUB}/o/n/resolve/main/a%20b.onnx"),
        ("https://hf.co/n/raw/refs/pr/1/m.onnx", f"{HUB}/n/resolve/refs%2Fpr%2F1/m.onnx"),
        ("hf://spaces/o/n@v1/m.onnx", f"{HUB}/spaces/o/n/resolve/v1/m.onnx"),
        (f"{HUB}/o/n?show_file_info=m.onnx", f"{HUB}/o/n/resolve/main/m.onnx"),
        ("hf://o/n", f"{HUB}/o/n/resolve/main/onnx/model.onnx"),
        (f"{HUB}/o/n/discussions/3", f"{HUB}/o/n/resolve/main/onnx/model.onnx"),
        ("https://github.com/o/n/raw/main/m.onnx", "https://raw.githubusercontent.com/o/n/main/m.onnx"),
        ("https://github.com/o/n/blob/main/big.onnx", "https://media.githubusercontent.com/media/o/n/main/big.onnx"),
    ],
)
def test_the_links_of_the_hub_and_of_github(link, address, hosts):
    pages = [["data.zip", "fingerprint.pb", ".a/m.onnx"], ["onnx/model_large.onnx", "onnx/model.onnx"]]
    first, second = (json.dumps([{"path": path} for path in page]).encode() for page in pages)
    hosts[LISTING] = (first, {"Link": f'<{LISTING}&cursor=2>; rel="next"'})
    hosts[f"{LISTING}&cursor=2"] = (second, {})
    hosts["https://raw.githubusercontent.com/o/n/main/big.onnx"] = (b"version https://git-lfs.github.com/spec/v1", {})
    hosts[address] = (PRODUCT.model().SerializeToString(), {})
    assert tensorlathe.open(link).outputs[0]["shape"] == ["n", 300]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((403, {"X-Error-Code": "GatedRepo"}), "HTTP 403. The model is gated. "),
        ((b"\x08\x08", {"Content-Length": "9"}), "it ended after 2 of 9 bytes"),
        ((b"<!DOCTYPE html>", {}), "this is a web page"),
    ],
)
def test_a_link_that_gives_no_model(answer, cause, hosts):
    hosts[f"{HUB}/o/n/resolve/main/m.onnx"] = answer
    with pytest.raises(tensorlathe.BadFileError, match=cause):
        tensorlathe.open("hf://o/n/m.onnx")
