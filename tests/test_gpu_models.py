"""Whole models with packed weights, attention and integer products, which the GPU must run alone."""

import json

import numpy as np
import pytest

import gpu_models
from harness import command
from harness.checks import assert_close
from harness.judges import judge_of


def first_run_on_gpu(case, folder):
    """Gives the outputs, and where the work was done."""
    np.savez(folder / "in.npz", **case.input_sets[0])
    words = ["run", case.model, "--input", folder / "in.npz", "-o", folder / "out.npz", "--backend", "gpu", "--json"]
    placement = json.loads(command.succeed(*words).stdout)["placement"]
    assert placement["left_to_cpu"] == [] and placement["warnings"] == [] and placement["gpu_ops"] > 0
    with np.load(folder / "out.npz") as outputs:
        return dict(outputs), placement


@pytest.mark.parametrize("make", [gpu_models.packed_weights, gpu_models.decoder_layer, gpu_models.dynamic_layer])
def test_results_are_onnx_runtimes(make, tmp_path):
    case = make(tmp_path)
    outputs, _ = first_run_on_gpu(case, tmp_path)
    assert_close(outputs, judge_of(case.model).run(case.input_sets[0]))


@pytest.mark.parametrize("make", [gpu_models.packed_weights, gpu_models.integer_layers])
def test_weights_reach_the_device_in_their_few_bits(make, tmp_path):
    case = make(tmp_path)
    outputs, placement = first_run_on_gpu(case, tmp_path)
    ports = sum(4 * array.size for array in [*case.input_sets[0].values(), *outputs.values()])
    # A sum of two tensors of bytes is looked up in a table.
    table = 4 * 2**16 if make is gpu_models.integer_layers else 0
    assert placement["bytes_copied"] - ports - table < 1.3 * case.model.stat().st_size


def test_integer_layers_give_the_bytes_of_the_cpu_and_of_onnx_runtime(tmp_path):
    case = gpu_models.integer_layers(tmp_path)
    outputs, _ = first_run_on_gpu(case, tmp_path)
    inputs = case.input_sets[0]
    for expected in (command.run(case.model, inputs, "cpu")[0], judge_of(case.model).run(inputs)):
        for name, values in expected.items():
            assert len(np.unique(values)) > 2
            np.testing.assert_array_equal(outputs[name], values, err_msg=name)
