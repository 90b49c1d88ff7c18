"""TFLiteConverter's conversions to int8, with int8 inputs and outputs."""

from harness.cache import generated
from harness.judges import judge_of

from . import keras_models


def keras_2_twin(path, shape):
    """TFLiteConverter fuses only Keras 2's LSTM, so a small model is built again there, with the same weights."""
    import keras
    import tf_keras

    # The converter crashes as it calibrates a GRU's loop.
    options = {"unroll": True} if path.stem == "gru" else {}
    twin = keras_models.build(tf_keras, path.stem, shape, **options)
    twin.set_weights(keras.saving.load_model(path).get_weights())
    return twin


def converter_for(path, shape):
    """A converter for a batch of one."""
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    judge = None if path.suffix == ".keras" else judge_of(path)
    if path.suffix == ".pb":
        shapes = {judge.inputs[0]: list(shape)}
        return tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(str(path), judge.inputs, judge.outputs, shapes)
    model = judge.model if judge else keras_2_twin(path, shape)
    call = (lambda x: judge.function(**{judge.inputs[0]: x})) if path.is_dir() else model.__call__
    function = tf.function(call, autograph=False).get_concrete_function(tf.TensorSpec(shape))
    if path.is_dir():
        return tf.lite.TFLiteConverter.from_concrete_functions([convert_variables_to_constants_v2(function)])
    return tf.lite.TFLiteConverter.from_concrete_functions([function], model)


def quantize(folder, path, calibration):
    import tensorflow as tf

    converter = converter_for(path, (1, *calibration.shape[1:]))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample[None]] for sample in calibration)
    converter.inference_input_type = converter.inference_output_type = tf.int8
    result = folder / "peer.tflite"
    result.write_bytes(converter.convert())
    return result


def quantized(path, calibration):
    return generated(lambda folder: quantize(folder, path, calibration), path, calibration.tobytes())
