"""Language models from JavaScript, beside the Python package."""

import json
import subprocess

import numpy as np
import pytest

import tensorlathe
from harness import ROOT, browser
from language.models import tiny


@pytest.mark.usefixtures("built")
def test_generating_converting_and_checking_in_node(tmp_path):
    words = [ROOT / "tests" / "harness" / "language.js", browser.SITE, tiny("llama_wide"), tiny("bert_classifier")]
    found = json.loads(subprocess.check_output(["node", *words, tmp_path / "result.gguf"], timeout=120))
    model = tensorlathe.open(tiny("llama_wide"))

    greedy = model.generate("The class", max_tokens=12, backend="cpu")
    assert found["greedy"]["tokens"] == greedy.tokens and "".join(found["streamed"]) == greedy.text
    sampled = model.generate("The class", max_tokens=12, raw=True, temperature=0.8, top_k=20, seed=3, backend="cpu")
    assert found["sampled"]["tokens"] == sampled.tokens != greedy.tokens
    assert found["stopped"] == "enough" and "temperature must be" in found["wrong"]

    assert found["names"] == ["llama_wide.q4_k_m.gguf", "llama_wide.int4.zip"] and "has no q4_0" in found["refused"]
    assert found["language"]["calibration_tokens"] > 100
    (tmp_path / "text.txt").write_text("The class of an object is its type, and so on.")
    check = model.verify(tmp_path / "result.gguf", text=tmp_path / "text.txt", backend="cpu").details
    assert found["check"]["mean_divergence"] == pytest.approx(check["mean_divergence"], rel=0.1)

    logits = tensorlathe.open(tiny("bert_classifier")).run(text=["A class", "An object of a class"], backend="cpu")
    np.testing.assert_allclose(found["logits"], logits["logits"].ravel(), atol=1e-4)
