"""Seeded random edits, each made twice: as our edit, and by hand on a `Net`."""

import contextlib

import numpy as np
import pytest

import tensorlathe

from . import judges, nets
from .nets import Node


class Editor:
    """Each of its public methods edits `net`, and gives our edit that should do the same, or `None` if it has none."""

    def __init__(self, seed, suffix):
        self.rng = np.random.default_rng(seed)
        self.suffix = suffix
        self.net = nets.example(seed)
        self.count = 0
        #: The model so far. It alone knows the outputs' names, since a frozen graph may need a node for one.
        self.model = None

    def _pick(self, items):
        items = list(items)
        return items[self.rng.integers(len(items))] if items else None

    def _name(self):
        self.count += 1
        return f"new{self.count}"

    def _needed_nodes(self):
        needed = self.net.upstream(self.net.outputs)
        return [node for node in self.net.nodes if node.name in needed]

    def _computed(self):
        return [node.name for node in self._needed_nodes()]

    def _float_weights(self):
        # An inserted op's constant has another name in each format.
        needed = {name for name in self.net.upstream(self.net.outputs) if "/" not in name}
        return [name for name, array in self.net.weights.items() if array.dtype == np.float32 and name in needed]

    def _array(self, shape):
        return self.rng.normal(size=shape).astype(np.float32) / 2

    @contextlib.contextmanager
    def _pruning(self):
        unused = self.net.unused()
        yield
        self.net.keep(self.net.outputs + unused)

    def rename(self):
        old = self._pick([*self._computed(), *self.net.inputs, *self._float_weights()])
        self.net.rename(old, new := self._name())
        return {"edit": "rename", "name": old, "to": new}

    def add_output(self):
        if name := self._pick(name for name in self._computed() if name not in self.net.outputs):
            self.net.outputs.append(name)
            return {"edit": "add_output", "tensor": name}

    def remove_output(self):
        if len(self.net.outputs) > 1:
            with self._pruning():
                self.net.outputs.pop(position := self._pick(range(len(self.net.outputs))))
            return {"edit": "remove_output", "output": self.model.outputs[position]["name"]}

    def reorder_outputs(self):
        order = list(self.rng.permutation(len(self.net.outputs)))
        self.net.outputs = [self.net.outputs[position] for position in order]
        names = [port["name"] for port in self.model.outputs]
        # What a frozen graph has left unused is an output like any other once it has been given a place.
        self.net.outputs += names[len(order) :]
        return {"edit": "reorder_outputs", "outputs": [names[position] for position in order] + names[len(order) :]}

    def cut(self):
        net = self.net
        end = self._pick(self._computed())
        start = self._pick(name for name in self._computed() if name != end and name in net.upstream([end]))
        starts = [start] if start and self.rng.random() < 0.6 else []
        net.inputs |= {name: net.values()[name].shape for name in starts}
        net.nodes = [node for node in net.nodes if node.name not in starts]
        net.outputs = [end]
        net.keep([end])
        net.inputs = {name: shape for name, shape in net.inputs.items() if name in net.upstream([end])}
        return {"edit": "cut", "inputs": starts, "outputs": [end]}

    def set_batch(self):
        net = self.net
        values = net.values()
        has_batch = [*net.inputs, *(node.name for node in net.nodes)]
        if net.inputs and all(values[name].ndim > 1 and values[name].shape[0] == 1 for name in has_batch):
            net.inputs = {name: (3, *shape[1:]) for name, shape in net.inputs.items()}
            if "flat_shape" in net.weights:
                net.weights["flat_shape"] = np.int64([-1, 24])
            return {"edit": "set_batch", "size": self._pick([3, "batch"])}

    def make_constant(self):
        is_free = any(not isinstance(size, int) for port in self.model.inputs for size in port["shape"])
        if len(self.net.inputs) > 1 and not is_free:
            name = self._pick(self.net.inputs)
            self.net.weights[name] = self._array(self.net.inputs.pop(name))
            return {"edit": "make_constant", "input": name, "value": self.net.weights[name]}

    def make_input(self):
        if name := self._pick(self._float_weights()):
            self.net.inputs[name] = self.net.weights.pop(name).shape
            return {"edit": "make_input", "tensor": name}

    def replace_weight(self):
        if name := self._pick(self._float_weights()):
            *rows, columns = self.net.weights[name].shape
            self.net.weights[name] = self._array((*rows, columns + (self.rng.random() < 0.2)))
            return {"edit": "replace_weight", "weight": name, "value": self.net.weights[name]}

    def set_attribute(self):
        if node := self._pick(node for node in self._needed_nodes() if node.op == "leaky"):
            node.alpha = round(self.rng.uniform(0.3, 0.9), 2)
            return {"edit": "set_attribute", "node": node.name, "attribute": "alpha", "value": node.alpha}

    def remove_node(self):
        if node := self._pick(node for node in self._needed_nodes() if node.name not in self.net.outputs):
            with self._pruning():
                self.net.nodes.remove(node)
                self.net.replace_uses(node.name, node.operands[0])
            return {"edit": "remove_node", "node": node.name, "operand": 0}

    def rewire(self):
        node = self._pick(self._needed_nodes())
        position = 0 if node.op == "reshape" else self._pick(range(len(node.operands)))
        node.operands[position] = self._pick([*self._computed(), *self.net.inputs])
        return {"edit": "rewire", "node": node.name, "operand": position, "tensor": node.operands[position]}

    def insert(self):
        after = self._pick([*self._computed(), *self.net.inputs])
        node = Node(self._name(), self._pick(["tanh", "leaky", "mul", "add"]), [after], 0.5)
        edit = {"edit": "insert", "op": nets.op_name(node.op, self.suffix), "after": after}
        edit |= {"name": node.name, "outputs": [node.name]}
        self.net.replace_uses(after, node.name)
        self.net.nodes.append(node)
        if node.op == "leaky":
            return edit | {"attributes": {"alpha": node.alpha}}
        if node.op != "tanh":
            node.operands.append(f"{node.name}/constant")
            self.net.weights[node.operands[1]] = self._array(1)
            return edit | {"operands": [self.net.weights[node.operands[1]]]}
        return edit

    def store_shapes(self):
        return {"edit": "store_shapes"}


KINDS = [name for name in vars(Editor) if not name.startswith("_")]


def is_sound(net):
    try:
        return bool(net.values())
    except (ValueError, StopIteration):
        return False


def try_sequence(seed, suffix, folder, length=6):
    """Gives the kinds of edit that were made, and whether the result was "equal" or "refused"."""
    editor = Editor(seed, suffix)
    editor.model = tensorlathe.open(editor.net.save(folder / f"source.{suffix}")).edit()
    ours = folder / f"ours.{suffix}"
    kinds = []
    while len(kinds) < length:
        kind = editor._pick(KINDS)
        if not (edit := getattr(editor, kind)()):
            continue
        kinds.append(kind)
        if not is_sound(editor.net):
            with pytest.raises(tensorlathe.BadOptionError, match=rf"edit {len(kinds)} \(.*\) (does not fit|breaks)"):
                editor.model.edit(edit).save(ours)
            return kinds, "refused"
        editor.model = editor.model.edit(edit)
    saved = editor.model.save(ours)
    inputs = {name: judges.drawn(name, shape) for name, shape in editor.net.inputs.items()}
    expected = judges.run(editor.net.save(folder / f"by_hand.{suffix}"), inputs, editor.net.outputs)
    assert {port["name"] for port in saved.inputs} == set(inputs)
    actual = judges.run_model(saved, ours, inputs)
    # What a frozen graph leaves unused is a further output.
    judges.assert_close(actual[: len(expected)] if suffix == "pb" else actual, expected)
    return kinds, "equal"
