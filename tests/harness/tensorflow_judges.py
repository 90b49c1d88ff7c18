"""The judges that need TensorFlow."""

from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph_def


def tensor_name(name):
    return name if ":" in name else f"{name}:0"


def shapes_in_session(session, feeds, names):
    tensors = [session.graph.get_tensor_by_name(tensor_name(name)) for name in names]
    # A tensor list counts as a scalar, whatever it holds.
    shapes = session.run([tf.shape(0 if tensor.dtype == tf.variant else tensor) for tensor in tensors], feeds)
    return {name: (tensor.dtype.name, tuple(shape)) for name, tensor, shape in zip(names, tensors, shapes, strict=True)}


class FrozenGraphJudge:
    def __init__(self, path):
        self.graph_def = tf.compat.v1.GraphDef.FromString(Path(path).read_bytes())
        used = {name.lstrip("^").split(":")[0] for node in self.graph_def.node for name in node.input}
        self.nodes = {node.name: node for node in self.graph_def.node}
        self.depths = {}
        self.ops = {node.op for node in self.graph_def.node}
        self.inputs = [node.name for node in self.graph_def.node if node.op == "Placeholder"]
        self.shapes_stored = {
            name: [dim.size for dim in self.nodes[name].attr["shape"].shape.dim] for name in self.inputs
        }
        for node in self.graph_def.node:
            node.attr.pop("_output_shapes", None)
            if node.op == "Placeholder":
                node.attr.pop("shape", None)
        with tf.Graph().as_default() as self.graph:
            tf.import_graph_def(self.graph_def, name="")
        ends = [
            op
            for op in map(self.graph.get_operation_by_name, self.nodes)
            if op.name not in used and op.type not in ("Placeholder", "Const")
        ]
        results = [tensor for op in ends for tensor in op.outputs if tensor.dtype != tf.variant]
        self.outputs = [tensor.name.removesuffix(":0") for tensor in results]

    def free_axes(self):
        return {name: [size < 0 for size in shape] for name, shape in self.shapes_stored.items()}

    def depth(self, name):
        """How many Switch and Merge branches and loops a value lies in."""
        node = self.nodes[name.lstrip("^").split(":")[0]]
        if node.name not in self.depths:
            sources = [self.nodes[name.lstrip("^").split(":")[0]] for name in node.input]
            in_loop = any(source.op in ("LoopCond", "NextIteration") for source in sources)
            step = 0 if in_loop else {"Enter": 1, "Switch": 1, "Exit": -1, "Merge": -1}.get(node.op, 0)
            self.depths[node.name] = step + max(
                (self.depth(source.name) for source in sources if source.op != "NextIteration"), default=0
            )
        return self.depths[node.name]

    def session(self):
        return tf.compat.v1.Session(graph=self.graph)

    def run(self, inputs):
        with self.session() as session:
            feeds = {tensor_name(name): value for name, value in inputs.items()}
            return session.run({name: tensor_name(name) for name in self.outputs}, feeds)

    def shapes(self, inputs, names):
        """A value inside a Switch and Merge branch or loop cannot be fetched, and gets None."""
        outside = [name for name in names if "Merge" not in self.ops or self.depth(name) == 0]
        with self.session() as session:
            feeds = {tensor_name(name): value for name, value in inputs.items()}
            return dict.fromkeys(names) | shapes_in_session(session, feeds, outside)


class SavedModelJudge:
    def __init__(self, path):
        self.path = Path(path)
        self.model = tf.saved_model.load(str(path))
        self.function = self.model.signatures["serving_default"]
        self.inputs = sorted(self.function.structured_input_signature[1])
        self.outputs = sorted(
            self.function.structured_outputs, key=lambda name: (name.rstrip("0123456789"), len(name), name)
        )

    def run(self, inputs):
        return {name: value.numpy() for name, value in self.function(**inputs).items()}

    def shapes(self, inputs, names):
        meta = opened_graph(self.path, names)
        signature = meta.signature_def["serving_default"]
        # Grappler is turned off, since it would inline the calls too, under the same names.
        config = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
        with tf.compat.v1.Session(graph=tf.Graph(), config=config) as session:
            tf.import_graph_def(meta.graph_def, name="")
            checkpoint = str(self.path / "variables" / "variables")
            session.run(meta.saver_def.restore_op_name, {meta.saver_def.filename_tensor_name: checkpoint})
            return shapes_in_session(
                session, {signature.inputs[key].name: array for key, array in inputs.items()}, names
            )


def opened_graph(path, names):
    """Inlines the calls among `names`, keeping their names, since a value inside a function cannot be fetched."""
    meta = saved_model_pb2.SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs[0]
    functions = {function.signature.name: function for function in meta.graph_def.library.function}
    pending = [node for node in meta.graph_def.node if node.name in names]
    with tf.Graph().as_default():
        tf.import_graph_def(meta.graph_def)
        while pending:
            pending += open_call(pending.pop(), functions, meta.graph_def)
    return meta


def open_call(call, functions, graph_def):
    """Adds the nodes of a called function to the graph, and returns them."""
    if not call.op.endswith("PartitionedCall"):
        return []
    function = functions[call.attr["f"].func.name]
    body, _ = function_def_to_graph_def(function)
    arguments = dict(zip((arg.name for arg in function.signature.input_arg), call.input, strict=False))
    added = []
    for node in body.node:
        if node.name not in arguments:
            data = [name for name in node.input if not name.startswith("^")]
            node.input[:] = [arguments.get(name.split(":")[0], f"{call.name}/{name}") for name in data]
            node.name = f"{call.name}/{node.name}"
            graph_def.node.append(node)
            added.append(graph_def.node[-1])
    return added


class KerasJudge:
    """Judges a Keras 2 model whose layers each give one tensor."""

    def __init__(self, path):
        self.model = tf_keras.models.load_model(path, compile=False)
        self.inputs = self.model.input_names
        self.outputs = self.model.output_names

    def values(self, inputs, names):
        model = tf_keras.Model(self.model.inputs, {name: self.model.get_layer(name).output for name in names})
        return {name: np.asarray(value) for name, value in model([inputs[name] for name in self.inputs]).items()}

    def run(self, inputs):
        return self.values(inputs, self.outputs)

    def shapes(self, inputs, names):
        return {name: (value.dtype.name, value.shape) for name, value in self.values(inputs, names).items()}
