"""Pictures and sentences that scikit-image and scikit-learn bundle. Each set is split into calibration and held out."""

import functools
import io
import json
import re
import zipfile

import numpy as np
from PIL import Image

from . import corpus

WHEELS = {
    "scikit-image==0.24.0": "fa27b3a0dbad807b966b8db2d78da734cb812ca4787f7fbb143764800ce2fa9c",
    "scikit-learn==1.5.2": "f8b0ccd4a902836493e026c03256e8b206656f91fbcc4fde28c57a5b752561f1",
}
PHOTOGRAPHS = "astronaut camera chelsea china coffee coins flower motorcycle_left rocket brick ihc page text retina"


def members(pattern):
    for requirement, sha256 in WHEELS.items():
        with zipfile.ZipFile(corpus.verified(corpus.wheel_of(requirement), sha256)) as wheel:
            yield from (wheel.read(name) for name in sorted(wheel.namelist()) if re.search(pattern, name))


@functools.cache
def photographs():
    pattern = rf"/({PHOTOGRAPHS.replace(' ', '|')})\.(png|jpg)$"
    return [Image.open(io.BytesIO(data)).convert("RGB") for data in members(pattern)]


def crops(count, height, width, seed, mode="RGB"):
    """Seeded parts of the photographs, as bytes of shape `[count, height, width, channels]`."""
    rng = np.random.default_rng(seed)
    found = []
    for at in range(count):
        picture = photographs()[at % len(photographs())]
        scale = min(picture.width / width, picture.height / height) * rng.uniform(0.3, 1)
        left = rng.uniform(0, picture.width - width * scale)
        top = rng.uniform(0, picture.height - height * scale)
        box = (left, top, left + width * scale, top + height * scale)
        found.append(np.atleast_3d(picture.resize((width, height), Image.BILINEAR, box).convert(mode)))
    return np.stack(found)


def pieces(word, vocabulary, prefix=""):
    """BERT's word pieces: the longest start that the vocabulary has, and so on."""
    end = next((end for end in range(len(word), 0, -1) if prefix + word[:end] in vocabulary), 0)
    return [prefix + word[:end], *pieces(word[end:], vocabulary, "##")] if end else []


def sentences(length=32):
    """MiniLM's inputs for the prose in scikit-learn's descriptions of data sets, padded, in a seeded order."""
    text = re.sub(r"\s+", " ", " ".join(data.decode() for data in members(r"descr/.*\.rst$")))
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][\w ,'()-]{30,200}\.", text)))
    sha256 = "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0"
    path = corpus.from_hub("minilm_tokenizer.json", "Xenova/all-MiniLM-L6-v2", "tokenizer.json", sha256)
    vocabulary = json.loads(path.read_text())["model"]["vocab"]
    ids = np.zeros([len(found), length], np.int64)
    for row, sentence in zip(ids, np.random.default_rng(0).permutation(found), strict=True):
        words = re.findall(r"[a-z0-9]+|\S", sentence.lower())
        token_ids = [vocabulary[piece] for word in ["[CLS]", *words, "[SEP]"] for piece in pieces(word, vocabulary)][
            :length
        ]
        row[: len(token_ids)] = token_ids
    return {"input_ids": ids, "attention_mask": (ids > 0).astype(np.int64), "token_type_ids": np.zeros_like(ids)}
