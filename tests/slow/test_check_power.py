"""How often the check is wrong: on slight faults planted in real models, and on their right conversions."""

import collections
import hashlib
import inspect
import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

from cases import seeded_faults
from harness import CACHE, command, corpus, real_inputs
from harness.judges import OnnxJudge, judge_of

#: A fault counts if it changes an output by this many times the tolerance.
LEAST = 2
MOST = 100
TUNING_STEPS = 5


@dataclass
class Subject:
    make: object
    faults: int
    #: What the model takes a picture's 0 and 255 as, if it takes pictures.
    pixels: tuple = ()
    #: For a model whose file cannot be edited cheaply, the faults go into its conversion to ONNX.
    as_onnx: bool = False


SUBJECTS = [
    Subject(corpus.ppocr_cls, 140, (-1, 1)),
    Subject(corpus.silero_vad, 120),
    Subject(corpus.face_detection, 40, (-1, 1)),
    Subject(corpus.emotions, 100, (-1, 1), as_onnx=True),
    Subject(corpus.ppocr_det, 10),
    Subject(corpus.hand_landmarks, 3, (0, 1)),
    Subject(corpus.magika, 3),
    Subject(corpus.basic_pitch_onnx, 2),
    Subject(corpus.minilm, 2),
]
if corpus.LOCAL:
    SUBJECTS += [
        Subject(corpus.kws, 250, as_onnx=True),
        Subject(corpus.resnet8, 160, (0, 255), as_onnx=True),
        Subject(corpus.fsrcnn, 20, (0, 1)),
        Subject(corpus.mnist_lstm, 130),
        Subject(corpus.resnet8_int8, 15, (-128, 127)),
        Subject(corpus.micro_speech, 10),
        Subject(corpus.mtcnn, 4),
    ]


class UnoptimizedJudge(OnnxJudge):
    """ONNX Runtime without its graph optimizer, which starts several times as fast."""

    def __init__(self, path):
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        self.session = ort.InferenceSession(path, options)
        self.outputs = [value.name for value in self.session.get_outputs()]


def outputs_of(path, input_sets):
    judge = UnoptimizedJudge(path) if path.suffix == ".onnx" else judge_of(path)
    return [output for inputs in input_sets for output in judge.run(inputs).values()]


def photographs(case, low, high):
    ((name, example),) = case.input_sets[0].items()
    is_planar = example.shape[1] == 3
    height, width, channels = np.roll(example.shape[1:], -1 if is_planar else 0).tolist()
    crops = real_inputs.crops(3, height, width, 0, "RGB" if channels == 3 else "L") / 255 * (high - low) + low
    crops = crops.transpose(0, 3, 1, 2) if is_planar else crops
    return [{name: np.ascontiguousarray(crop[None], example.dtype)} for crop in crops]


def effect(actual, expected):
    """The largest change of an output, in tolerances. The only integer outputs here are quantized ones."""

    def change(got, wanted):
        if got.shape != wanted.shape or not np.isfinite(got).all():
            return np.inf
        share = 1e-4 if wanted.dtype == np.float32 else 5e-2
        wanted = wanted.astype(np.float64)
        return np.abs(got - wanted).max(initial=0) / (share * np.abs(wanted).max(initial=1e-30))

    return max(map(change, actual, expected))


def tuned(measure, seed):
    """Seeks the strength at which a fault has a seeded effect between the bounds. Gives both, or None."""
    target = LEAST * (MOST / LEAST) ** np.random.default_rng([seed, 1]).random()
    strength = 0.01
    weak = 0
    strong = np.inf
    found = None
    last = None
    for _ in range(TUNING_STEPS):
        change = measure(strength)
        if LEAST <= change <= MOST:
            found = strength, change
        if change == last != 0 or (found and 0.7 < change / target < 1.4):
            break
        last = change
        weak, strong = (strength, strong) if change < target else (weak, strength)
        strength *= np.clip(target / max(change, 1e-9), 1e-3, 1e3 if change > 0.1 else 30)
        if not weak < strength < strong:
            strength = np.sqrt(weak * strong)
        if strength > 100:
            break
    return found


def slight_faults(subject, case, source, faulty):
    """Each fault's seed, strength and effect, as the model's own runtime measures it. They are cached."""
    recipe = [inspect.getsource(part) for part in (seeded_faults, photographs, effect, tuned)]
    key = hashlib.sha256(repr([recipe, subject.pixels]).encode() + source.read_bytes()).hexdigest()[:12]
    cache = CACHE / "faults" / f"{subject.make.__name__}-{key}.json"
    faults = json.loads(cache.read_text()) if cache.exists() else []
    if len(faults) < subject.faults:
        input_sets = case.input_sets + (photographs(case, *subject.pixels) if subject.pixels else [])
        expected = outputs_of(source, input_sets)
        seed = faults[-1][0] if faults else 0

        def measure(strength):
            seeded_faults.plant(source, faulty, seed, strength)
            try:
                return effect(outputs_of(faulty, input_sets), expected)
            except Exception:  # Each runtime has errors of its own for a model that a fault has broken.
                return np.inf

        while len(faults) < subject.faults:
            seed += 1
            assert seed < 100 + 50 * subject.faults, "too few faults are slight"
            if found := tuned(measure, seed):
                faults.append([seed, *map(float, found)])
        cache.parent.mkdir(exist_ok=True)
        cache.write_text(json.dumps(faults))
    return faults[: subject.faults]


@pytest.fixture(scope="module")
def tally():
    """Collects the outcomes, and fails in the end if the check missed 1% of the faults."""
    outcomes = collections.defaultdict(collections.Counter)
    yield outcomes
    total = sum(outcomes.values(), collections.Counter())
    for kind, counts in [*sorted(outcomes.items()), ("all", total)]:
        print(f"\n{kind}: {counts.total()} faults, {dict(counts)}", end="")
    print(f"\nThe check passed {total['agree'] / total.total():.2%} of {total.total()} faults.")
    assert total["agree"] < 0.01 * total.total()


def verdict_of(*args):
    result = command.call("verify", *args, "--backend", "cpu")
    verdict = re.search(r"^The (?:models|check is) (\w+);", result.stdout, re.MULTILINE)
    assert verdict and (result.returncode == 0) == (verdict[1] == "agree"), result
    return verdict[1], result.stdout


def test_there_are_a_thousand_faults():
    assert sum(subject.faults for subject in SUBJECTS) >= (1000 if corpus.LOCAL else 400)


@pytest.mark.parametrize("subject", SUBJECTS, ids=lambda subject: subject.make.__name__)
def test_slight_faults(subject, tally, tmp_path):
    """A faulty model is checked against the sound model's conversion to another format, in either order."""
    case = subject.make()
    source = case.model
    if subject.as_onnx:
        source = tmp_path / "source.onnx"
        command.succeed("convert", case.model, "-o", source)
    sound = tmp_path / ("sound.tflite" if source.suffix == ".onnx" else "sound.onnx")
    command.succeed("convert", case.model, "-o", sound, *case.options)
    faulty = tmp_path / f"faulty{source.suffix}"
    # A model that takes its state as inputs can only come second.
    orders = [1] if command.inspect(source)["state"] else [1, -1]
    for order in orders:
        verdict, text = verdict_of(*[source, sound][::order], *case.options)
        assert verdict == "agree", text
    for seed, strength, change in slight_faults(subject, case, source, faulty):
        kind = seeded_faults.plant(source, faulty, seed, strength)
        verdict, _ = verdict_of(*[faulty, sound][:: orders[seed % len(orders)]], *case.options)
        tally[kind][verdict] += 1
        if verdict != "differ":
            print(f"\n{subject.make.__name__}, seed {seed} ({kind}, {strength:.3g}, {change:.1f} times): {verdict}")


def keyword_lstm():
    return corpus.Case(Path(corpus.LOCAL, "kws_lstm.pb"), [], ["--inputs", "Mfcc"])


def from_tfjs(name):
    def make():
        return corpus.Case(corpus.human(name), [])

    make.__name__ = name
    return make


#: The others have strings, or ops that only their own runtime has.
VIEWED_ONLY = {corpus.guesslang, corpus.face_attention, corpus.keyword_lstm}
CONVERTED = [make for make in corpus.ALL if make not in VIEWED_ONLY] + list(map(from_tfjs, corpus.HUMAN))
CONVERTED += [keyword_lstm] if corpus.LOCAL else []


@pytest.mark.parametrize("target", ["onnx", "tflite"])
@pytest.mark.parametrize("make", CONVERTED)
def test_a_right_conversion(make, target, tmp_path):
    """The check must pass these conversions, which other tests have shown to be right in each target's runtime."""
    case = make()
    result = tmp_path / f"result.{target}"
    command.succeed("convert", case.model, "-o", result, *case.options)
    verdict, text = verdict_of(case.model, result, *case.options)
    print(f"\n{make.__name__} to {target}: {text.splitlines()[-2]}", end="")
    assert verdict == "agree", text
