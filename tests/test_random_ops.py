"""Ops that draw random numbers. No two runtimes share a stream, so their moments are compared."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from onnx.reference import ReferenceEvaluator

from cases.onnx_cases import Graph
from cases.tensorflow_cases import case
from cases.tflite_cases import Op, ints
from harness import command
from harness.judges import judge_of

COUNT = 20_000
LOGITS = np.float32([[0, 2, -np.inf, 1, -np.inf]])
SHAPE = np.int32([COUNT])


def tensorflow(folder):
    def draws(x):
        return [
            tf.random.uniform(SHAPE, -1, 3),
            tf.random.uniform(SHAPE, 2, 5, tf.int32),
            tf.random.normal(SHAPE, 1, 2),
            tf.random.categorical(LOGITS + x, COUNT),
            # The whole result shows that a shuffle keeps every element, and its first half shows that it mixes them.
            *(tf.random.shuffle(tf.range(2.0 * COUNT))[:count] for count in (COUNT, 2 * COUNT)),
        ]

    return case(draws, [1, 1]).frozen_graph(folder)


def onnx(folder):
    body = f"""shape = Constant<value = int64[2] {{{COUNT}, 1}}>() row = ReduceMean<axes = [0]>(x)
        same = Expand(row, shape) chance = Sigmoid(same) a = Bernoulli(chance)
        c = RandomNormalLike<mean = 1.0, scale = 2.0>(same) d = RandomUniformLike<low = -1.0, high = 3.0>(same)
        e = RandomNormal<shape = [{COUNT}]>() f = RandomUniform<shape = [{COUNT}], high = 2.0>()"""
    return Graph("float[2,3] x", body).case(folder)


def tflite(name, *tensors):
    return Op(name, *tensors, schema.RandomOptionsT(), fed=int(name == "MULTINOMIAL")).case


SOURCES = {
    "tensorflow": tensorflow,
    "onnx": onnx,
    "onnx_classes": Graph("float[1,3] x", f"y = Multinomial<sample_size = {COUNT}>(x)").case,
    "tflite_uniform": tflite("RANDOM_UNIFORM", [SHAPE], [[COUNT]]),
    "tflite_normal": tflite("RANDOM_STANDARD_NORMAL", [SHAPE], [[COUNT]]),
    "tflite_classes": tflite("MULTINOMIAL", [[1, 4], np.array(COUNT, np.int32)], [ints(1, COUNT)]),
}


@pytest.mark.parametrize("name", SOURCES)
def test_distributions(name, tmp_path):
    source = SOURCES[name](tmp_path)
    inputs = source.input_sets[0]
    expected = judge_of(source.model).run(inputs)
    if name == "onnx":
        # ONNX Runtime's Bernoulli gives 1 with the chance that the specification has for 0.
        expected["a"] = ReferenceEvaluator(str(source.model)).run(["a"], inputs)[0]
    results = [command.run(source.model, inputs, backend)[0] for backend in ("cpu", "gpu")]
    for target in ("tflite", "onnx", "pb"):
        command.succeed("convert", source.model, "-o", tmp_path / f"result.{target}")
        results.append(judge_of(tmp_path / f"result.{target}").run(inputs))
    for actual in results:
        for key, wanted in expected.items():
            assert (actual[key].dtype, actual[key].shape) == (wanted.dtype, wanted.shape)
            # The margin is eight standard errors.
            margin = 8 * wanted.std() * np.sqrt(2 / COUNT)
            moments = [[draws.mean(), draws.std()] for draws in (actual[key], wanted)]
            np.testing.assert_allclose(*moments, atol=margin, err_msg=key)
            if wanted.dtype.kind == "i":
                assert set(np.unique(actual[key])) == set(np.unique(wanted))
