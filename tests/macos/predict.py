"""Has Core ML itself predict with the packages that the tests have kept: `predict.py FOLDER`. This needs macOS.

The tests keep each package that they run, with its inputs and our outputs, if `TENSORLATHE_KEEP_PACKAGES` names a
folder. They have judged those outputs by the package's source."""

import sys
from pathlib import Path

import coremltools as ct
import numpy as np
from PIL import Image

#: As a share of an output's largest value. Core ML adds up in `float16`, where we add up in `float32` and then round.
TOLERANCES = {"float32": 1e-3, "float16": 5e-2}


def feature(description, array: np.ndarray):
    if not description.type.HasField("imageType"):
        return array
    levels = array[0].transpose(1, 2, 0).round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)


def check(case: Path) -> None:
    model = ct.models.MLModel(str(case / "model.mlpackage"), compute_units=ct.ComputeUnit.CPU_ONLY)
    spec = model.get_spec()
    given = np.load(case / "inputs.npz")
    inputs = {port.name: feature(port, given[port.name]) for port in spec.description.input}
    outputs = model.predict(inputs, state=model.make_state() if spec.description.state else None)
    tolerance = TOLERANCES["float16" if "FLOAT16" in str(spec.mlProgram) else "float32"]
    for name, wanted in np.load(case / "outputs.npz").items():
        actual = outputs[name]
        # A classifier gives its scores by label.
        if isinstance(actual, dict):
            actual = np.sort(list(actual.values()))
            wanted = np.sort(wanted.ravel())
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(np.reshape(actual, wanted.shape), wanted, 0, tolerance * largest, err_msg=name)


def main() -> None:
    cases = sorted(Path(sys.argv[1]).iterdir())
    failures = 0
    for case in cases:
        # This comes first, so that a crash inside Core ML leaves the name of its cause.
        print(case.name, flush=True)
        try:
            check(case)
        except Exception as error:
            failures += 1
            print(f"  FAILED: {error}", flush=True)
    print(f"Core ML agrees on {len(cases) - failures} of {len(cases)} packages")
    sys.exit(failures > 0 or not cases)


if __name__ == "__main__":
    main()
