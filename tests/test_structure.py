"""The boundaries that ARCHITECTURE.md draws, and the rules of style that a program can check."""

import graphlib
import re

import pytest

from harness import ROOT
from harness.rust_sources import code_of, crates, files_of, imports_of

CRATES = crates()
FILES = [file for crate in CRATES for file in files_of(crate)]
FORMATS = {crate.name for crate in CRATES if crate.folder.parent == ROOT / "core" / "formats"}
SHARED_BY_FORMATS = {crate.name for crate in CRATES if crate.folder.parent.name == "shared"}
TABLE = ROOT / "core" / "src" / "formats" / "table.rs"

#: The formats whose files hold another format's, and those others.
CONTAINERS = {
    # `XlaCallModule` holds StableHLO's bytecode.
    "tensorlathe-tensorflow": {"tensorlathe-stablehlo"},
    "tensorlathe-tfjs": {"tensorlathe-keras", "tensorlathe-tensorflow"},
    "tensorlathe-mlir": {"tensorlathe-stablehlo", "tensorlathe-tensorflow", "tensorlathe-tflite"},
}


def files_with(pattern, files=FILES):
    return [str(file.relative_to(ROOT)) for file in files if re.search(pattern, code_of(file))]


def folder_imports(files):
    imports = {}
    for file in files:
        imports.setdefault(file.parent, set()).update({other.parent for other in imports_of(file)} - {file.parent})
    return imports


@pytest.mark.parametrize("crate", CRATES, ids=lambda crate: crate.name)
def test_no_import_cycle_crosses_a_folder(crate):
    graphlib.TopologicalSorter(folder_imports(sorted(crate.folder.glob("src/**/*.rs")))).prepare()


def test_a_cycle_through_a_re_export_is_found(tmp_path):
    sources = {
        "lib.rs": "mod one;\nmod two;\npub use one::First;\n",
        "one/mod.rs": "mod first;\npub use first::First;\n",
        "one/first.rs": "pub struct First(crate::two::Second);\n",
        "two/mod.rs": "use crate::{First};\npub struct Second(Box<First>);\n",
    }
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(folder_imports(tmp_path.glob("**/*.rs"))).prepare()


def test_only_containers_and_the_table_depend_on_a_format():
    users = {crate.name: crate.dependencies & FORMATS for crate in CRATES if crate.dependencies & FORMATS}
    # GGUF takes no graph, so a language model's rounded weights go to its writer directly.
    assert users == {**CONTAINERS, "tensorlathe-core": FORMATS, "tensorlathe-language": {"tensorlathe-gguf"}}


def test_neutral_crates_do_not_use_what_formats_share():
    users = {crate.name for crate in CRATES if crate.dependencies & SHARED_BY_FORMATS}
    # A TFRecord file may hold TensorFlow's tensors, and a checkpoint may be a pickle.
    # A language model is a network with a vocabulary, whichever format it came from.
    assert users - FORMATS - SHARED_BY_FORMATS == {"tensorlathe-checkpoint", "tensorlathe-data", "tensorlathe-language"}


def test_only_the_table_names_a_format():
    # Each runtime wants a language model laid out in a way that only it has.
    exempt = FORMATS | SHARED_BY_FORMATS | {"tensorlathe-fuzz", "tensorlathe-language"}
    is_neutral = [crate for crate in CRATES if crate.name not in exempt]
    sources = [file for crate in is_neutral for file in crate.folder.glob("src/**/*.rs") if file != TABLE]
    crate_names = "|".join(name.replace("-", "_") for name in FORMATS)
    assert files_with(rf"\b({crate_names})\b|\bFormat::[A-Z][a-z]", sources) == []


def test_the_toy_format_is_its_crate_and_a_row_of_the_table():
    """`core/tests/toy_format.rs` shows that this is enough for it to work."""
    sources = [file for file in FILES if "toy" not in file.parts and file.parent.name != "tests"]
    assert files_with(r"(?i)\b(tensorlathe_)?toy\b", sources) == [str(TABLE.relative_to(ROOT))]


def test_each_file_opens_by_saying_what_it_is_for():
    assert [str(file.relative_to(ROOT)) for file in FILES if not file.read_text().startswith("//! ")] == []


def test_each_format_links_to_its_specification():
    for crate in CRATES:
        if crate.name in (FORMATS | SHARED_BY_FORMATS) - {"tensorlathe-toy"}:
            assert re.search(r"^//!.*<https://", (crate.folder / "src" / "lib.rs").read_text(), re.MULTILINE), (
                crate.name
            )


def test_the_architecture_maps_each_crate():
    text = (ROOT / "ARCHITECTURE.md").read_text()
    assert [crate.name for crate in CRATES if f"`{crate.folder.relative_to(ROOT)}`" not in text] == []


def test_own_names_nothing():
    assert files_with(r"\bown\b") == []


def binds_a_tuple_of_values(code):
    # Each round drops the innermost parentheses of a call, so that only those of tuples are left.
    call_arguments = re.compile(r"(?<=[\w!>?)])\([^()]*\)")
    while call_arguments.search(code):
        code = call_arguments.sub("", code)
    return re.search(r"(?m)^ *let \([^;={}]*\)(: \([^;=]*\))? =\s*\([^;]*,[^;]*\);", re.sub(r"\belse\b", ";", code))


def test_each_let_binds_one_value():
    """A `let … else` may still match several values at once, and a function may give several."""
    assert binds_a_tuple_of_values("let (rank, name) = (x.rank(), name_of(x, 1));")
    assert not binds_a_tuple_of_values("let (even, odd) = (0..9).partition(|n| is_multiple(n, 2));")
    assert [str(file.relative_to(ROOT)) for file in FILES if binds_a_tuple_of_values(code_of(file))] == []
