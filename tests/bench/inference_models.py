"""The models whose runs are timed, in the browser and natively, and the arguments that pick among them."""

import hashlib
import sys
from pathlib import Path

from harness import CACHE

#: Each model, with the function of `inference_makers` that makes it. A group has a geometric mean of its own.
GROUPS = {
    "float": {
        "MobileNetV2": "mobilenet",
        "ResNet-50": "resnet",
        "Face detection": "face_detection",
        "MiniLM": "minilm",
    },
    "quantized": {
        "int8 MobileNetV2": "int8_mobilenet",
        "dynamic MiniLM": "dynamic_minilm",
        "int4 MiniLM": "int4_minilm",
    },
}
MAKERS = {name: maker for models in GROUPS.values() for name, maker in models.items()}
THREADS = ["1", "2"]


def check_arguments(*further_words):
    known = [*GROUPS, *MAKERS, *THREADS, *further_words]
    if unknown := [word for word in sys.argv[1:] if word not in known]:
        sys.exit(f"{unknown[0]!r} is none of {', '.join(map(repr, known))}")


def chosen(names):
    """Those that are among the arguments, or else all."""
    return [name for name in names if name in sys.argv] or list(names)


def chosen_groups():
    """The models of each group that the arguments name, by themselves or by their group, or else all."""
    named = {group: [name for name in names if {group, name} & set(sys.argv)] for group, names in GROUPS.items()}
    return {group: names for group, names in named.items() if names} or GROUPS


def prepared(groups):
    """Returns a folder with a subfolder for each of these models, whose `case.json` names files, inputs and outputs."""
    makers_code = Path(__file__).with_name("inference_makers.py").read_bytes()
    root = CACHE / "models" / f"inference-{hashlib.sha256(makers_code).hexdigest()[:12]}"
    for name in (name for names in groups.values() for name in names):
        if not (root / name / "case.json").exists():
            # This import is late, since TensorFlow takes seconds to load.
            from . import inference_makers

            (root / name).mkdir(parents=True, exist_ok=True)
            getattr(inference_makers, MAKERS[name])(root / name)
    return root
