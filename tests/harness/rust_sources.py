"""Reads the workspace's Rust sources, for the tests of its structure."""

import re
from dataclasses import dataclass
from pathlib import Path

import tomllib

from . import ROOT

COMMENT_OR_LITERAL = re.compile(r"""//[^\n]*|r#".*?"#|"(?:\\.|[^"\\])*"|'(?:\\.[^']*|[^'\\])'""", re.DOTALL)


@dataclass(frozen=True)
class Crate:
    name: str
    folder: Path
    dependencies: frozenset


def crates():
    found = []
    for member in tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]:
        manifest = tomllib.loads((ROOT / member / "Cargo.toml").read_text())
        found.append(Crate(manifest["package"]["name"], ROOT / member, frozenset(manifest["dependencies"])))
    return found


def files_of(crate):
    """Its sources, tests and build script, without those of the crates below its folder."""
    nested = [crate.folder.glob(f"{part}/**/*.rs") for part in ("src", "tests", "targets")]
    return sorted(file for files in [*nested, crate.folder.glob("*.rs")] for file in files)


def code_of(file):
    """A file's text without its comments and the contents of its strings."""
    return COMMENT_OR_LITERAL.sub(lambda match: "" if match[0].startswith("//") else '""', file.read_text())


def paths_in_use_tree(tree):
    """`a::{b, c::{d, self}}` gives `a::b`, `a::c::d` and `a::c`, each as a list of its names."""
    tree = re.sub(r"\s+", "", re.sub(r"\s+as\s+\w+", "", tree))
    innermost_group = re.compile(r"([\w:]*)\{([^{}]*)\}")
    while "{" in tree:
        tree = innermost_group.sub(
            lambda match: ",".join(match[1] + name for name in match[2].split(",") if name), tree
        )
    return [path.removesuffix("::self").split("::") for path in tree.split(",") if path]


def module_file(folder):
    """The file that declares the modules in `folder`."""
    return next((folder / name for name in ("mod.rs", "lib.rs", "main.rs") if (folder / name).exists()), None)


def resolved(module, path):
    """The file that defines what `path` names, from `module`, a folder or a file. It follows re-exports."""
    name, *rest = path or [None]
    file = module_file(module) if module.is_dir() else module
    if name == "crate":
        return resolved(next(folder for folder in file.parents if is_crate_root(folder)), rest)
    if name == "super":
        return resolved(module.parent, rest)
    if name is None or not module.is_dir():
        return file
    for child in (module / name, module / f"{name}.rs"):
        if child.exists():
            return resolved(child, rest)
    for tree in re.findall(r"^(?:pub\S* )?use ([^;]*);", code_of(file), re.MULTILINE):
        for imported in paths_in_use_tree(tree):
            if imported[-1] == name and imported[0] != name:
                return resolved(module, imported) if is_within_crate(module, imported) else None
    return file


def is_crate_root(folder):
    return (folder / "lib.rs").exists() or (folder / "main.rs").exists()


def is_within_crate(module, path):
    is_child = module.is_dir() and ((module / path[0]).exists() or (module / f"{path[0]}.rs").exists())
    return path[0] in ("crate", "super") or is_child


def imports_of(file):
    """The files of its crate that `file` uses. A re-export uses nothing, and neither does a module of tests."""
    module = file.parent if file == module_file(file.parent) else file
    code = code_of(file).split("#[cfg(test)]")[0]
    code = re.sub(r"^pub\S* use [^;]*;", "", code, flags=re.MULTILINE)
    # Within an inline module, `super` is the file itself.
    trees = re.findall(r"^use ([^;]*);", code, re.MULTILINE)
    code = re.sub(r"\buse [^;]*;", "", code)
    paths = [path for tree in trees for path in paths_in_use_tree(tree)]
    paths += [path.split("::") for path in re.findall(r"(?<![:\w$])\w+(?:::\w+)+", code)]
    return {resolved(module, path) for path in paths if is_within_crate(module, path)} - {None, file}
