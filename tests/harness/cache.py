"""Keeps generated models and reference outputs, under a hash of all that made them.

Nothing that Tensorlathe computes is kept."""

import functools
import hashlib
import pickle
import shutil
import tempfile
from pathlib import Path

from . import CACHE, ROOT

TESTS = ROOT / "tests"


def digest(*parts):
    """Hashes the parts. A path stands for its file's bytes, or for those of the files in its folder."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            for file in sorted(part.rglob("*")) if part.is_dir() else [part]:
                hasher.update(file.read_bytes() if file.is_file() else b"")
        else:
            hasher.update(pickle.dumps(part))
    return hasher.hexdigest()[:32]


@functools.cache
def generators():
    """What every entry depends on: the frameworks' versions, the cases, and the harness that the cases use."""
    sources = sorted([*TESTS.glob("cases/*.py"), *TESTS.glob("harness/*.py")])
    # Driving the page makes no model.
    sources.remove(TESTS / "harness" / "browser.py")
    return digest(TESTS / "requirements.txt", *sources)


def entry(make, *key):
    """The folder that holds the files that `make` has written, and what it returned.

    `key` must tell this call from every other. The file that defines `make` is part of it."""
    source = Path(make.__code__.co_filename)
    folder = CACHE / "generated" / digest(generators(), source, make.__qualname__, *key)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, ignore_cleanup_errors=True) as scratch:
            files = Path(scratch, "entry", "files")
            files.mkdir(parents=True)
            with (files.parent / "value.pickle").open("wb") as file:
                RelativePickler(file, files).dump(make(files))
            try:
                files.parent.rename(folder)
            except OSError:
                assert folder.exists(), "another process has made the same meanwhile"
    return folder


class RelativePickler(pickle.Pickler):
    def __init__(self, file, folder):
        super().__init__(file)
        self.folder = folder

    def persistent_id(self, value):
        is_inside = isinstance(value, Path) and value.is_relative_to(self.folder)
        return str(value.relative_to(self.folder)) if is_inside else None


class RelativeUnpickler(pickle.Unpickler):
    def __init__(self, file, folder):
        super().__init__(file)
        self.folder = folder

    def persistent_load(self, path):
        return self.folder / path


def generated(make, *key, into=None):
    """Returns the cached result of `make(folder)`. With `into`, its files are copied there, so they may be changed."""
    folder = entry(make, *key)
    if into:
        shutil.copytree(folder / "files", into, dirs_exist_ok=True)
    with (folder / "value.pickle").open("rb") as file:
        return RelativeUnpickler(file, into or folder / "files").load()
