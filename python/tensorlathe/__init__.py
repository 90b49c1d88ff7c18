"""Inspect, edit, convert, quantize, check and run models of PyTorch, TensorFlow, ONNX, Core ML and other formats.

model = tensorlathe.open("model.onnx", shapes={"x": [1, 3, "h", "w"]})
result = model.convert("model.tflite", quantize="int8", calibration=samples)
assert model.verify(result).passed
outputs = result.run({"x": array})
"""

import os
import sys

from . import _engine
from ._check import Check
from ._checkpoint import Checkpoint
from ._converted import Converted
from ._edits import Edited
from ._errors import (
    BadFileError,
    BadOptionError,
    CheckError,
    Error,
    LimitError,
    TensorlatheWarning,
    UnsupportedError,
)
from ._model import Model
from ._opening import open
from ._page import serve, show
from ._targets import Target, targets
from ._text import Generated, Stream, Token

__version__: str = _engine.VERSION
__all__ = [
    "BadFileError",
    "BadOptionError",
    "Check",
    "CheckError",
    "Checkpoint",
    "Converted",
    "Edited",
    "Error",
    "Generated",
    "LimitError",
    "Model",
    "Stream",
    "Target",
    "TensorlatheWarning",
    "Token",
    "UnsupportedError",
    "open",
    "serve",
    "show",
    "targets",
]

# Without a desktop, the Vulkan layer by which Mesa prefers the display's GPU does nothing but print "error: …", so it
# is turned off.
if sys.platform == "linux" and "XDG_RUNTIME_DIR" not in os.environ:
    os.environ.setdefault("NODEVICE_SELECT", "1")
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_engine.after_fork)
