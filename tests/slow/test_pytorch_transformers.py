"""Architectures of `transformers` with a free batch and length, converted and judged by eager PyTorch at two sizes."""

from pathlib import Path

import numpy as np
import pytest

from harness import corpus
from pytorch.exported import Exported, case_names, check_exported, exported

#: How many times the tolerance two examples' outputs must be apart, so that a result which ignores its input fails.
LEAST_VARIATION = 30
#: Each trained model's repository, and the hashes of its files.
TRAINED = {
    "distilbert": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        {
            "config.json": "582122c8f414793d131e10022ce9ba04e3811a9da6389137ee2f18665b4f4d15",
            "model.safetensors": "7c3919835e442510166d267fe7cbe847e0c51cd26d9ba07b89a57b952b49b8aa",
        },
    ),
    "whisper": (
        "openai/whisper-tiny",
        {
            "config.json": "ffdccec4f3211f4c63310f2b7098f309fe70f3952cedc5e4d11e43f5b2379b98",
            "model.safetensors": "7ebd0e69e78190ffe1438491fa05cc1f5c1aa3a4c4db3bc1723adbb551ea2395",
        },
    ),
}


def assert_outputs_vary(case: Exported) -> None:
    _, outputs = case.runs[0]
    for output in outputs:
        assert np.abs(output[0] - output[1]).max() > LEAST_VARIATION * case.tolerance * np.abs(output).max()


@pytest.mark.parametrize("name", case_names("architectures"))
def test_an_architecture(name: str, tmp_path: Path) -> None:
    case = exported("architectures", name)
    assert_outputs_vary(case)
    check_exported(case, tmp_path)


@pytest.fixture
def trained_files(monkeypatch: pytest.MonkeyPatch) -> None:
    for name, (repository, hashes) in TRAINED.items():
        (corpus.MODELS / "transformers" / name).mkdir(parents=True, exist_ok=True)
        for member, sha256 in hashes.items():
            corpus.from_hub(f"transformers/{name}/{member}", repository, member, sha256)
    monkeypatch.setenv("TRAINED_TRANSFORMERS", str(corpus.MODELS / "transformers"))


@pytest.mark.usefixtures("trained_files")
@pytest.mark.parametrize("name", TRAINED)
def test_a_trained_model(name: str, tmp_path: Path) -> None:
    case = exported("trained_transformers", name)
    assert_outputs_vary(case)
    check_exported(case, tmp_path, backends=())
    for result in tmp_path.iterdir():
        result.unlink()
