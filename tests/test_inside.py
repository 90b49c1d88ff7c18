"""Running on the user's input, finding a fault, and explaining an output, with the command."""

import wave

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from cases import faults, tensorflow_cases
from harness import command, corpus, real_inputs
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of


@pytest.fixture(scope="module")
def converted_minilm(tmp_path_factory):
    path = tmp_path_factory.mktemp("minilm") / "converted.onnx"
    command.succeed("convert", corpus.minilm().model, "-o", path, "--opset", 20)
    return path


@pytest.mark.parametrize("fault", faults.OF_MINILM)
def test_a_fault_deep_in_a_renamed_minilm(fault, converted_minilm, tmp_path):
    node = faults.planted(converted_minilm, tmp_path / "faulty.onnx", *faults.OF_MINILM[fault])
    result = command.call("verify", corpus.minilm().model, tmp_path / "faulty.onnx")
    assert result.returncode == 1 and f'and node "{node}" of faulty.onnx.' in result.stdout
    assert (f'first NaN comes from node "{node}"' in result.stdout) == (fault == "nan")
    assert (f'node "{node}"' in command.succeed("verify", tmp_path / "faulty.onnx").stdout) == (fault == "nan")


def test_a_fault_across_formats_and_layouts(tmp_path):
    source = corpus.face_detection().model
    command.succeed("convert", source, "-o", tmp_path / "converted.onnx")
    node = faults.planted(tmp_path / "converted.onnx", tmp_path / "faulty.onnx", "Conv", 20, faults.a_little_off)
    assert f'and node "{node}" of faulty.onnx.' in command.call("verify", source, tmp_path / "faulty.onnx").stdout
    assert "first differ" not in command.succeed("verify", source, tmp_path / "converted.onnx").stdout
    assert "agree" in command.succeed("verify", source, "--against-cpu", "--backend", "gpu").stdout


def test_the_first_nan_and_the_first_infinity(tmp_path):
    def body(x):
        return tf.tanh(tf.subtract(*[tf.exp(x * 50, "grows") + 1] * 2, "cancels") + x)

    model = tensorflow_cases.case(body, [3]).frozen_graph(tmp_path).model
    causes = {
        0.1: ["The outputs are finite"],
        3: ['NaN comes from node "cancels" (Sub)', 'infinity comes from node "grows" (Exp)'],
        np.nan: ['NaN comes from the input "x0"'],
    }
    for value, texts in causes.items():
        np.save(tmp_path / "x.npy", np.array([0, value, 1]))
        result = command.call("verify", model, "--input", tmp_path / "x.npy")
        assert result.returncode == (value != 0.1) and all(text in result.stdout for text in texts), result


def test_outputs_saved_from_the_model_s_own_runtime(tmp_path):
    case = corpus.face_detection()
    outputs = judge_of(case.model).run(case.input_sets[0])
    np.savez(tmp_path / "in.npz", **case.input_sets[0])
    others = {
        "agree with": outputs,
        "differ from": {name: output * 1.001 for name, output in outputs.items()},
        '"scores" is none of the outputs': {"scores": np.zeros(3)},
        "was saved as float32[2]": dict.fromkeys(outputs, np.zeros(2, np.float32)),
    }
    for text, saved in others.items():
        np.savez(tmp_path / "out.npz", **saved)
        result = command.call("verify", case.model, "--input", tmp_path / "in.npz", "--expected", tmp_path / "out.npz")
        assert result.returncode == (saved is not outputs) and text in result.stdout + result.stderr


def given(shape, path, *options):
    """Returns the array that a model with an input of this shape is fed from a file."""
    model = tensorflow_cases.case(tf.identity, shape).frozen_graph(path.parent).model
    command.succeed("run", model, "--input", path, "-o", path.parent / "out.npz", *options)
    return np.load(path.parent / "out.npz")["Identity_1"]


def test_a_picture_as_the_input(tmp_path):
    pixels = real_inputs.crops(1, 20, 30, 0)
    path = tmp_path / "Picture.PNG"
    Image.fromarray(pixels[0]).save(path)
    np.testing.assert_allclose(given(["n", "h", "w", 3], path), pixels / 255, atol=1e-6)
    turned = given([1, 3, 20, 30], path, "--bgr", "--mean", "1,2,3", "--std", "2")
    np.testing.assert_allclose(turned, ((pixels[..., ::-1] - [1.0, 2, 3]) / 2).transpose(0, 3, 1, 2), atol=1e-4)
    small = np.asarray(Image.fromarray(pixels[0]).resize((15, 10), Image.BILINEAR))
    np.testing.assert_allclose(given([1, 10, 15, 3], path)[0], small / 255, atol=2 / 255)
    with pytest.raises(command.Refused, match=r"Picture\.PNG.*a picture needs"):
        given([1, 8], path)


@pytest.mark.parametrize("channels", [1, 2])
def test_sound_as_the_input(channels, tmp_path):
    path = tmp_path / "sound.wav"
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.random.default_rng(0).integers(-32768, 32768, 50 * channels, np.int16).tobytes())
    wanted = tf.audio.decode_wav(path.read_bytes()).audio.numpy().mean(1)
    np.testing.assert_allclose(given(["n", "w"], path), [wanted], atol=1e-6)
    np.testing.assert_allclose(given([1, 60, 1], path)[0, :, 0], np.pad(wanted, (0, 10)), atol=1e-6)
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(command.Refused, match=r"sound\.wav"):
        given(["n", "w"], path)


@pytest.fixture(scope="module")
def faces():
    case = corpus.emotions()
    return (
        case.model,
        keras.models.load_model(case.model, compile=False),
        real_inputs.crops(1, 64, 64, 0, "L") / np.float32(127.5) - 1,
    )


def explained(faces, folder, *options):
    np.save(folder / "x.npy", faces[2])
    command.succeed("explain", faces[0], "--input", folder / "x.npy", "-o", folder / "out.npz", *options)
    return dict(np.load(folder / "out.npz"))


def gradient_at(model, x, element):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        score = model(x)[:, element]
    return tape.gradient(score, x).numpy()


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_saliency_and_integrated_gradients(backend, faces, tmp_path):
    _, model, x = faces
    wanted = np.abs(gradient_at(model, x, int(np.argmax(model(x)))))
    assert_close(explained(faces, tmp_path, "--backend", backend), {"input_1": wanted}, 1e-3)
    steps = np.float32((np.arange(32) + 0.5) / 32).reshape(32, 1, 1, 1)
    wanted = x * gradient_at(model, x * steps, 2).mean(0)
    found = explained(faces, tmp_path, "--method", "integrated", "--element", 2, "--backend", backend)
    assert_close(found, {"input_1": wanted}, 5e-3)


@pytest.mark.parametrize("layer", [None, "add_3"])
@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_grad_cam(backend, layer, faces, tmp_path):
    _, model, x = faces
    name = layer or [candidate.name for candidate in model.layers if len(candidate.output.shape) == 4][-1]
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(x))
        maps, scores = keras.Model(model.inputs[0], [model.get_layer(name).output, model.outputs[0]])(x)
        best = tf.reduce_max(scores)
    wanted = np.maximum(maps[0].numpy() @ tape.gradient(best, maps).numpy().mean((0, 1, 2)), 0)
    options = ["--method", "gradcam", "--backend", backend] + ["--wrt", layer] * bool(layer)
    assert wanted.any()
    assert_close(explained(faces, tmp_path, *options), {name: wanted}, 1e-3)


def test_sensitivity_foretells_the_noise_of_rounding(tmp_path):
    """The first layer has one outlier that nothing reads, and it stretches the range."""
    first = tensorflow_cases.weights(64, 64) / 8
    second = tensorflow_cases.weights(64, 256) / 8
    first[:, 0] = 30 * first[:, 0]
    second[0] = 0

    def body(x, rounded=None):
        for name, layer in {"wide": lambda x: x @ first, "bent": tf.tanh, "last": lambda x: x @ second}.items():
            x = tf.identity(layer(x), name)
            if name == rounded:
                step = (tf.reduce_max(x) - tf.reduce_min(x)) / 255
                x = tf.round(x / step) * step
        return x

    model = tensorflow_cases.case(body, [16, 64]).frozen_graph(tmp_path).model
    x = random_inputs({"x": [16, 64]})["x"]
    found = explained((model, None, x), tmp_path, "--method", "sensitivity")
    for name in ("wide", "bent", "last"):
        noise = np.square(body(tf.constant(x), name) - body(tf.constant(x))).sum()
        assert found[name] == pytest.approx(10 * np.log10(np.square(body(tf.constant(x))).sum() / noise), abs=1)
    assert found["wide"] < found["last"] - 10
