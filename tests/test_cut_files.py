"""A file of any format that has lost its end is named, in plain words and with advice."""

import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path

import onnx
import pytest

from cases.onnx_cases import Graph
from harness import ROOT, command, corpus

SAMPLES = ROOT / "static" / "samples"
ADVICE = "download or copy it again"
SHARES = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99)

#: Writes a model into a folder, and gives the path to open.
Maker = Callable[[Path], Path]


def copied(source: Path, folder: Path) -> Path:
    return Path(shutil.copy(source, folder))


def sample(name: str) -> Maker:
    return lambda folder: copied(SAMPLES / name, folder)


def saved_model(folder: Path) -> Path:
    shutil.unpack_archive(SAMPLES / "shapes.zip", folder)
    return folder / "shapes"


def tarball(folder: Path) -> Path:
    return Path(shutil.make_archive(str(folder / "shapes"), "gztar", folder, saved_model(folder).name))


def external_data(folder: Path) -> Path:
    model = Graph("float[n,64] x", "y = MatMul(x, k)", {"k": [64, 64]}).model()
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights.data")
    return folder / "model.onnx"


def graph_as_text(folder: Path) -> Path:
    from tensorflow.core.framework.graph_pb2 import GraphDef

    (folder / "edges.pbtxt").write_text(str(GraphDef.FromString((SAMPLES / "edges.pb").read_bytes())))
    return folder / "edges.pbtxt"


def keras_archive(folder: Path) -> Path:
    import keras

    keras.Sequential([keras.Input([4]), keras.layers.Dense(3)]).save(folder / "model.keras")
    return folder / "model.keras"


def mlir_text(folder: Path) -> Path:
    command.succeed("convert", SAMPLES / "attention.onnx", "-o", folder / "model.mlir")
    return folder / "model.mlir"


def mlir_bytecode(folder: Path) -> Path:
    from harness import xla

    (folder / "model.mlirbc").write_bytes(xla.portable(mlir_text(folder).read_text()))
    return folder / "model.mlirbc"


def tfjs(folder: Path) -> Path:
    model = corpus.human("blazeface")
    copied(model.with_suffix(".bin"), folder)
    return copied(model, folder)


#: The maker of a model, by the file in it that is cut.
MAKERS: dict[str, Maker] = {
    **{name: sample(name) for name in ("attention.onnx", "denoiser.tflite", "edges.pb", "shapes.zip")},
    "weights.data": external_data,
    "edges.pbtxt": graph_as_text,
    "shapes/saved_model.pb": saved_model,
    "shapes/variables/variables.index": saved_model,
    "shapes/variables/variables.data-00000-of-00001": saved_model,
    "shapes.tar.gz": tarball,
    "emotion_model.hdf5": lambda folder: copied(corpus.emotions().model, folder),
    "model.keras": keras_archive,
    "model.mlir": mlir_text,
    "model.mlirbc": mlir_bytecode,
    "blazeface.json": tfjs,
    "blazeface.bin": tfjs,
}
if corpus.LOCAL:
    MAKERS["resnet8.h5"] = lambda folder: copied(corpus.resnet8().model, folder)


@pytest.mark.parametrize("name", MAKERS)
def test_a_cut_file_is_refused_with_advice(name: str, tmp_path: Path) -> None:
    model = MAKERS[name](tmp_path)
    command.succeed("inspect", model)
    file = tmp_path / name
    whole = file.read_bytes()
    for share in SHARES:
        file.write_bytes(whole[: int(len(whole) * share)])
        result = command.spawn("inspect", model)
        assert result.returncode == 1, share
        assert file.name in result.stderr and "cut short" in result.stderr and ADVICE in result.stderr, result.stderr


def test_an_hdf5_file_is_told_its_whole_size(tmp_path: Path) -> None:
    whole = corpus.emotions().model.read_bytes()
    (tmp_path / "model.h5").write_bytes(whole[:-1])
    with pytest.raises(command.Refused, match=f"it has {len(whole) - 1} bytes, and needs at least {len(whole)}"):
        command.inspect(tmp_path / "model.h5")


def test_a_tflite_file_that_has_lost_only_its_labels_opens_with_a_warning(tmp_path: Path) -> None:
    model = copied(corpus.face_detection().model, tmp_path)
    with zipfile.ZipFile(model, "a") as archive:
        archive.writestr("labels.txt", "face\n" * 100)
    assert command.inspect(model)["diagnostics"] == []
    model.write_bytes(model.read_bytes()[:-200])
    (warning,) = command.inspect(model)["diagnostics"]
    assert "the files after the model are lost" in warning["message"] and ADVICE in warning["message"]
