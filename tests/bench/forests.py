"""Times forests of real size in our run, as TFLite in LiteRT, and in ONNX Runtime, each on one thread.

Name models to time only those.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

os.environ["RAYON_NUM_THREADS"] = "1"

import numpy as np
import onnxmltools
import skl2onnx
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

import tensorlathe
from harness.judges import judge_of

FEATURES = 20
TRAINING_ROWS = 4000
BATCHES = [1, 1000]
ROUNDS = 7


def random_forest(rows, labels):
    forest = RandomForestClassifier(300, random_state=0).fit(rows, labels)
    return forest, skl2onnx.to_onnx(forest, rows[:1], options={"zipmap": False})


def boosted_trees(rows, labels):
    trees = XGBClassifier(n_estimators=200, max_depth=8, learning_rate=0.05, n_jobs=1).fit(rows, labels)
    return trees, onnxmltools.convert_xgboost(trees, initial_types=[("X", FloatTensorType([None, FEATURES]))])


MODELS = {"forest": random_forest, "xgboost": boosted_trees}


def runners(source, result, rows):
    """For each runtime, a function that gives the probabilities."""
    ours = tensorlathe.open(source)
    litert = judge_of(result)
    interpreter = litert.invoke({"X": rows}, num_threads=1)
    onnx_runtime = judge_of(source)

    def in_litert():
        interpreter.set_tensor(litert.input_details["X"]["index"], rows)
        interpreter.invoke()
        return interpreter.get_tensor(litert.output_details["probabilities"]["index"])

    return [
        lambda: ours.run({"X": rows}, backend="cpu")["probabilities"],
        in_litert,
        lambda: onnx_runtime.run({"X": rows})["probabilities"],
    ]


def cpu_ms(act):
    start = time.process_time()
    act()
    return (time.process_time() - start) * 1e3


def report(name, folder):
    rows, labels = make_classification(
        TRAINING_ROWS + max(BATCHES), FEATURES, n_informative=10, n_classes=3, random_state=0
    )
    training, unseen = np.split(rows.astype(np.float32), [TRAINING_ROWS])
    estimator, model = MODELS[name](training, labels[:TRAINING_ROWS])
    source = folder / f"{name}.onnx"
    result = folder / f"{name}.tflite"
    source.write_bytes(model.SerializeToString())
    tensorlathe.open(source).convert(result)
    trees = next(field.ints for field in model.graph.node[0].attribute if field.name == "nodes_treeids")
    megabytes = [f"{path.stat().st_size / 1e6:.1f}" for path in (source, result)]
    for batch in BATCHES:
        runs = runners(source, result, unseen[:batch])
        for run in runs:
            np.testing.assert_allclose(run(), estimator.predict_proba(unseen[:batch]), atol=1e-5)
        least_ms = np.min([[cpu_ms(run) for run in runs] for _ in range(ROUNDS)], axis=0)
        cells = [name, len(set(trees)), f"{len(trees):,}", *megabytes, f"{batch:,}", *(f"{ms:.2f}" for ms in least_ms)]
        print("|", " | ".join(map(str, cells)), "|")


def main():
    print("| Model | Trees | Nodes | ONNX, MB | TFLite, MB | Rows | Tensorlathe, ms | LiteRT, ms | ONNX Runtime, ms |")
    print("| --- " * 9 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or MODELS:
            report(name, Path(folder))


if __name__ == "__main__":
    main()
