"""Runs MediaPipe's tasks on the pictures of an .npy file. The jobs come on the standard input, as JSON."""

import ctypes
import errno
import json
import platform
import socket
import struct
import sys

import numpy as np


def deny_sockets():
    """MediaPipe sends metrics to its makers, and has no switch for that. So Linux is asked to refuse it any socket."""
    socket_call = {"x86_64": 41, "aarch64": 198}[platform.machine()]
    load_call_number, jump_if_equal, give = 0x20, 0x15, 0x06
    fail, allow = 0x0005_0000 | errno.EACCES, 0x7FFF_0000
    steps = [(load_call_number, 0, 0, 0), (jump_if_equal, 0, 1, socket_call), (give, 0, 0, fail), (give, 0, 0, allow)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl = ctypes.CDLL(None).prctl
    no_new_privileges, seccomp, by_filter = 38, 22, 2
    prctl(no_new_privileges, *map(ctypes.c_ulong, [1, 0, 0, 0]))
    prctl(seccomp, ctypes.c_ulong(by_filter), struct.pack("HP", len(steps), ctypes.addressof(program)))
    try:
        socket.socket().close()
    except PermissionError:
        return
    sys.exit("MediaPipe is not run, since it could not be kept from the network")


deny_sockets()

import mediapipe  # noqa: E402
from mediapipe.tasks.python import BaseOptions, vision  # noqa: E402

PICTURES = [mediapipe.Image(mediapipe.ImageFormat.SRGB, picture) for picture in np.load(sys.argv[1])]


def classify(path):
    """Each picture's labels and scores, from the best down."""
    with vision.ImageClassifier.create_from_options(vision.ImageClassifierOptions(BaseOptions(path))) as classifier:
        results = [classifier.classify(picture).classifications[0] for picture in PICTURES]
    return [[(category.category_name, category.score) for category in result.categories] for result in results]


def detect(path):
    """Each picture's labels, scores and boxes. A box is its left, top, width and height in pixels."""

    def described(detection):
        box = detection.bounding_box
        (category,) = detection.categories
        return category.category_name, category.score, [box.origin_x, box.origin_y, box.width, box.height]

    with vision.ObjectDetector.create_from_options(vision.ObjectDetectorOptions(BaseOptions(path))) as detector:
        return [list(map(described, detector.detect(picture).detections)) for picture in PICTURES]


def describe(path):
    """The metadata, as MediaPipe's own parser reads it."""
    from mediapipe.tasks.metadata import metadata_schema_py_generated as metadata
    from mediapipe.tasks.metadata import schema_py_generated as schema

    with open(path, "rb") as file:
        model = schema.ModelT.InitFromObj(schema.Model.GetRootAsModel(file.read(), 0))
    (entry,) = [entry for entry in model.metadata if entry.name == b"TFLITE_METADATA"]
    root = metadata.ModelMetadata.GetRootAsModelMetadata(bytes(model.buffers[entry.buffer].data), 0)
    return plain(metadata.ModelMetadataT.InitFromObj(root))


def plain(value):
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, np.ndarray | list):
        return [plain(item) for item in (value.tolist() if isinstance(value, np.ndarray) else value)]
    return {name: plain(field) for name, field in vars(value).items()} if hasattr(value, "__dict__") else value


JOBS = {"classify": classify, "detect": detect, "describe": describe}

print(json.dumps([JOBS[job](path) for job, path in json.load(sys.stdin)]))
