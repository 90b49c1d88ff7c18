"""Cases of OpenVINO's branches and loops, which join those of `op_cases`."""

import itertools

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from .judge import floats, given, weights
from .op_cases import add


def parameter(*shape, dtype=np.float32):
    return ops.parameter(list(shape), dtype)


def branch(net, condition):
    node = ops.if_op(net.value(given(condition)))
    first, second, only = parameter(2, 3), parameter(3), parameter(2, 3)
    then_results = [ops.result(ops.add(first, second)), ops.result(ops.exp(second))]
    else_results = [ops.result(ops.constant(weights(3))), ops.result(ops.multiply(only, only))]
    node.set_then_body(ov.Model(then_results, [first, second]))
    node.set_else_body(ov.Model(else_results, [only]))
    node.set_input(net.value(floats(3)), second, None)
    node.set_input(net.value(floats(2, 3)), first, only)
    return [node.set_output(then_results[0], else_results[1]), node.set_output(then_results[1], else_results[0])]


def iterator(net, start, stride, end, part=1):
    step, state, factor = parameter(2, part, 3), parameter(2, part, 3), parameter(3)
    following = ops.tanh(ops.add(ops.multiply(state, factor), step))
    results = [ops.result(following), ops.result(ops.negative(following))]
    node = ops.tensor_iterator()
    node.set_body(ov.Model(results, [state, step, factor]))
    node.set_sliced_input(step, net.value(floats(2, 6, 3)), start, stride, part, end, 1)
    node.set_merged_input(state, net.value(floats(2, part, 3)), results[0].output(0))
    node.set_invariant_input(factor, net.value(floats(3)))
    whole = (0, stride, part, -1) if stride > 0 else (-1, stride, part, 0)
    stacked = node.get_concatenated_slices(results[0].output(0), *whole, 1)
    return [stacked, node.get_iter_value(results[0].output(0), -1), node.get_iter_value(results[1].output(0), -1)]


def loop(net, count, limit, is_sliced=False, stacks=True):
    """It adds up until the sum passes `limit`."""
    turn, total, step = parameter(dtype=np.int64), parameter(1, 3), parameter(1, 3)
    following = ops.add(ops.add(total, step), ops.convert(turn, np.float32))
    goes_on = ops.less(ops.reduce_max(following, [0, 1]), np.float32(limit)) if limit else ops.constant(True)
    results = [ops.result(goes_on), ops.result(following)]
    node = ops.loop(net.value(count), net.value(np.array(True)))
    node.set_function(ov.Model(results, [turn, total, step]))
    node.set_special_body_ports([0, 0])
    node.set_merged_input(total, net.value(floats(1, 3)), results[1].output(0))
    if is_sliced:
        node.set_sliced_input(step, net.value(floats(4, 3)), 0, 1, 1, -1, 0)
    else:
        node.set_invariant_input(step, net.value(floats(1, 3, low=0.5)))
    outputs = [node.get_iter_value(results[1].output(0), -1)]
    if stacks:
        outputs.append(node.get_concatenated_slices(results[1].output(0), 0, 1, 1, -1, 0))
    node.validate_and_infer_types()
    return outputs


for holds in (True, False):
    add("If-8", lambda net, holds=holds: branch(net, holds))
for slicing in [(0, 1, -1), (-1, -1, 0), (0, 2, -1, 2), (-1, -2, 0, 2)]:
    add("TensorIterator", lambda net, slicing=slicing: iterator(net, *slicing))
for count, limit in [*itertools.product([np.array(4), given(5)], [None, 6]), (np.array(-1), 9)]:
    add("Loop-5", lambda net, count=count, limit=limit: loop(net, count, limit))
add("Loop-5", lambda net: loop(net, np.array(4), None, is_sliced=True))
add("Loop-5", lambda net: loop(net, given(0), None, stacks=False))
