"""Two published models of `transformers`, with their trained weights, from the folders that the test fills."""

import os
from pathlib import Path

import transformers
from torch_case import Case, floats, ints

MODELS = Path(os.environ["TRAINED_TRANSFORMERS"])


def distilbert() -> Case:
    model = transformers.DistilBertForSequenceClassification.from_pretrained(MODELS / "distilbert").eval()
    tokens = ints("batch", "length", low=2000, high=12000)
    inputs = {"input_ids": tokens, "attention_mask": ints("batch", "length", low=0, high=2)}
    return Case(model, inputs, {"length": (16, 41)})


def whisper() -> Case:
    model = transformers.WhisperForConditionalGeneration.from_pretrained(MODELS / "whisper", use_cache=False).eval()
    inputs = {
        "input_features": floats("batch", 80, 3000, low=-1, high=1),
        "decoder_input_ids": ints("batch", "length", high=50000),
    }
    return Case(model, inputs, {"batch": (2, 1), "length": (4, 9)}, tolerance=1e-3)
