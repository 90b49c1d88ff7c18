"""The page as a notebook's widget. `widget.js` is its other side.

The kernel may be on another machine, so the page's files and the model's go through the notebook's own connection.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from . import _engine
from ._errors import Error
from ._model import Model

#: Some proxies refuse larger messages.
_CHUNK_BYTES = 8 << 20


class Viewer(anywidget.AnyWidget):  # type: ignore[misc]
    """Shows a model.

    Attributes:
        selection: The name of the selected node or group, or `None`. Setting it selects that one.
        selected_op: That node's op.
    """

    _esm = Path(__file__).with_name("widget.js").read_text(encoding="utf-8")
    _options = traitlets.Dict().tag(sync=True)
    height = traitlets.Int(640).tag(sync=True)
    theme = traitlets.Enum(["light", "dark"], None, allow_none=True).tag(sync=True)
    panels = traitlets.Unicode(None, allow_none=True).tag(sync=True)
    selection = traitlets.Unicode(None, allow_none=True).tag(sync=True)
    selected_op = traitlets.Unicode(None, allow_none=True).tag(sync=True)

    def __init__(self, model: Model, **traits: Any) -> None:
        model = model._on_disk()
        model._file()
        super().__init__(_options=model._options, **traits)
        self._model = model
        self._displayed_in: int | None = None
        self.on_msg(self._answer)

    def display(self) -> None:
        """Shows it in the running cell, unless that has been done. So it shows once, also as the cell's value."""
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        if shell is None or self._displayed_in == shell.execution_count:
            return
        self._displayed_in = shell.execution_count
        data, metadata = self._repr_mimebundle_()
        shell.display_pub.publish(data | {"text/plain": repr(self._model)}, metadata)

    def _ipython_display_(self) -> None:
        self.display()

    def _answer(self, _: object, request: dict[str, Any], __: object) -> None:
        """Sends the files of the site or of the model, in parts, and then a message with no path."""
        ending = {"id": request["id"]}
        try:
            for path, chunk in _engine.site_files() if request["wanted"] == "site" else self._model_chunks():
                self.send({"id": request["id"], "path": path}, [chunk])
        except (Error, OSError) as error:
            ending["error"] = str(error)
        self.send(ending)

    def _model_chunks(self) -> Iterator[tuple[str, bytes]]:
        files = self._model._engine.files()
        # The folder's name is kept, since it names a SavedModel.
        outer = Path(os.path.commonpath([path.parent for path in files])).parent
        for path in files:
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    yield path.relative_to(outer).as_posix(), chunk
