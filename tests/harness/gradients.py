"""Checks `tensorlathe grad` against tf.GradientTape."""

from types import SimpleNamespace

import numpy as np
import tensorflow as tf

from . import command
from .checks import assert_close
from .judges import judge_of


def weighed(outputs):
    """Sums the outputs with a different weight for each element, so that a misplaced gradient shows."""
    flat = [tf.reshape(tf.cast(output, tf.float32), [-1]) for output in outputs]
    return tf.add_n([tf.reduce_sum(output * tf.cos(tf.cast(tf.range(tf.size(output)), tf.float32))) for output in flat])


def taped(function, inputs, wrt):
    """The gradients of the sum of `function`, under the names that the command gives them."""
    tensors = {name: tf.constant(array) for name, array in inputs.items()}
    with tf.GradientTape() as tape:
        tape.watch([tensors[name] for name in wrt])
        result = function(*tensors.values())
    found = tape.gradient(result, [tensors[name] for name in wrt], unconnected_gradients="zero")
    return {f"d_{name}": tf.convert_to_tensor(gradient).numpy() for name, gradient in zip(wrt, found, strict=True)}


def with_gradients(function, case, wrt):
    """The positions of the results of which TensorFlow has finite gradients."""

    def has_gradient(at):
        def weighted_sum(*inputs):
            return weighed([tf.nest.flatten(function(*inputs))[at]])

        try:
            found = [gradient for inputs in case.input_sets for gradient in taped(weighted_sum, inputs, wrt).values()]
        except (LookupError, NotImplementedError, tf.errors.OpError):
            return False
        return all(np.isfinite(gradient).all() for gradient in found) and any(gradient.any() for gradient in found)

    results = tf.nest.flatten(function(*map(tf.constant, case.input_sets[0].values())))
    return [at for at, result in enumerate(results) if result.dtype.is_floating and has_gradient(at)]


def check_gradients(case, of, expected, folder, tolerance=1e-4, targets=("tflite", "onnx")):
    """Checks the gradient model that the command writes, in its format's runtime and on both of our backends."""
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
