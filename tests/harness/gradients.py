"""Checks `tensorlathe grad` against tf.GradientTape."""

from types import SimpleNamespace

import numpy as np
import tensorflow as tf

from . import command
from .checks import assert_close
from .judges import judge_of


def weighed(outputs):
    """One number, in which each element has a weight of its own."""
    flat = [tf.reshape(tf.cast(own, tf.float32), [-1]) for own in outputs]
    return tf.add_n([tf.reduce_sum(own * tf.cos(tf.cast(tf.range(tf.size(own)), tf.float32))) for own in flat])


def taped(function, inputs, wrt):
    """The gradients of the sum of `function`, under the names that the command gives them."""
    tensors = {name: tf.constant(own) for name, own in inputs.items()}
    with tf.GradientTape() as tape:
        tape.watch([tensors[name] for name in wrt])
        result = function(*tensors.values())
    found = tape.gradient(result, [tensors[name] for name in wrt], unconnected_gradients="zero")
    return {f"d_{name}": tf.convert_to_tensor(own).numpy() for name, own in zip(wrt, found, strict=True)}


def with_gradients(function, case, wrt):
    """The positions of the results of which TensorFlow has finite gradients."""

    def has_gradient(at):
        def one(*inputs):
            return weighed([tf.nest.flatten(function(*inputs))[at]])

        try:
            found = [own for inputs in case.input_sets for own in taped(one, inputs, wrt).values()]
        except (LookupError, NotImplementedError, tf.errors.OpError):
            return False
        return all(np.isfinite(own).all() for own in found) and any(own.any() for own in found)

    results = tf.nest.flatten(function(*map(tf.constant, case.input_sets[0].values())))
    return [at for at, own in enumerate(results) if own.dtype.is_floating and has_gradient(at)]


def check_gradients(case, of, expected, folder, tolerance=1e-4, targets=("tflite", "onnx")):
    """The written gradient in its own runtime, and on both of our backends."""
    wrt = ",".join(name.removeprefix("d_") for name in expected[0])
    for target in targets:
        result = folder / f"gradient.{target}"
        command.succeed("grad", case.model, "--of", of, "--wrt", wrt, "-o", result, *case.options)
        ours = [
            SimpleNamespace(run=lambda inputs, on=backend, model=result: command.run(model, inputs, on)[0])
            for backend in ("cpu", "gpu")
            if target == targets[-1]
        ]
        for runtime in (judge_of(result), *ours):
            for inputs, wanted in zip(case.input_sets, expected, strict=True):
                assert_close(runtime.run(inputs), wanted, tolerance)
