"""Small models in int8 for TFLite Micro, the Ethos-U and XNNPACK: that each is taken whole, and computes its source."""

import json

import numpy as np
import pytest

from devices import models, onnx_models, runtimes
from devices.checks import ops_of, run_for, run_in_litert, run_in_micro
from devices.runtimes import decibels
from harness import command
from harness.quantizing import float_ops

FUSED = "UNIDIRECTIONAL_SEQUENCE_LSTM"
#: An error of 5%. TFLiteConverter's files of the Keras models have from 18 to 35 dB.
LEAST_DECIBELS = 26


def quantized(subject, profile, folder, *options):
    models.quantize(subject, profile, folder / "result.tflite", *options)
    return folder / "result.tflite"


def made_of(body, shape, folder, spread=0.3):
    """An ONNX model with that body, for samples of that shape. Its calibration sees them all, so none is clipped."""
    held_out = models.random_samples(shape, 4, seed=1)
    path, expected = onnx_models.write(folder / "model.onnx", body, held_out, spread)
    calibration = np.concatenate([models.random_samples(shape, 12, seed=0), held_out])
    return models.Subject(path, [], calibration, held_out, expected)


@pytest.mark.parametrize("framework", models.FRAMEWORKS)
@pytest.mark.parametrize("name", models.SMALL)
def test_a_small_model_runs_in_tflite_micro(name, framework, tmp_path):
    subject = models.small(name, framework)
    result = quantized(subject, "micro", tmp_path, "--io", "int8")
    assert float_ops(result) == []
    outputs = run_in_micro(result, subject.held_out, most_steps=5 if name == "attention" else 1)
    assert decibels(subject.expected, outputs) > LEAST_DECIBELS
    assert (FUSED in ops_of(result)) == (name == "lstm")


@pytest.mark.parametrize("profile", ["ethos-u", "xnnpack"])
@pytest.mark.parametrize("name", models.SMALL)
def test_a_small_model_is_delegated_whole(name, profile, tmp_path):
    subject = models.small(name, "keras")
    result = quantized(subject, profile, tmp_path)
    assert decibels(subject.expected, run_for(profile, result, subject.held_out)) > LEAST_DECIBELS


def test_ports_are_integers_for_the_ethos_u_unless_floats_are_asked_for(tmp_path):
    subject = models.small("dilated", "onnx")
    result = tmp_path / "result.tflite"
    assert "the inputs and outputs are integers" in models.quantize(subject, "ethos-u", result).stderr
    assert command.inspect(result)["inputs"][0]["dtype"] == "int8"
    models.quantize(subject, "ethos-u", result, "--io", "float")
    assert command.inspect(result)["inputs"][0]["dtype"] == "float32"


TIME_FIRST = "steps = Transpose <perm = [1, 0, 2]> (x)\n"
FIRST_STATE = """
    zero = Constant <value_ints = [0]> ()
    one = Constant <value_ints = [1]> ()
    first = Slice (steps, zero, one, zero)
"""
#: Each has 8 features and 8 units. The number is that of the LSTMs which become fused ops for TFLite Micro.
RECURRENT = {
    "both_ways": ('y = LSTM <hidden_size = 8, direction = "bidirectional"> (steps, w_2_32_8, r_2_32_8, b_2_64)', 2),
    "stacked": (
        """between = LSTM <hidden_size = 8> (steps, w_1_32_8, r_1_32_8)
        one = Constant <value_ints = [1]> ()
        rows = Squeeze (between, one)
        y = LSTM <hidden_size = 8> (rows, v_1_32_8, s_1_32_8)""",
        2,
    ),
    "batch_of_six": ("y = LSTM <hidden_size = 8> (x, w_1_32_8, r_1_32_8, b_1_64)", 0),
    "batch_of_two": (
        """halves = Constant <value_ints = [3, 2, 8]> ()
        pairs = Reshape (x, halves)
        outputs, y = LSTM <hidden_size = 8> (pairs, w_1_32_8, r_1_32_8, b_1_64)""",
        1,
    ),
    "last_cell": ("outputs, last, y = LSTM <hidden_size = 8> (steps, w_1_32_8, r_1_32_8, b_1_64)", 0),
    "given_state": (FIRST_STATE + 'y = LSTM <hidden_size = 8> (steps, w_1_32_8, r_1_32_8, "", "", first, first)', 0),
    "gru_that_resets_after": (
        FIRST_STATE
        + 'y = GRU <hidden_size = 8, linear_before_reset = 1> (steps, w_1_24_8, r_1_24_8, b_1_48, "", first)',
        0,
    ),
    "plain_rnn": ("y = RNN <hidden_size = 8> (steps, w_1_8_8, r_1_8_8, b_1_16)", 0),
}


@pytest.mark.parametrize("name", RECURRENT)
def test_other_recurrent_layers(name, tmp_path):
    body, fused_count = RECURRENT[name]
    subject = made_of(TIME_FIRST + body, (6, 8), tmp_path)
    for profile in ("ethos-u", "micro"):
        result = quantized(subject, profile, tmp_path, "--io", "int8")
        assert float_ops(result) == []
        assert decibels(subject.expected, run_for(profile, result, subject.held_out, most_steps=3)) > LEAST_DECIBELS
    assert ops_of(result).count(FUSED) == fused_count


@pytest.mark.parametrize("profile", ["micro", "ethos-u", "xnnpack"])
def test_a_cell_that_counts_up_and_down_is_not_clipped_or_lost(profile, tmp_path):
    """The gates are open, so each cell sums its input. It passes 20 midway, and ends near 0."""
    weights = ", ".join(["0"] * 6 + ["0.9", "-0.6"])
    biases = ", ".join(["7.5"] * 6 + ["0"] * 10)
    body = f"""{TIME_FIRST}
        weights = Constant <value = float[1, 8, 1] {{{weights}}}> ()
        recurrence = Constant <value = float[1, 8, 2] {{{", ".join(["0"] * 16)}}}> ()
        biases = Constant <value = float[1, 16] {{{biases}}}> ()
        outputs, y = LSTM <hidden_size = 2> (steps, weights, recurrence, biases)"""
    samples = np.float32([[[2]] * 24 + [[-2]] * 24 + [[last]] for last in np.linspace(-2, 2, 9)])
    path, expected = onnx_models.write(tmp_path / "model.onnx", body, samples)
    result = quantized(models.Subject(path, [], samples, samples, expected), profile, tmp_path, "--io", "int8")
    # The runtimes' fused LSTMs have different tables for tanh, and this cell sums their differences too.
    np.testing.assert_allclose(run_for(profile, result, samples, most_steps=8), expected, atol=0.08)


@pytest.mark.parametrize("name", ["lstm", "gru"])
@pytest.mark.parametrize("options", [["--keep-float", "outputs"], ["--quantize", "int16x8"]], ids=" ".join)
def test_recurrent_layers_in_other_precisions(name, options, tmp_path):
    subject = models.small(name, "onnx")
    np.save(tmp_path / "data.npy", subject.calibration)
    mode = [] if "--quantize" in options else ["--quantize", "int8"]
    result = tmp_path / "result.tflite"
    given = ["--for", "micro", "--calibration", tmp_path / "data.npy"]
    command.succeed("convert", subject.path, "-o", result, *given, *mode, *options)
    assert (float_ops(result) == []) == ("int16x8" in options)
    assert decibels(subject.expected, run_in_micro(result, subject.held_out)) > 33


def test_a_mode_for_weights_alone_is_refused_for_its_weights_and_not_for_the_layer(tmp_path):
    with pytest.raises(command.Refused, match=r"DEQUANTIZE .* not on float16"):
        source = models.small("gru", "onnx").path
        command.succeed("convert", source, "-o", tmp_path / "result.tflite", "--for", "micro", "--quantize", "float16")


def test_a_float_lstm_is_fused_and_starts_each_run_afresh(tmp_path):
    subject = models.small("lstm", "keras")
    result = tmp_path / "result.tflite"
    command.succeed("convert", subject.path, "-o", result, "--for", "micro")
    assert FUSED in ops_of(result)
    for run in (run_in_micro, run_in_litert):
        assert decibels(subject.expected, run(result, subject.held_out)) > 90
    command.succeed("verify", subject.path, result)


@pytest.mark.parametrize("profile", ["micro", "ethos-u"])
def test_an_lstm_keeps_its_state_if_that_is_asked_for(profile, tmp_path):
    """Two runs on the halves of a sequence then give what the source does on the whole."""
    body = TIME_FIRST + "outputs, y = LSTM <hidden_size = 8> (steps, w_1_32_8, r_1_32_8, b_1_64)"
    whole = made_of(body, (4, 8), tmp_path)
    result = quantized(made_of(body, (2, 8), tmp_path), profile, tmp_path, "--fuse-lstm", "--io", "int8")
    assert ops_of(result).count(FUSED) == 1 and "MAXIMUM" not in ops_of(result)
    assert profile == "micro" or runtimes.vela(result) == (1, [])
    last_halves = [runtimes.in_micro(result, sample.reshape(2, 2, 8))[1] for sample in whole.held_out]
    assert decibels(whole.expected, last_halves) > 22


def test_a_recipe_gives_the_same_file_without_the_data(tmp_path):
    subject = models.small("lstm", "onnx")
    recipe = tmp_path / "recipe.json"
    report = tmp_path / "report.json"
    result = quantized(subject, "ethos-u", tmp_path, "--save-recipe", recipe, "--report", report)
    command.succeed("convert", subject.path, "-o", tmp_path / "again.tflite", "--recipe", recipe)
    assert (tmp_path / "again.tflite").read_bytes() == result.read_bytes()
    with pytest.raises(command.Refused, match="give calibration data"):
        command.succeed(
            "convert", subject.path, "-o", tmp_path / "other.tflite", "--recipe", recipe, "--for", "xnnpack"
        )
    told = json.loads(report.read_text())
    assert [cause["node"] for cause in told["causes"] if cause["kind"] == "unrolled"] == ["outputs"]
    np.testing.assert_allclose(
        told["outputs"]["y"], decibels(subject.expected, run_in_litert(result, subject.held_out)), atol=6
    )


@pytest.mark.parametrize("shape", [(7,), (3, 1033)], ids=str)
@pytest.mark.parametrize("function", ["Gelu", 'Gelu <approximate = "tanh">', "Exp"])
def test_a_table_gives_what_the_kernel_of_litert_does(function, shape, tmp_path):
    """It also serves a model that is quantized already, and one whose ports it lies between."""
    subject = made_of(f"y = {function} (x)", shape, tmp_path)
    plain = quantized(subject, None, tmp_path, "--io", "int8")
    result = tmp_path / "tabled.tflite"
    command.succeed("convert", plain, "-o", result, "--for", "micro")
    assert ops_of(result).count("GATHER") == (1 if len(shape) == 1 else 3)
    np.testing.assert_array_equal(run_in_micro(result, subject.held_out), run_in_litert(plain, subject.held_out))


@pytest.mark.parametrize("function", ["Softplus", "Mish", "Softsign", "Erf"])
def test_a_formula_is_one_table_or_one_run_of_floats(function, tmp_path):
    subject = made_of(
        f"wide = MatMul (x, w_8_16) active = {function} (wide) y = MatMul (active, w_16_4)", (6, 8), tmp_path
    )
    for profile, op, count in [("micro", "GATHER", 1), ("ethos-u", "QUANTIZE", 1)]:
        result = quantized(subject, profile, tmp_path, "--io", "int8")
        assert ops_of(result).count(op) == count
        assert (float_ops(result) == []) == (profile == "micro")
        assert decibels(subject.expected, run_in_micro(result, subject.held_out, most_steps=2)) > LEAST_DECIBELS


def test_a_softmax_of_many_like_scores_does_not_abort(tmp_path):
    subject = made_of("y = Softmax (x)", (600,), tmp_path)
    result = tmp_path / "result.tflite"
    assert "computes in float" in models.quantize(subject, "micro", result, "--io", "int8").stderr
    assert float_ops(result) == ["SOFTMAX"]
    np.testing.assert_allclose(run_in_micro(result, np.zeros((1, 600), np.float32)), 1 / 600, atol=1 / 256)
    plain = quantized(subject, None, tmp_path, "--io", "int8")
    assert "aborts in an int8 softmax" in command.call("inspect", plain, "--for", "micro").stdout


CAUSAL = """
    zero = Constant <value_int = 0> ()
    one = Constant <value_int = 1> ()
    length = Constant <value_int = 40> ()
    lowest = Constant <value_float = -1e30> ()
    nothing = Constant <value_float = 0.0> ()
    last = Constant <value_ints = [1]> ()
    keys = Range (zero, length, one)
    queries = Unsqueeze (keys, last)
    is_seen = LessOrEqual (keys, queries)
    is_ahead = Greater (keys, queries)
    terms = Where (is_seen, nothing, lowest)
    scores = MatMul (x, w_8_40)
    masked = {}
    y = Softmax (masked)"""


@pytest.mark.parametrize(
    ("masking", "profile"),
    [
        ("Add (scores, terms)", "ethos-u"),
        ("Where (is_seen, scores, lowest)", "micro"),
        ("Where (is_ahead, lowest, scores)", "micro"),
    ],
)
def test_a_causal_mask_stays_on_integers(masking, profile, tmp_path):
    subject = made_of(CAUSAL.format(masking), (40, 8), tmp_path)
    report = tmp_path / "report.json"
    result = quantized(subject, profile, tmp_path, "--io", "int8", "--report", report)
    assert ops_of(result) == ["FULLY_CONNECTED", "ADD", "SOFTMAX"]
    shares = np.array(run_for(profile, result, subject.held_out, most_steps=4))
    assert not np.triu(shares, 1).any()
    assert decibels(subject.expected, shares) > LEAST_DECIBELS
    assert all(layer["alone"] > LEAST_DECIBELS for layer in json.loads(report.read_text())["layers"])


SQUEEZE_AND_EXCITE = """
    zero = Constant <value_float = 0.0> ()
    three = Constant <value_float = 3.0> ()
    six = Constant <value_float = 6.0> ()
    wide = Conv (x, w_8_3_1_1, b_8)
    active = HardSwish (wide)
    means = GlobalAveragePool (active)
    logits = Conv (means, w_8_8_1_1, c_8)
    shifted = Add (logits, three)
    clipped = Clip (shifted, zero, six)
    shares = Div (clipped, six)
    excited = Mul (active, shares)
    pooled = AveragePool <kernel_shape = [2, 2]> (excited)
    y = PRelu (pooled, slope_8_1_1)"""


@pytest.mark.parametrize("profile", ["micro", "ethos-u", "xnnpack"])
def test_hard_swish_and_squeeze_and_excite(profile, tmp_path):
    """The hard sigmoid costs no op. With such large weights, it saturates at both ends."""
    subject = made_of(SQUEEZE_AND_EXCITE, (3, 6, 6), tmp_path, spread=1.0)
    result = quantized(subject, profile, tmp_path)
    assert ops_of(result).count("MUL") == 1 and "MINIMUM" not in ops_of(result)
    assert decibels(subject.expected, run_for(profile, result, subject.held_out, most_steps=2)) > 22


def test_without_the_profile_hard_swish_leaves_xnnpack(tmp_path):
    subject = made_of(SQUEEZE_AND_EXCITE, (3, 6, 6), tmp_path, spread=1.0)
    plain = quantized(subject, None, tmp_path)
    assert "HARD_SWISH" in runtimes.xnnpack_partitions(plain)[1]
    result = tmp_path / "again.tflite"
    command.succeed("convert", plain, "-o", result, "--for", "xnnpack")
    assert decibels(run_in_litert(plain, subject.held_out), run_for("xnnpack", result, subject.held_out)) > 30


def test_a_layer_that_a_factor_is_folded_into_can_be_kept_in_float(tmp_path):
    subject = made_of(SQUEEZE_AND_EXCITE, (3, 6, 6), tmp_path)
    assert float_ops(quantized(subject, "micro", tmp_path, "--keep-float", "logits")).count("CONV_2D") == 1
