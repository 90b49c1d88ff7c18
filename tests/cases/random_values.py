"""What the random graphs of every format share: which proposed values to keep."""

import random

import numpy as np

from harness.checks import random_inputs

VALUES = 14
LARGEST = 20_000
#: Noise of this share of a tensor's largest element stands for rounding, and may grow to `SENSITIVITY`.
NOISE = 1e-6
SENSITIVITY = 4e-5


class RandomValues:
    """Each float value at each size: as it is, and with the noise of every step so far added and subtracted.

    A value that the noise moves much, such as a difference of near equals or the position of a tie, has no right
    answer to compare with, and is not kept."""

    def __init__(self, seed, name, shapes):
        self.rng = random.Random(seed)
        self.noise = np.random.default_rng(seed)
        self.values = {}
        self.count = 0
        self.input_sets = [random_inputs({name: shape}, seed) for shape in shapes]
        self.keeps(name, [inputs[name] for inputs in self.input_sets] * 3)

    def keeps(self, name, results):
        count = len(self.input_sets)
        clean = results[:count]
        shaken = results[count:]
        scales = [np.abs(value).max() if 0 < value.size < LARGEST and 1 < value.ndim < 6 else 0 for value in clean]
        if not all(1e-2 < scale < 1e3 for scale in scales) or not all(
            value.shape == other.shape and np.abs(value - other).max() < SENSITIVITY * scale
            for value, other, scale in zip(clean * 2, shaken, scales * 2, strict=True)
        ):
            return False
        noise = [
            self.noise.uniform(-1, 1, value.shape) * NOISE * scale for value, scale in zip(clean, scales, strict=True)
        ]
        shifts = noise + [-shift for shift in noise]
        self.values[name] = clean + [np.float32(value + shift) for value, shift in zip(shaken, shifts, strict=True)]
        return True

    def fill(self, proposals):
        while len(self.values) < VALUES:
            x = self.rng.choice(list(self.values)[-3:])
            self.grow(self.rng.choice(proposals), x, self.values[x][0].ndim)

    def some(self, count, low, high):
        return [self.rng.randint(low, high) for _ in range(count)]

    def pick(self, *choices):
        return self.rng.choice(choices)

    def other(self):
        return self.rng.choice(list(self.values))

    def weights(self, *shape):
        return self.noise.uniform(-1, 1, shape).astype(np.float32)

    def size(self, x, axis):
        """The size of an axis if it is the same at every input size, and otherwise 1."""
        sizes = {value.shape[axis] for value in self.values[x]}
        return sizes.pop() if len(sizes) == 1 else 1
