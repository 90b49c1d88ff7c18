"""TensorFlow's complex constants, quantized ranges, lookup tables, sparse tensors and filters for resizing."""

import itertools

import jax
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from cases.tensorflow_cases import IMAGE, ROWS, case, weights
from harness import command
from harness.checks import Case, assert_close, check_outputs, random_inputs
from harness.judges import judge_of

raw = tf.raw_ops
FILTERS = ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]


def check(function, folder, *input_sets):
    """Runs and converts a frozen graph, with TensorFlow as the judge."""
    frozen = function.frozen_graph(folder)
    frozen.runs_on_gpu = False
    frozen.input_sets += input_sets
    judge = judge_of(frozen.model)
    check_outputs(frozen, [judge.run(inputs) for inputs in frozen.input_sets], folder)


def parts(*tensors):
    return [tf.stack([tf.math.real(tensor), tf.math.imag(tensor)]) for tensor in tensors]


def test_cosine_transform(tmp_path):
    model = case(tf.signal.dct, [4]).frozen_graph(tmp_path).model
    outputs, _ = command.run(model, {"x0": np.float32([1, 2, 3, 4])}, "cpu")
    np.testing.assert_allclose(outputs["Identity"], [20, -6.309, 0, -0.448], atol=1e-3)


def test_complex_constants_and_arithmetic(tmp_path):
    def body(x):
        table = tf.constant(weights(6, 6) + 1j * weights(6, 6).T, tf.complex64)
        z = tf.cast(x, tf.complex64) * (0.5 - 2j) + table[0]
        filled = tf.constant(1 + 2j, tf.complex64, [6])
        return [
            *(tf.signal.dct(x, kind, norm="ortho") for kind in (2, 3, 4)),
            *parts(z / filled, tf.exp(z), tf.sqrt(z), tf.math.log(z), tf.sin(z), tf.cos(z), raw.Sign(x=z), z**filled),
            *parts(z @ table, tf.matmul(z[None], table[None], adjoint_b=True), tf.math.squared_difference(z, filled)),
            *parts(tf.reduce_mean(z, 1), tf.where(x > 0, z, -z), tf.pad(z, [[0, 1], [2, 0]]), tf.linalg.adjoint(z)),
            tf.equal(tf.where(x > 0, z, filled), filled),
        ]

    check(case(body, ROWS), tmp_path)


def test_complex_constants_in_stablehlo(tmp_path):
    def function(x):
        z = x * np.complex64([1 + 2j, -3j, 0.5]) + np.full(3, 2 - 1j, np.complex64)
        return z.real - 2 * z.imag

    x = np.float32([1, -2, 3])
    exported = jax.export.export(jax.jit(function))(x)
    (tmp_path / "text.mlir").write_text(exported.mlir_module())
    (tmp_path / "bytecode.mlirbc").write_bytes(exported.mlir_module_serialized)
    for model in (tmp_path / "text.mlir", tmp_path / "bytecode.mlirbc"):
        [port] = command.inspect(model)["inputs"]
        [result] = command.run(model, {port["name"]: x}, "cpu")[0].values()
        np.testing.assert_allclose(result, function(x))


def test_one_refusal_causes_no_false_errors(tmp_path):
    def body(x):
        rows = tf.map_fn(lambda row: tf.linalg.cholesky(row[:1, None]), x)
        axis = raw.PopulationCount(x=tf.constant(1))
        return tf.reduce_sum(rows, tf.cast(axis, tf.int32))

    model = case(body, ROWS).frozen_graph(tmp_path).model
    diagnostics = command.inspect(model)["diagnostics"]
    assert sorted(entry["message"].split(":")[0] for entry in diagnostics) == ["PopulationCount", "StatelessWhile"]
    assert {entry["severity"] for entry in diagnostics} == {"warning"}
    with pytest.raises(command.Refused, match="Cholesky"):
        command.succeed("convert", model, "-o", tmp_path / "result.onnx")


def test_quantizing_by_ranges(tmp_path):
    def round_trip(x, low, high, dtype, mode, round_mode="HALF_AWAY_FROM_ZERO", **shared):
        integers, *ends = raw.QuantizeV2(
            input=x, min_range=low, max_range=high, T=dtype, mode=mode, round_mode=round_mode, **shared
        )
        floats = raw.Dequantize(input=integers, min_range=ends[0], max_range=ends[1], mode=mode, **shared)
        return tf.concat([floats, tf.stack(ends) + tf.zeros([2, 6])], 0) if shared else floats

    def body(x):
        x = tf.reshape(x, [-1, 6])
        kinds = itertools.product([tf.quint8, tf.qint8, tf.qint16], ["MIN_COMBINED", "MIN_FIRST", "SCALED"])
        lows = -np.linspace(0.1, 1, 6, dtype="f")
        highs = np.linspace(1.2, 0, 6, dtype="f")
        return [
            *(round_trip(x, -0.7, 0.9, dtype, mode) for dtype, mode in kinds),
            round_trip(x, tf.reduce_min(x), tf.reduce_max(x), tf.quint8, "MIN_FIRST"),
            round_trip(x, 0.3, 0.3, tf.quint16, "MIN_COMBINED"),
            round_trip(x, -1.0, 1.0, tf.qint32, "SCALED"),
            round_trip(x, lows, highs, tf.qint8, "SCALED", "HALF_TO_EVEN", axis=1, narrow_range=True),
            round_trip(x, lows, highs, tf.quint8, "MIN_COMBINED", axis=1),
        ]

    check(case(body, ROWS), tmp_path)


def test_dequantized_weights_keep_their_size(tmp_path):
    def body(x):
        def weight(shape, *given):
            integers = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
            return tf.quantization.dequantize(tf.constant(integers, tf.quint8), *given)

        ranges = [(-0.4, 0.7, "MIN_FIRST"), (0.2, 0.7, "MIN_FIRST"), (0.5, 0.5, "MIN_FIRST"), (0.0, 0.7, "SCALED")]
        return [
            tf.nn.conv2d(x, weight((5, 5, 4, 400), *ranges[0]), 1, "VALID"),
            tf.reduce_mean(x, [1, 2]) @ weight((4, 32), *ranges[0]),
            *(tf.nn.conv2d(x, weight((1, 1, 4, 3), *given), 1, "VALID") for given in ranges[1:]),
        ]

    frozen = case(body, IMAGE).frozen_graph(tmp_path)
    judge = judge_of(frozen.model)
    check_outputs(frozen, [judge.run(inputs) for inputs in frozen.input_sets], tmp_path)
    for target in ("tflite", "onnx"):
        assert (tmp_path / f"result.{target}").stat().st_size < 1.2 * frozen.model.stat().st_size


def static_table(keys, values, default):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)


IDS = np.int64([[7, -3, 2**40 + 1, 2**40], [0, 12, 1999, 2000], [-(2**62), 2**62, 100, 5]])


def test_tables_in_a_saved_model(tmp_path):
    module = tf.Module()
    module.scattered = static_table(np.int64([12, -3, 2**40 + 1, 7, 100]), np.float32([1, 2, 3, 4, 5]), -0.5)
    module.consecutive = static_table(tf.range(2000), tf.range(2000) * 3, -1)
    module.restored = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, [8.0, 9.0])
    module.restored.insert(np.int64([5, 7]), [[1.0, 2.0], [3.0, 4.0]])
    module.layer = tf_keras.layers.IntegerLookup(vocabulary=[100, 5, 12])

    @tf.function(input_signature=[tf.TensorSpec([None, 4], tf.int64, "ids")])
    def serve(ids):
        return {
            "consecutive": module.consecutive.lookup(tf.cast(tf.clip_by_value(ids, -9, 9999), tf.int32)),
            "in_a_loop": tf.map_fn(module.scattered.lookup, ids, fn_output_signature=tf.float32),
            "layer": module.layer(ids),
            "restored": module.restored.lookup(ids),
            "scattered": module.scattered.lookup(ids) * tf.cast(module.scattered.size(), tf.float32),
        }

    tf.saved_model.save(module, tmp_path / "model", serve)
    saved = Case(tmp_path / "model", [{"ids": IDS}], runs_on_gpu=False)
    check_outputs(saved, [dict(sorted(judge_of(saved.model).run({"ids": IDS}).items()))], tmp_path)


def test_a_table_in_a_frozen_graph(tmp_path):
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        ids = tf.compat.v1.placeholder(tf.int64, [None, 4], "ids")
        handle = raw.HashTableV2(key_dtype=tf.int64, value_dtype=tf.int64)
        found = raw.LookupTableFindV2(table_handle=handle, keys=ids, default_value=np.int64(-1), name="found")
        (tmp_path / "unfilled.pb").write_bytes(graph.as_graph_def().SerializeToString())
        session.run(raw.InitializeTableV2(table_handle=handle, keys=np.int64([7, 0, 5]), values=np.int64([1, 2, 3])))
        expected = {"found": session.run(found, {ids: IDS})}
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    check_outputs(Case(tmp_path / "model.pb", [{"ids": IDS}], runs_on_gpu=False), [expected], tmp_path, ["onnx"])
    [diagnostic] = command.inspect(tmp_path / "unfilled.pb")["diagnostics"]
    assert diagnostic["message"].startswith("HashTableV2: tables whose contents are neither")


def fields(*tensors):
    return [field for tensor in tensors for field in (tensor.indices, tensor.values, tensor.dense_shape)]


def sparse_arithmetic(x):
    a = tf.sparse.from_dense(tf.nn.relu(x))
    b = tf.sparse.from_dense(tf.where(tf.abs(x) > 0.5, -x, 0))
    return [
        tf.sparse.sparse_dense_matmul(a, weights(6, 3)),
        tf.sparse.sparse_dense_matmul(a, tf.transpose(x), adjoint_a=True, adjoint_b=True),
        tf.sparse.add(a, x),
        (a * weights(6)).values,
        (a / (x[:, :1] + 2)).values,
        tf.sparse.softmax(b).values,
        tf.sparse.reduce_sum(b, 0),
        tf.sparse.reduce_sum(b, [0, 1]),
        tf.sparse.reduce_max(b, -1, keepdims=True),
        *fields(tf.sparse.reduce_sum(b, 1, output_is_sparse=True)),
        *fields(tf.sparse.reduce_max(b, 0, keepdims=True, output_is_sparse=True)),
        *fields(tf.sparse.add(a, b, threshold=0.6), tf.sparse.maximum(a, b), tf.sparse.minimum(a, b)),
    ]


def sparse_shaping(x):
    a = tf.sparse.from_dense(tf.nn.relu(x))
    ids = a.with_values(tf.cast(a.values * 5, tf.int64))
    counts = {"indices": ids.indices, "values": ids.values, "dense_shape": ids.dense_shape, "size": np.int64(4)}
    return [
        *fields(tf.sparse.transpose(a), tf.sparse.concat(1, [a, a]), tf.sparse.slice(a, [0, 2], [2, 9])),
        *fields(*tf.sparse.split(a, 4, axis=1)),
        raw.SparseBincount(**counts, weights=a.values),
        tf.nn.embedding_lookup_sparse(weights(5, 3), ids, a, combiner="sqrtn"),
        tf.nn.safe_embedding_lookup_sparse(weights(5, 3), ids),
    ]


@pytest.mark.parametrize("body", [sparse_arithmetic, sparse_shaping])
def test_sparse_tensors(body, tmp_path):
    without_entries = {"x0": np.zeros((2, 6), np.float32)}
    # Inside a function, results go by names whose order a GraphDef does not give.
    check(case(tf.function(body, autograph=False), ROWS), tmp_path, without_entries)


def test_reshaping_a_sparse_tensor_of_trillions_of_elements(tmp_path):
    def body(x):
        indices = tf.where(x > 0) * [100_003, 300_007]
        return raw.SparseReshape(input_indices=indices, input_shape=[10**6, 2 * 10**6], new_shape=[10**3, -1, 10**4])

    check(case(body, ROWS), tmp_path)


def test_scale_and_translate(tmp_path):
    def body(x):
        given = {"images": x, "size": [6, 11], "scale": [0.43, 1.3], "translation": [0.8, -1.1]}
        return [
            *(raw.ScaleAndTranslate(**given, kernel_type=kind) for kind in FILTERS),
            raw.ScaleAndTranslate(**given, kernel_type="lanczos3", antialias=False),
            tf.image.resize(x, [4, 17], "bicubic", antialias=True),
            tf.image.resize(x, tf.shape(x)[1:3] // 2, antialias=True),
        ]

    check(case(body, IMAGE), tmp_path)


def test_cubic_and_area_resizing_at_free_sizes(tmp_path):
    def body(x):
        given = {"images": x, "size": [4, 17]}
        return [
            tf.image.resize(x, [4, 17], "bicubic"),
            raw.ResizeBicubic(**given, align_corners=True),
            raw.ResizeArea(**given),
            raw.ResizeArea(**given, align_corners=True),
        ]

    check(case(body, IMAGE), tmp_path)


def test_a_placeholder_with_a_default(tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [3], "x")
        tf.multiply(x, tf.compat.v1.placeholder_with_default(2.0, [], "gain"), "y")
    model = tmp_path / "model.pb"
    model.write_bytes(graph.as_graph_def().SerializeToString())
    for inputs in (random_inputs({"x": [3]}), random_inputs({"x": [3], "gain": []})):
        assert_close(command.run(model, inputs, "cpu")[0], judge_of(model).run(inputs))
    result = command.succeed("convert", model, "-o", tmp_path / "result.tflite")
    assert 'frozen at it, and can no longer be given: "gain"' in result.stderr
