"""Converts, quantizes, checks and runs a model of pictures with the installed package: use.py MODEL FOLDER."""

import sys
from pathlib import Path

import numpy as np

import tensorlathe

folder = Path(sys.argv[2])
model = tensorlathe.open(sys.argv[1])
(port,) = model.inputs
shape = [size if isinstance(size, int) else 16 for size in port["shape"][1:]]
samples = np.random.default_rng(0).random([8, 1, *shape], np.float32)

converted = model.convert(folder / "converted.onnx")
model.verify(converted).raise_unless_passed()
quantized = model.convert(folder / "quantized.tflite", quantize="int8", calibration=iter(samples))
model.verify(quantized, inputs=samples[0]).raise_unless_passed()
np.savez(folder / "inputs.npz", **{port["name"]: samples[0]})
np.savez(folder / "outputs.npz", **model.run(samples[0]))
