"""Runs the samples that `export_opinfo.py` has exported, and tells whether each is right, refused or wrong.

    python -m pytorch.opinfo FOLDER [OP ...]

That prints each sample of these ops which is not right. An op may be a pattern, such as `linalg.*`.
"""

import fnmatch
import json
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import tensorlathe

Verdict = Literal["right", "refused", "wrong"]

#: Of an element's magnitude, plus a tenth of the largest in its tensor, since sums cancel.
TOLERANCE = 1e-4

#: PyTorch's decomposition of this op gives another second result than the op does, so it is not judged.
DECOMPOSED_WRONGLY = "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu"


@dataclass
class Outcome:
    op: str
    path: Path
    record: dict[str, Any]
    verdict: Verdict
    reason: str

    @property
    def form(self) -> str:
        return self.path.name.split(".", 1)[1]

    @property
    def is_core(self) -> bool:
        return bool(self.record["forms"][self.form])

    def __str__(self) -> str:
        reason = " ".join(self.reason.split())[:400]
        return f"{self.verdict} {self.op}/{self.path.name}: {reason}\n    {self.record['sample'][:300]}"


def difference(actual: NDArray[Any], expected: NDArray[Any], has_free_values: bool) -> str | None:
    """What is wrong with a result, if anything is."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"{actual.dtype}{list(actual.shape)} in place of {expected.dtype}{list(expected.shape)}"
    if has_free_values:
        return None
    if expected.dtype.kind == "f":
        tolerance = max(TOLERANCE, float(np.finfo(expected.dtype).eps))
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        agrees = np.isclose(actual, expected, rtol=tolerance, atol=tolerance * max(scale / 10, 0.01), equal_nan=True)
    else:
        agrees = actual == expected
    return None if agrees.all() else f"{actual[~agrees][:4]} in place of {expected[~agrees][:4]}"


def judge(path: Path, arrays: dict[str, NDArray[Any]], record: dict[str, Any]) -> tuple[Verdict, str]:
    """Only an `UnsupportedError` is a refusal, unless the program has no results to give."""
    inputs = [array for name, array in arrays.items() if name.startswith("input")]
    expected = {name: array for name, array in arrays.items() if name.startswith("output")}
    try:
        model = tensorlathe.open(path)
        results = model.run({port["name"]: x for port, x in zip(model.inputs, inputs, strict=True)}, backend="cpu")
    except tensorlathe.UnsupportedError as error:
        return "refused", str(error)
    except tensorlathe.Error as error:
        return "wrong" if expected else "refused", f"{type(error).__name__}: {error}"
    # Inputs that the op writes to are further outputs.
    actual = {name: array for name, array in results.items() if not name.endswith("_updated")}
    if len(actual) != len(expected):
        return "wrong", f"{len(actual)} outputs in place of {len(expected)}"
    for (name, array), wanted in zip(actual.items(), expected.values(), strict=True):
        if fault := difference(array, wanted, record["has_free_values"]):
            return "wrong", f"{name} has {fault}"
    if record["is_complex"]:
        return "refused", "a complex output, which is right as pairs of floats"
    return "right", ""


def outcomes(folder: Path, patterns: Sequence[str] = ("*",), most: int = sys.maxsize) -> Iterator[Outcome]:
    """Judges each form of the first `most` samples of each op."""
    for path in sorted(folder.glob("*/*.json")):
        op = path.parent.name
        if not any(fnmatch.fnmatchcase(op, pattern) for pattern in patterns):
            continue
        record = json.loads(path.read_text())
        for form in record["forms"] if record["place"] < most else []:
            if (op, form) == (DECOMPOSED_WRONGLY, "core.pt2"):
                continue
            program = path.with_suffix(f".{form}")
            with np.load(path.with_suffix(".npz")) as arrays, warnings.catch_warnings(action="ignore"):
                yield Outcome(op, program, record, *judge(program, dict(arrays), record))


def counts(judged: Sequence[Outcome]) -> dict[str, Counter[str]]:
    """A sample is of Core ATen if all its ops are, as it was exported or after decomposing."""
    return {
        "Core ATen": Counter(outcome.verdict for outcome in judged if outcome.is_core),
        "all that export": Counter(outcome.verdict for outcome in judged if outcome.form == "pt2"),
    }


def summary(judged: Sequence[Outcome]) -> str:
    return "\n".join(
        f"{name}: {count['right']} of {count.total()} right ({count['right'] / max(count.total(), 1):.1%}), "
        f"{count['refused']} refused, {count['wrong']} wrong"
        for name, count in counts(judged).items()
    )


if __name__ == "__main__":
    judged = list(outcomes(Path(sys.argv[1]), sys.argv[2:] or ["*"]))
    print(*(outcome for outcome in judged if outcome.verdict != "right"), summary(judged), sep="\n")
