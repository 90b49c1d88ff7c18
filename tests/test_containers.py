"""Models in archives and in untidy folders, and weights whose damage only a checksum or a length shows."""

import gzip
import json
import os
import shutil
import tarfile

import numpy as np
import onnx
import pytest
import tensorflow as tf

from harness import ROOT, command, corpus

SAMPLES = ROOT / "static" / "samples"
ATTENTION = SAMPLES / "attention.onnx"


def packed(folder, name, mode="w:gz", **options):
    with tarfile.open(folder.with_name(name), mode, **options) as archive:
        archive.add(folder, "./" + "a long name " * 10)
    return folder.with_name(name)


def converted(model, tmp_path):
    command.succeed("convert", model, "-o", tmp_path / "result.tflite")
    return (tmp_path / "result.tflite").read_bytes()


@pytest.fixture
def shapes(tmp_path):
    shutil.unpack_archive(SAMPLES / "shapes.zip", tmp_path)
    return tmp_path / "shapes"


@pytest.mark.parametrize(
    ("name", "mode", "layout"),
    [("m.tar.gz", "w:gz", tarfile.PAX_FORMAT), ("m.tgz", "w:gz", tarfile.GNU_FORMAT), ("m", "w", tarfile.PAX_FORMAT)],
)
def test_a_saved_model_in_a_tar(name, mode, layout, shapes, tmp_path):
    expected = converted(shapes, tmp_path)
    os.link(shapes / "saved_model.pb", shapes / "a hard link")
    (shapes / "variables" / "variables.index").rename(shapes / "blob")
    (shapes / "variables" / "variables.index").symlink_to("../blob")
    assert converted(packed(shapes, name, mode, format=layout), tmp_path) == expected


def test_a_damaged_tar(shapes):
    path = packed(shapes, "m.tar.gz")
    whole = path.read_bytes()
    for spoiled in (whole[: len(whole) // 2], whole[:-8] + bytes(4) + whole[-4:], gzip.decompress(whole)[:9000]):
        path.write_bytes(spoiled)
        with pytest.raises(command.Refused, match=r"m\.tar\.gz: the archive is cut short or damaged"):
            command.inspect(path)


def test_a_tar_past_the_limit(tmp_path):
    member = tarfile.TarInfo("model.onnx")
    member.size = (3 << 30) + 1
    (tmp_path / "m.tgz").write_bytes(gzip.compress(member.tobuf()))
    with pytest.raises(command.Refused, match="past the limit of 3 GiB"):
        command.inspect(tmp_path / "m.tgz")


def test_the_model_is_found_among_what_comes_with_it(tmp_path):
    folder = tmp_path / ".cache" / "download"
    for inner in (".ipynb_checkpoints", "test_data_set_0"):
        (folder / inner).mkdir(parents=True)
    shutil.copy(ATTENTION, folder)
    shutil.copy(ATTENTION, folder / ".ipynb_checkpoints")
    shutil.copy(SAMPLES / "shapes.zip", folder / "data.zip")
    onnx.save_tensor(onnx.numpy_helper.from_array(np.ones([2, 3])), folder / "test_data_set_0" / "input_0.pb")
    (tmp_path / "alone.onnx.gz").write_bytes(gzip.compress(ATTENTION.read_bytes()))
    for given in (folder, packed(folder, "zoo.tar.gz"), tmp_path / "alone.onnx.gz"):
        assert command.inspect(given) == command.inspect(ATTENTION)


def test_a_checkpoint_with_a_hole(tmp_path):
    module = tf.Module()
    module.kernel = tf.Variable(np.random.default_rng(0).random([64, 64], np.float32))
    module.call = tf.function(lambda x: x @ module.kernel, input_signature=[tf.TensorSpec([1, 64])])
    tf.saved_model.save(module, str(model := tmp_path / "model"), module.call)
    shard = model / "variables" / "variables.data-00000-of-00001"
    whole = shard.read_bytes()
    shard.write_bytes(whole[:4096] + bytes(4096) + whole[8192:])
    with pytest.raises(tf.errors.OpError, match="Checksum does not match"):
        tf.train.load_checkpoint(str(model / "variables" / "variables")).get_tensor("kernel/.ATTRIBUTES/VARIABLE_VALUE")
    assert command.inspect(model)["diagnostics"] == [], "looking reads no large weight"
    uses = [["convert", "-o", tmp_path / f"result.{target}"] for target in ("onnx", "tflite", "pb", "mlir")]
    for use in [*uses, ["run", "--backend=cpu", "-o", tmp_path / "result.npz"]]:
        with pytest.raises(command.Refused, match=r'00001 is damaged: the checksum of "kernel/'):
            command.succeed(*use, model)
    assert not list(tmp_path.glob("result*"))


def test_complex_weights_in_a_checkpoint(tmp_path):
    weight = np.complex64([1 + 2j, -3 + 0.5j, -1j])
    x = np.float32([2, -1, 3])
    module = tf.Module()
    module.weight = tf.Variable(weight)
    module.call = tf.function(lambda x: tf.math.imag(tf.complex(x, x) * module.weight))
    tf.saved_model.save(
        module, str(tmp_path / "saved"), module.call.get_concrete_function(tf.TensorSpec([3], name="x"))
    )
    (found,) = command.run(tmp_path / "saved", {"x": x}, "cpu")[0].values()
    np.testing.assert_allclose(found, module.call(x))


def test_a_checkpoint_s_index_with_a_changed_name(shapes):
    index = shapes / "variables" / "variables.index"
    index.write_bytes(index.read_bytes().replace(b"OBJECT_GRAPH", b"OBJECT_GRAPX"))
    with pytest.raises(command.Refused, match=r"variables\.index is cut short or damaged"):
        command.inspect(shapes)


def test_a_shard_that_is_longer_than_its_manifest(tmp_path):
    source = corpus.human("emotion")
    (shard,) = json.loads(source.read_text())["weightsManifest"][0]["paths"]
    (tmp_path / shard).write_bytes(bytes(4) + source.with_name(shard).read_bytes())
    with pytest.raises(command.Refused, match=f"4 bytes more in {shard} than the manifest lists"):
        command.inspect(shutil.copy(source, tmp_path))
