"""`ReadValue` and `Assign` over several runs, judged by OpenVINO's runtime."""

import numpy as np
import openvino as ov
import pytest
from openvino import opset13 as ops

import tensorlathe
from harness import command
from harness.checks import assert_close
from harness.judges import judge_of

from .judge import Net, floats, given, infer, request_for, weights


def assign(net, value, variable):
    net.sinks.append(ops.assign(value, variable))


def variable_of(shape, name="memory"):
    description = ov.op.util.VariableInfo()
    description.variable_id = name
    description.data_shape = ov.PartialShape(shape)
    description.data_type = ov.Type.f32
    return ov.op.util.Variable(description)


def running_sum(net, *initial):
    variable = variable_of([2, 3])
    old = ops.read_value(*map(net.value, initial), variable)
    total = ops.add(old, net.value(floats(2, 3)))
    assign(net, ops.multiply(total, np.float32(0.5)), variable)
    return [total]


def decoder(net):
    """Its keys and values start empty with the batch of its input, and are reordered for beam search, as in Optimum."""
    x = net.value(floats(1, 2, 3, 8))
    net.parameters[0].set_partial_shape(ov.PartialShape([-1, 2, -1, 8]))
    net.parameters[0].validate_and_infer_types()
    beams = net.value(given([0], np.int32))
    empty = net.op("Concat", net.op("Gather-8", ops.shape_of(x), [0], 0), [2, 0, 8], axis=0)
    caches = []
    for name, new in [("keys", ops.sin(x)), ("values", ops.cos(x))]:
        variable = variable_of([-1, 2, -1, 8], name)
        past = ops.read_value(ops.broadcast(np.float32(0), empty), variable)
        caches.append(ops.concat([ops.gather(past, beams, 0), new], 2))
        assign(net, caches[-1], variable)
    return [ops.scaled_dot_product_attention(x, *caches)]


#: Each model, and what its variables start as.
MODELS = {
    "zeros": (running_sum, {"memory": np.zeros((2, 3), np.float32)}),
    "constant": (lambda net: running_sum(net, weights(2, 3, high=5)), {"memory": weights(2, 3, high=5)}),
    "decoder": (decoder, dict.fromkeys(["keys", "values"], weights(1, 2, 0, 8))),
}


@pytest.mark.parametrize("name", MODELS)
def test_state_carries_from_run_to_run(name, tmp_path):
    build, state = MODELS[name]
    net = Net()
    path = net.save(build(net), tmp_path / "model.xml")
    request = request_for(path)
    steps = [net.inputs | {"x0": net.inputs["x0"] + step} for step in range(3)]
    expected = [infer(request, inputs) for inputs in steps]

    model = tensorlathe.open(path)
    for inputs, outputs in zip(steps, expected, strict=True):
        assert_close(model.run(inputs), outputs)

    command.succeed("convert", path, "-o", tmp_path / "result.onnx")
    runtime = judge_of(tmp_path / "result.onnx")
    for inputs, outputs in zip(steps, expected, strict=True):
        actual = runtime.run(inputs | state)
        state = {name: actual.pop(f"{name}_next") for name in state}
        assert_close(actual, outputs)


def test_a_first_value_from_the_inputs_is_refused(tmp_path):
    net = Net()
    path = net.save(running_sum(net, floats(2, 3, high=5)), tmp_path / "model.xml")
    with pytest.raises(command.Refused, match="first value is computed from the inputs"):
        command.succeed("convert", path, "-o", tmp_path / "result.onnx")
