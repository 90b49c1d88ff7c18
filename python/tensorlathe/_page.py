"""The page, in a notebook or in a browser."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from . import _engine
from ._errors import UnsupportedError
from ._opening import as_model

if TYPE_CHECKING:
    from ._widget import Viewer


def show(
    model: Any,
    *,
    height: int = 640,
    theme: Literal["light", "dark"] | None = None,
    panels: Sequence[str] | None = None,
) -> "Viewer":
    """Puts the page in a notebook's cell. It needs `pip install "tensorlathe[notebook]"`, and no network.

    Args:
        model: A model, or anything that `tensorlathe.open` takes.
        height: In pixels.
        theme: The default is the system's.
        panels: Those to show, of "model", "convert", "quantize", "save", "generate", "run", "costs", "nodes" and
            "compare". The default is all.

    Returns:
        The widget. Its `selection` is the name of the selected node or `None`, and may be set or observed.
    """
    try:
        from ._widget import Viewer
    except ModuleNotFoundError as error:
        raise UnsupportedError(f'show needs {error.name}; run pip install "tensorlathe[notebook]"') from error
    names = panels if panels is None or isinstance(panels, str) else " ".join(panels)
    viewer = Viewer(as_model(model), height=height, theme=theme, panels=names)
    viewer.display()
    return viewer


def serve(model: str | os.PathLike[str] | None = None, *, port: int = 0) -> None:
    """Serves the page on this machine only, with the model of this path in it, and prints its address.

    It runs until Ctrl+C. The default port is any that is free.
    """
    _engine.serve(model, port)
