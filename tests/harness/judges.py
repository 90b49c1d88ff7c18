"""The reference runtimes. Each judge runs a model, and tells the shape of every value in it."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from ai_edge_litert.interpreter import Interpreter, OpResolverType

ort.set_default_logger_severity(4)


def one_thread():
    """Limits ONNX Runtime to one thread, since further ones spin while they wait, on cores that other tests need."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return options


class OnnxJudge:
    def __init__(self, path):
        self.path = path
        self.session = ort.InferenceSession(path, one_thread())
        self.inputs = [value.name for value in self.session.get_inputs()]
        self.outputs = [value.name for value in self.session.get_outputs()]

    def free_axes(self):
        return {value.name: [not isinstance(size, int) for size in value.shape] for value in self.session.get_inputs()}

    def run(self, inputs):
        return dict(zip(self.outputs, self.session.run(None, inputs), strict=True))

    def shapes(self, inputs, names):
        model = onnx.load(self.path)
        del model.graph.output[:]
        # A value inside a function cannot be fetched.
        outer = {name for node in model.graph.node for name in node.output}
        inner = dict.fromkeys(name for name in names if model.functions and name not in outer)
        names = [name for name in names if name not in inner]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        options = one_thread()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        values = ort.InferenceSession(model.SerializeToString(), options).run(None, inputs)
        found = zip(names, values, strict=True)
        return inner | {
            name: None if isinstance(value, list) else (value.dtype.name, value.shape) for name, value in found
        }


class LiteRtJudge:
    def __init__(self, path, resolver=OpResolverType.AUTO):
        self.path = str(path)
        self.resolver = resolver
        interpreter = Interpreter(self.path)
        aliases = next(iter(interpreter._get_full_signature_list().values()), {"inputs": {}, "outputs": {}})

        def named(details, kind):
            unused = dict(aliases[kind])
            for detail in details:
                alias = next((key for key, index in unused.items() if index == detail["index"]), detail["name"])
                unused.pop(alias, None)
                yield alias, detail

        self.input_details = dict(named(interpreter.get_input_details(), "inputs"))
        self.output_details = dict(named(interpreter.get_output_details(), "outputs"))
        self.inputs = list(self.input_details)
        self.outputs = list(self.output_details)

    def free_axes(self):
        return {name: [size < 0 for size in detail["shape_signature"]] for name, detail in self.input_details.items()}

    def invoke(self, inputs, **options):
        interpreter = Interpreter(self.path, **options)
        for name, detail in self.input_details.items():
            interpreter.resize_tensor_input(detail["index"], inputs[name].shape, strict=True)
        interpreter.allocate_tensors()
        for name, detail in self.input_details.items():
            interpreter.set_tensor(detail["index"], inputs[name])
        interpreter.invoke()
        return interpreter

    def run(self, inputs):
        interpreter = self.invoke(inputs, experimental_op_resolver_type=self.resolver)

        def read(detail):
            # The Python binding cannot read an empty tensor.
            is_empty = 0 in detail["shape"]
            return np.empty(detail["shape"], detail["dtype"]) if is_empty else interpreter.get_tensor(detail["index"])

        return dict(zip(self.outputs, map(read, interpreter.get_output_details()), strict=True))

    def shapes(self, inputs, names):
        interpreter = self.invoke(
            inputs, experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        )
        details = interpreter.get_tensor_details()
        dtypes = [np.dtype(detail["dtype"]).name.replace("object", "resource") for detail in details]
        found = {detail["name"]: (dtype, tuple(detail["shape"])) for detail, dtype in zip(details, dtypes, strict=True)}
        # The binding leaves out a few tensors of sparse models.
        assert len(set(names) - set(found)) <= len(names) / 5
        return dict.fromkeys(names) | found


def judge_of(path):
    """Returns a model's reference runtime. TensorFlow and JAX take seconds to import, so they load on demand."""
    suffix = Path(path).suffix
    if suffix in (".onnx", ".tflite"):
        return OnnxJudge(path) if suffix == ".onnx" else LiteRtJudge(path)
    if suffix == ".mlir":
        from .xla import JaxJudge

        return JaxJudge(path)
    from .tensorflow_judges import FrozenGraphJudge, KerasJudge, SavedModelJudge

    return {".pb": FrozenGraphJudge, ".h5": KerasJudge, ".hdf5": KerasJudge}.get(suffix, SavedModelJudge)(path)
