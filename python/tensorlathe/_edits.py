"""A model with edits, which can be saved in its own format."""

import json
import os
import shutil
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import _engine, _sources
from ._errors import BadOptionError, TensorlatheWarning
from ._model import Model
from ._opening import open
from ._options import FilePath, dtype_name, to_json
from ._progress import Progress, Reporter

Edit = Mapping[str, Any]

_VERSION = 1
#: An array of more elements goes into an .npy file, and not into the list.
_MOST_LISTED = 64


class Edited(Model):
    """The result of `Model.edit`. It can be inspected, run, checked, converted and edited like any model.

    Attributes:
        edits: All the edits that lead from the file to this model, as a saved list has them.
    """

    def __init__(self, engine: _engine.Model, source: Model, arrays: _sources.Stored) -> None:
        super().__init__(engine, source._stored, source)
        self._path = source._path
        # The folders that hold the arrays of its edits last as long as it does.
        self._arrays: list[_sources.Stored] = [*getattr(source, "_arrays", []), arrays]
        self._saved: Model | None = None
        self.edits: list[dict[str, Any]] = json.loads(engine.edits())

    def save(self, output: FilePath, *, keep_broken: bool = False, progress: Progress = None) -> Model:
        """Writes the model in its own format with nothing changed but the edits, and gives the result as a model.

        Args:
            output: The file to write. ONNX's side files go beside it.
            keep_broken: Save it even if an edit seems to have broken it.
            progress: See `Model.convert`.
        """
        path = Path(output).expanduser()
        with Reporter("Saving", progress) as on_progress:
            self._engine.save(path, keep_broken, on_progress)
        return open(path, signature=self._signature)

    def save_edits(self, output: FilePath) -> None:
        """Writes the list of edits, for `Model.edit` or `--edits`. Large arrays go beside it, as .npy files."""
        path = Path(output).expanduser().absolute()
        temporary = {stored.path.parent for stored in self._arrays}
        copies: list[Path] = []

        def placed(name: Any) -> Any:
            if not isinstance(name, str):
                return name
            file = Path(name).absolute()
            if file.parent in temporary:
                copies.append(path.with_suffix(f".{len(copies) + 1}.npy"))
                file = shutil.copyfile(file, copies[-1])
            return (file.relative_to(path.parent) if file.is_relative_to(path.parent) else file).as_posix()

        edits = [_with_values(edit, placed) for edit in self.edits]
        edits = [edit | {"model": placed(edit["model"])} if edit["edit"] == "join" else edit for edit in edits]
        path.write_text(json.dumps({"version": _VERSION, "edits": edits}, indent=2) + "\n", encoding="utf-8")

    def _on_disk(self) -> Model:
        if self._saved is None:
            stored = _sources.Stored.temporary(self.name)
            with warnings.catch_warnings():
                # They were issued when the edits were made.
                warnings.simplefilter("ignore", TensorlatheWarning)
                self._saved = self.save(stored.path, keep_broken=True, progress=False)
            self._saved._stored = stored
        return self._saved


def _with_values(edit: Edit, change: Callable[[Any], Any]) -> dict[str, Any]:
    """The same edit, in which `change` has replaced each array, or name of an array's file."""
    changed = dict(edit)
    if edit.get("edit") in ("make_constant", "replace_weight") and "value" in edit:
        changed["value"] = change(edit["value"])
    if isinstance(edit.get("operands"), list | tuple):
        changed["operands"] = [
            {**operand, "constant": change(operand["constant"])}
            if isinstance(operand, Mapping) and "constant" in operand
            else operand
            for operand in edit["operands"]
        ]
    return changed


def _spelled(edit: Edit, arrays: _sources.Stored) -> dict[str, Any]:
    """An edit as JSON can hold it. Its large arrays go into the folder of `arrays`."""

    def stored(value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic):
            return value
        array = np.asarray(value, np.float32 if value.dtype.name == "bfloat16" else None)
        if 0 < array.size <= _MOST_LISTED and array.dtype.kind in "bif" and np.isfinite(array).all():
            return array.tolist()
        path = arrays.path.with_name(f"{len(os.listdir(arrays.path.parent))}.npy")
        np.save(path, array, allow_pickle=False)
        return str(path)

    def typed(operand: Any) -> Any:
        if isinstance(operand, np.ndarray | np.generic):
            return {"constant": operand, "dtype": operand.dtype.name}
        return {"constant": operand} if isinstance(operand, int | float | list | tuple) else operand

    if not isinstance(edit, Mapping):
        raise BadOptionError(f'an edit is a dict such as {{"edit": "rename", …}}, and not a {type(edit).__name__}')
    edit = dict(edit)
    if isinstance(edit.get("operands"), list | tuple):
        edit["operands"] = [typed(operand) for operand in edit["operands"]]
    if "dtype" in edit:
        edit["dtype"] = dtype_name(str(edit.get("input")), edit["dtype"])
    if isinstance(edit.get("shapes"), Mapping):
        edit["shapes"] = {
            name: [None if size == -1 else size for size in shape] for name, shape in edit["shapes"].items()
        }
    return _with_values(edit, stored)


def edited(model: Model, edits: Edit | Sequence[Edit] | FilePath) -> Edited:
    _, supply = model._place()
    path = model._file()
    arrays = _sources.Stored.temporary("arrays")
    if isinstance(edits, str | os.PathLike):
        engine = model._engine.edit(path, supply, None, Path(edits).expanduser())
    else:
        listed = [edits] if isinstance(edits, Mapping) else edits
        text = to_json(version=_VERSION, edits=[_spelled(edit, arrays) for edit in listed])
        engine = model._engine.edit(path, supply, text, None)
    return Edited(engine, model, arrays)
