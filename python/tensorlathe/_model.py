"""A model, and what can be done with it."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _calibration, _engine, _sources
from ._arrays import Arrays, Inputs
from ._calibration import Calibration
from ._check import Check
from ._errors import BadOptionError
from ._options import (
    SCALING,
    Backend,
    Channels,
    DeviceProfile,
    Dialect,
    FilePath,
    Fit,
    GgufType,
    Layout,
    Names,
    as_list,
    from_json,
    given,
    is_off,
    label_options,
    media_options,
    recipe_path,
    scaling_options,
    to_json,
)
from ._progress import Progress, Reporter
from ._text import Generated, Stream

if TYPE_CHECKING:
    from ._converted import Converted
    from ._edits import Edited


class Port(TypedDict):
    """An input or an output. A size is a number, an expression of free sizes, or `None` if it is unknown."""

    name: str
    dtype: str | None
    shape: list[int | str | None] | None


class Model:
    """A model that has been read. `tensorlathe.open` gives one.

    Attributes:
        name: The name of its file or folder.
        format: "onnx", "tflite", "pytorch", "keras", "savedmodel", "graphdef", "metagraph", "tfjs",
            "openvino", "coreml", "stablehlo" or "mlir".
        inputs: The name, the type and the shape of each input.
        outputs: The same for each output.
    """

    def __init__(self, engine: _engine.Model, stored: _sources.Stored | None, source: "Model | None" = None) -> None:
        summary = json.loads(engine.summary())
        self.name: str = summary["name"]
        self.format: str = summary["format"]
        self.inputs: list[Port] = summary["inputs"]
        self.outputs: list[Port] = summary["outputs"]
        self._engine = engine
        self._input_names = [port["name"] for port in self.inputs]
        self._options: dict[str, Any] = summary["options"]
        self._signature: str | None = next(iter(summary["signatures"]), None)
        #: The names of the inputs of the signatures that are converted with that one, by key
        self._further_inputs: dict[str, list[str]] = summary["further_inputs"]
        self._is_complete: bool = summary["is_complete"]
        self._stored = stored
        self._path = stored.path.absolute() if stored else None
        # The source is kept alive, since weights are read from its files when they are used.
        self._source = source
        self._tokenizer: _engine.Tokenizer | None = None
        #: The generator that no answer is using, with its weights ready, by its backend
        self._generators: dict[Backend, _engine.Generator] = {}

    def __repr__(self) -> str:
        def described(ports: list[Port]) -> str:
            return ", ".join(f"{port['name']}: {port['dtype']}{port['shape']}".replace("'", "") for port in ports)

        return f"<tensorlathe.Model {self.name} ({described(self.inputs)}) -> ({described(self.outputs)})>"

    def inspect(self, *, profile: DeviceProfile = None) -> dict[str, Any]:
        """The report that `tensorlathe inspect --json` prints: ports, ops, costs, every value's type, and problems.

        With a `profile`, its "fit" tells which nodes that runtime would refuse or leave to the CPU, as `--for` does.
        """
        return from_json(self._engine.inspect(json.dumps(profile)))

    def snippets(self) -> dict[str, str]:
        """The few lines that load a converted file in its format's runtime and run it, by language.

        The keys are among "python", "javascript", "kotlin", "cpp" and "swift": those whose runtime takes the file.
        """
        return {snippet["language"]: snippet["code"] for snippet in json.loads(self._engine.snippets())}

    def edit(self, edits: Mapping[str, Any] | Sequence[Mapping[str, Any]] | FilePath = ()) -> "Edited":
        """Gives an ONNX or TFLite model or a frozen graph with some edits. `Edited.save` writes it in its own format.

        An edit that does not fit is refused by name. One that breaks the model gets a warning, and is in `inspect`.
        The shapes, types, cuts and renames that the model was opened with become its first edits.

        Args:
            edits: One edit, such as `{"edit": "rename", "name": "y", "to": "scores"}`, a list of them, or the path of a
                saved list. A weight or a constant operand may be a NumPy array.
        """
        # That module imports this one.
        from ._edits import edited

        return edited(self, edits)

    def convert(
        self,
        output: FilePath,
        *,
        opset: int | None = None,
        dialect: Dialect = None,
        layout: Layout = None,
        profile: DeviceProfile = None,
        fuse_lstm: bool | None = None,
        external_data: bool = False,
        context: int | None = None,
        ios: int | None = None,
        bounds: Mapping[str, tuple[int, int]] | None = None,
        precision: Literal["float16", "float32"] | None = None,
        labels: FilePath | Sequence[str] | None = None,
        description: str | None = None,
        pixels: Literal["uint8", "float32"] | None = None,
        quantize: Literal["float16", "dynamic", "int8", "int16x8", "int8-weights", "int4"] | GgufType | None = None,
        max_size: int | str | None = None,
        block_size: int | None = None,
        whole_integer: bool | None = None,
        calibration: Calibration | None = None,
        random_calibration: int | None = None,
        recipe: FilePath | Mapping[str, Any] | None = None,
        io: Literal["float", "int8", "uint8", "int16"] | None = None,
        method: Literal["auto", "minmax", "average", "percentile", "mse"] | None = None,
        percentile: float | None = None,
        keep_float: Names = (),
        min_snr: float | None = None,
        equalise: bool | None = None,
        bias_correction: bool | None = None,
        save_recipe: FilePath | None = None,
        report: FilePath | None = None,
        backend: Backend = None,
        mean: Channels = None,
        std: Channels = None,
        bgr: bool | None = None,
        fit: Fit = None,
        image_size: tuple[int, int] | None = None,
        sample_rate: int | None = None,
        progress: Progress = None,
    ) -> "Converted":
        """Writes the model in another format, and gives the result as a model.

        Whatever is dropped, inflated or assumed is issued as a `TensorlatheWarning`. A failure leaves no file.

        Args:
            output: The file to write. Its extension, .tflite, .onnx, .mlpackage, .gguf, .pb or .mlir, chooses the
                format. A Core ML package is a folder, unless its name ends in .mlpackage.zip. A .cc file gets C++ for
                TFLite Micro, and a header. A language model may also go to a .zip or a folder, for onnxruntime-genai
                and transformers.js. Such a folder has no extension, or is a text that ends in a slash.
            opset: The ONNX opset. The default is 17, or a later one if the model needs it.
            dialect: The dialect of an .mlir file. The default is StableHLO.
            layout: The layout to give the inputs and outputs that are images.
            profile: The runtime that a TFLite file is for, as with `--for`. The file gets the forms that it takes.
            fuse_lstm: Use TFLite's fused LSTM, which keeps its state from one run to the next.
            external_data: Put the weights outside the graph even below 2 GiB.
            context: How many tokens the cache of a language model in TFLite holds. The default is at most 1,024.
            ios: The oldest version of iOS that a Core ML model runs on.
            bounds: The least and the greatest value of free sizes in a Core ML model, by their names.
            precision: The floats that a Core ML model computes in.
            labels: The names of the classes, or a text file with one on each line, to store in the result.
            description: What the model is for, to store in the result.
            pixels: Take a picture's RGB levels, from 0 to 255, in this type. The result then does what `mean`, `std`
                and `bgr` say. Without this, it only stores them.
            quantize: Store weights as "float16", "int8-weights" or "int4"; or compute in int8, with ranges found as it
                runs ("dynamic") or from samples; or in int16 with int8 weights. The options from `block_size` to
                `sample_rate` need this, a `max_size` or a `recipe`. GGUF has "f32", "f16", "bf16", "q8_0", "q4_0",
                "iq4_nl" and "q4_k_m".
            max_size: Find the most accurate mix of float32, float16, int8 and int4 weights whose file fits this size,
                which is a number of bytes or a text such as "20MB".
            block_size: How many weights share a scale in "int4" and "int8-weights". The default is 32.
            whole_integer: In "int8", quantize all of a transformer's ops and not only its matmuls, for a device that
                has no floats.
            calibration: Samples of the inputs. This is a path or a list of paths, as for the command; an iterable of
                samples, or a function that gives one; or a dict of arrays with the samples along their first axis. A
                sample is what `run` takes, and may leave out a batch of one. A language model takes the paths of text.
                For one of several signatures, a sample is a pair of its key and that.
            random_calibration: Calibrate on this many random inputs, which only does for timing a model.
            recipe: Settings from a saved recipe, or from `Converted.recipe`. They include the `opset`, `layout`,
                `profile` and `fuse_lstm` that it was made with. Any other option that is not `None` overrides them.
            io: The type of the inputs and outputs. The default is float.
            method: How ranges are chosen. The default takes the best of the others.
            percentile: For that method. The default is 99.99.
            keep_float: Nodes, name scopes or op types to keep in float.
            min_snr: Keep as few layers in float as give the outputs this signal-to-noise ratio, in decibels.
            equalise: Even out the channels' ranges between neighbouring layers.
            bias_correction: Make up for the mean error that rounding a layer's weights causes. This is the default.
            save_recipe: A file for the settings and what was measured, which give the same result without the data.
            report: A file for the whole report.
            backend: Where the samples run. The default is the GPU if there is a hardware one.
            mean: This and the next five say how pictures and sound become samples. See `read_inputs`.
            progress: By default, work of over a second draws a bar in a terminal or a notebook. `True` draws it
                anywhere, and `False` nowhere. A function is called with the share that is done.
        """
        # That module imports this one.
        from ._converted import Converted

        quantizing = given(
            block_size=block_size,
            whole_integer=whole_integer or None,
            random_calibration=random_calibration,
            io=io,
            method=method,
            percentile=percentile,
            keep_float=as_list(keep_float) or None,
            min_snr=min_snr,
            equalise=equalise or None,
            no_bias_correction=is_off(bias_correction) or None,
            save_recipe=save_recipe,
            report=report,
            backend=backend,
        )
        media = media_options(mean, std, bool(bgr), fit, image_size, sample_rate)
        unused = [*given(calibration=calibration), *quantizing, *(name for name in media if name not in SCALING)]
        is_quantizing = any(option is not None for option in (quantize, max_size, recipe))
        if unused and not is_quantizing:
            raise BadOptionError(f"{unused[0].removeprefix('no_')} is for quantizing; give quantize or recipe too")
        if calibration is not None and random_calibration is not None:
            raise BadOptionError("give calibration or random_calibration, not both")
        undoing = {
            "no_fuse_lstm": is_off(fuse_lstm),
            "no_whole_integer": is_off(whole_integer),
            "no_equalise": is_off(equalise),
            "no_bgr": is_off(bgr),
            "bias_correction": bool(bias_correction),
        }
        path = Path(output).expanduser()
        with (
            _calibration.as_paths(calibration, self._input_names, self._signature, self._further_inputs) as samples,
            recipe_path(recipe) as recipe_file,
            Reporter("Quantizing" if is_quantizing else "Converting", progress) as on_progress,
        ):
            quantizing |= given(
                quantize=quantize,
                max_size=max_size,
                calibration=samples,
                recipe=recipe_file,
                media=media,
                undoing=undoing,
            )
            target = given(
                opset=opset, dialect=dialect, layout=layout, profile=profile, fuse_lstm=fuse_lstm, context=context
            )
            target |= given(ios=ios, bound=list((bounds or {}).items()), precision=precision)
            app = given(description=description, pixels=pixels) | label_options(labels)
            settings = to_json(external_data=external_data, quantizing=quantizing, app=app, **target)
            # A `Path` has lost the slash that marks a folder.
            slash = "/" if os.fspath(output).endswith(("/", os.sep)) else ""
            engine, fields = self._engine.convert(f"{path}{slash}", settings, on_progress)
        return Converted(engine, path, self, from_json(fields))

    def run(
        self,
        inputs: Inputs | None = None,
        *,
        text: Names | None = None,
        backend: Backend = None,
        float16: bool = False,
        progress: Progress = None,
    ) -> Arrays:
        """Runs the model, and gives its outputs by name. `bfloat16` ones come as `float32`.

        The first run prepares the weights. Variables keep what each run writes to them, until `reset` or a change of
        `backend` or `float16`. Threads that run one model take turns.

        Args:
            inputs: Arrays by name, a list of arrays in the model's order, or the only array. Floats are rounded to
                the input's type, and whole numbers take it if it holds them. The default is seeded random inputs.
            text: A sentence, or several, for the model's tokenizer to make the inputs of. See `tokenize`.
            backend: The default is the GPU if there is a hardware one.
            float16: Let the GPU multiply large matrices in `float16`, if it can.
            progress: See `convert`.
        """
        if text is not None:
            if inputs is not None:
                raise BadOptionError("give inputs or text, not both")
            inputs = self.tokenize(text)
        with Reporter("Running", progress) as on_progress:
            return _arrays.taken(self._engine.run(self._given(inputs), backend, float16, on_progress))

    def reset(self) -> None:
        """Gives the variables their first values again, and frees what runs have prepared."""
        self._engine.reset()
        self._generators.clear()

    def generate(
        self,
        prompt: str,
        *,
        raw: bool = False,
        system: str | None = None,
        max_tokens: int = 256,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        alternatives: int = 0,
        ignore_stop: bool = False,
        threads: int | None = None,
        backend: Backend = None,
        progress: Progress = None,
    ) -> Generated:
        """Generates text with a decoder. The first call prepares the weights, and later ones use them again.

        Args:
            prompt: What the user says. A model that has no chat template goes on with it.
            raw: Leave out the chat template.
            system: The system message.
            max_tokens: The most new tokens.
            temperature: Sample at this temperature. At 0, the most likely token is taken.
            top_k: Sample from only so many of the most likely tokens.
            top_p: Sample from only the fewest tokens that together have this probability.
            seed: The same seed samples the same text.
            alternatives: How many of the most likely tokens to list at each step.
            ignore_stop: Go on past a stop token, as a benchmark must.
            threads: The most that the CPU kernels may use. The default is one for each core.
            backend: The default is the GPU if there is a hardware one.
            progress: How reading the prompt is shown. See `convert`.
        """
        return self.stream(
            prompt,
            raw=raw,
            system=system,
            max_tokens=max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            alternatives=alternatives,
            ignore_stop=ignore_stop,
            threads=threads,
            backend=backend,
            progress=progress,
        )._finish()

    def stream(
        self,
        prompt: str,
        *,
        raw: bool = False,
        system: str | None = None,
        max_tokens: int = 256,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        alternatives: int = 0,
        ignore_stop: bool = False,
        threads: int | None = None,
        backend: Backend = None,
        progress: Progress = None,
    ) -> Stream:
        """Reads the prompt, and gives an iterator that makes each token when it is asked for it. See `generate`."""
        if threads is not None and threads < 1:
            raise BadOptionError("threads must be at least 1")
        sampling = given(temperature=temperature, top_k=top_k, top_p=top_p, seed=seed)
        limits = given(max_tokens=max_tokens, ignore_stop=ignore_stop)
        settings = to_json(raw=raw, system=system, alternatives=alternatives, **sampling, **limits)
        # An answer has its generator to itself, so several can be under way at once.
        idle = self._generators
        generator = idle.pop(backend, None) or _engine.Generator(self._engine, self._place(), backend)
        stream = Stream(generator, threads, lambda: idle.update({backend: generator}))
        try:
            with Reporter("Reading", progress) as on_progress:
                generator.start(prompt, settings, threads, on_progress)
        except BaseException:
            stream.close()
            raise
        return stream

    def tokenize(self, text: Names) -> Arrays:
        """The inputs of a run on a sentence, or on a batch of them, which is padded at the end.

        A sentence that is too long for the model is cut, with a warning.
        """
        return _arrays.taken(self._opened_tokenizer().inputs(self._engine, as_list(text)))

    def attention(
        self, text: str | Sequence[int], layer: int, *, backend: Backend = None
    ) -> tuple[list[str], np.ndarray]:
        """The tokens of a text, and a layer's weights of attention among them, as `[heads, queries, keys]`.

        The text may be given as ids, such as `Generated.prompt_tokens`. Layers are counted from 0.
        """
        if layer < 0:
            raise BadOptionError("layers are counted from 0")
        tokenizer = self._opened_tokenizer()
        tokens = tokenizer.encode(text) if isinstance(text, str) else list(text)
        fields = from_json(tokenizer.attention(self._engine, tokens, layer, backend))
        return fields["labels"], np.array(fields["weights"], np.float32).reshape(-1, len(tokens), len(tokens))

    def read_inputs(
        self,
        path: FilePath,
        *,
        mean: Channels = None,
        std: Channels = None,
        bgr: bool = False,
        fit: Fit = None,
        image_size: tuple[int, int] | None = None,
        sample_rate: int | None = None,
    ) -> Arrays:
        """Makes the inputs of a run from an .npz, .npy, CSV, picture or WAV file, or a folder of such.

        Several pictures are a batch. With neither `mean` nor `std`, it warns if the model suggests another scaling.

        Args:
            mean: Pictures become `(pixel - mean) / std`. This is one number, or one for each channel. The default is 0.
            std: The default is 255.
            bgr: The model takes blue first.
            fit: How pictures get the input's proportions. The default is to stretch them.
            image_size: The height and the width of pictures, where the input's are free. The default is their own.
            sample_rate: The rate, in hertz, that sound is resampled to. The default is its own.
        """
        media = to_json(**media_options(mean, std, bgr, fit, image_size, sample_rate))
        return _arrays.taken(self._engine.read_inputs(path, media))

    def try_on(
        self,
        path: FilePath,
        *,
        labels: FilePath | None = None,
        mean: Channels = None,
        std: Channels = None,
        bgr: bool = False,
        fit: Fit = None,
        image_size: tuple[int, int] | None = None,
        sample_rate: int | None = None,
        backend: Backend = None,
    ) -> dict[str, Any]:
        """Runs the model on a file or a folder, and reads its outputs as classes, boxes, pictures or sound.

        Each of the result's "outputs" has "readings", and each of its "inputs" has "previews".

        Args:
            labels: A text file with the name of a class on each line. The default is one in the folder.
            mean: This and the next five say how pictures and sound become inputs. See `read_inputs`.
            backend: The default is the GPU if there is a hardware one.
        """
        media = to_json(**media_options(mean, std, bgr, fit, image_size, sample_rate))
        return from_json(self._engine.try_on(path, labels, media, backend))

    def verify(
        self,
        other: Any = None,
        *,
        inputs: Inputs | FilePath | None = None,
        expected: Inputs | FilePath | None = None,
        runtimes: bool = False,
        against_cpu: bool = False,
        layout: Layout = None,
        scaled_inside: Mapping[str, Any] | None = None,
        text: FilePath | None = None,
        max_tokens: int | None = None,
        layers: bool = False,
        backend: Backend = None,
        progress: Progress = None,
    ) -> Check:
        """Checks that two models compute the same, and finds where they first do not.

        Without `other`, this checks the model's types; or with `inputs`, that its outputs are finite. A language
        model and its conversion are compared on a text, and `Check.details` then has their divergence.

        Args:
            other: A model, or anything that `tensorlathe.open` takes.
            inputs: As for `run`, or a file for `read_inputs`. By default they are seeded, and reach each branch.
            expected: The outputs that the model's own runtime gave for `inputs`, to compare with.
            runtimes: Take each model's outputs from its format's own runtime, which must be installed. Without
                `other`, compare that runtime with Tensorlathe's kernels. A runtime may run code that a model holds.
            against_cpu: Find the first node where a run on the GPU parts from one on the CPU.
            layout: The layout that `other` was converted with, unless `convert` gave it.
            scaled_inside: Likewise its `mean`, `std` and `bgr`, if it was converted with `pixels`.
            text: For two decoders, a file of text or the text itself. The default is a short passage.
            max_tokens: The most tokens of that text that are read. The default is 2048.
            layers: Also measure each of their layers' share of the loss.
            backend: The default is the GPU if there is a hardware one.
            progress: See `convert`.
        """
        ways = given(other=other, expected=expected, against_cpu=against_cpu or None)
        if len(ways) > 1 or (runtimes and ways.keys() - {"other"}):
            raise BadOptionError(f"give only one of {', '.join([*ways, *(['runtimes'] if runtimes else [])])}")
        if expected is not None and inputs is None:
            raise BadOptionError("expected needs the inputs that those outputs are for")
        if layout is not None and other is None:
            raise BadOptionError("layout says how the other model was converted, and there is none")
        second = None if other is None else _with_graph(other)
        on_text = given(text=text, max_tokens=max_tokens, layers=layers or None)
        may_use_text = second is not None and inputs is None and not runtimes
        if on_text and not may_use_text:
            raise BadOptionError(f"{next(iter(on_text))} is for comparing two decoders, without inputs or runtimes")
        judges = []
        if runtimes:
            from . import _runtimes

            judges = [_runtimes.of(model) for model in (self, second) if model]
        if expected is None or isinstance(expected, str | os.PathLike):
            saved: FilePath | _arrays.Given | None = expected
        else:
            saved = _arrays.given(_arrays.by_name(expected, [port["name"] for port in self.outputs]))
        how_converted = given(
            layout=layout, scaled_inside=None if scaled_inside is None else scaling_options(scaled_inside)
        )
        settings = to_json(
            backend=backend or ("gpu" if against_cpu else None), against_cpu=against_cpu, **how_converted
        )
        with Reporter("Checking", progress) as on_progress:
            other_engine = second._engine if second else None
            found = None
            if second and may_use_text:
                places = [self._place(), second._place()]
                found = self._engine.verify_on_text(second._engine, places, to_json(**on_text), backend, on_progress)
            found = found or self._engine.verify(other_engine, self._read(inputs), saved, judges, settings, on_progress)
        return Check(from_json(found[0]), found[1])

    def gradient(self, of: str, wrt: Names) -> "Model":
        """The model that gives the gradients of the sum of the tensor `of`. It runs and converts like any other.

        For each name in `wrt`, which may be an input, a weight or any other float tensor, it has an output `d_NAME`.
        """
        return Model(self._engine.gradient(of, as_list(wrt)), None, self)

    def explain(
        self,
        inputs: Inputs | FilePath | None = None,
        *,
        method: Literal["saliency", "integrated", "gradcam", "sensitivity"] = "saliency",
        of: str | None = None,
        element: int | None = None,
        wrt: str | None = None,
        backend: Backend = None,
        progress: Progress = None,
    ) -> Arrays:
        """What an output depends on: one map, under the name of the tensor that it is for.

        "sensitivity" gives, for each node, the signal-to-noise ratio that rounding its result to 8 bits would leave.

        Args:
            inputs: As for `run`, or a file for `read_inputs`.
            method: The gradient's size, integrated gradients from an input of zeros, Grad-CAM, or sensitivity.
            of: The tensor to explain. The default is the first output of floats or quantized numbers.
            element: Its element, such as a class. The default is the greatest.
            wrt: The input, or for Grad-CAM the layer. The default is the first such input, or the last with maps.
            backend: The default is the GPU if there is a hardware one.
            progress: See `convert`.
        """
        settings = to_json(method=method, of=of, element=element, wrt=wrt)
        with Reporter("Explaining", progress) as on_progress:
            return _arrays.taken(self._engine.explain(self._read(inputs), backend, settings, on_progress))

    def trace(
        self, name: str, inputs: Inputs | FilePath | None = None, *, turn: int | None = None, backend: Backend = None
    ) -> list[NDArray[Any]]:
        """A tensor inside the model, with an array for each turn: each time that a run computes it.

        A tensor in a loop has many turns, one in a branch that is not taken has none, and any other has one.

        Args:
            name: The tensor or its node. Where several regions have the name, put the region's before it, as in
                "Loop_1/body/sum".
            inputs: As for `run`, or a file for `read_inputs`.
            turn: The only turn to give, counted from 0.
            backend: The default is the GPU if there is a hardware one.
        """
        if turn is not None and turn < 0:
            raise BadOptionError("turns are counted from 0")
        return list(_arrays.taken(self._engine.trace(name, turn, self._read(inputs), backend)).values())

    def bench(
        self,
        inputs: Inputs | None = None,
        *,
        backend: Backend = None,
        float16: bool = False,
        threads: int | None = None,
    ) -> dict[str, Any]:
        """Times runs, and each node, and gives what `tensorlathe bench --json` prints.

        `inputs` are as for `run`. `threads` is the most that the CPU kernels may use. The default is one for each core.
        """
        if threads is not None and threads < 1:
            raise BadOptionError("threads must be at least 1")
        return from_json(self._engine.bench(self._given(inputs), backend, float16, threads))

    def place(self, output: FilePath | None = None) -> dict[str, Any]:
        """Which nodes run on the GPU and which on the CPU, and what passes between them.

        With an `output` such as "part.onnx", each cluster is also written as a model: part.1.onnx and so on.
        """
        return from_json(self._engine.place(output))

    def diff(self, other: Any) -> dict[str, Any]:
        """The nodes and weights that differ from those of another model, as `tensorlathe diff --json` lists them."""
        return from_json(self._engine.diff(_with_graph(other)._engine))

    def opt(self, passes: Names, *, dialect: Dialect = None) -> str:
        """The model as MLIR text, after the named passes.

        They are "clean", "dilate", "merge", "recognize", "fuse", "channels-last" and "channels-first".
        """
        return self._engine.opt(as_list(passes), dialect)

    def _given(self, inputs: Inputs | None) -> _arrays.Given | None:
        return None if inputs is None else _arrays.given(_arrays.by_name(inputs, self._input_names))

    def _read(self, inputs: Inputs | FilePath | None) -> _arrays.Given | None:
        return self._given(self.read_inputs(inputs) if isinstance(inputs, str | os.PathLike) else inputs)

    def _place(self) -> tuple[Path | None, Callable[[str], None] | None]:
        """Where its tokenizer is sought. A checkpoint refuses this, and says how to export a graph."""
        self._engine.summary()
        return self._path, self._stored.supply if self._stored else None

    def _opened_tokenizer(self) -> _engine.Tokenizer:
        self._tokenizer = self._tokenizer or _engine.Tokenizer(self._engine, self._place())
        return self._tokenizer

    def _on_disk(self) -> "Model":
        """The same model as one whose files hold just it, for another program to read."""
        return self

    def _file(self) -> Path:
        """The model's file or folder, for another program to read. Fails if it has changed since it was opened."""
        if self._path is None:
            raise BadOptionError("a gradient has no file yet; convert it first")
        self._engine.files()
        return self._path


def _with_graph(source: Any) -> Model:
    # That module imports this one.
    from ._opening import as_model

    model = as_model(source)
    # A checkpoint refuses this, and says how to export a graph.
    model._engine.summary()
    return model
