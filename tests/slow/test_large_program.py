"""An exported program whose weights lie past 4 GB in its archive."""

import zipfile
from pathlib import Path

from harness import command
from harness.checks import assert_close
from pytorch.exported import exported

PADDING_BYTES = 4_400_000_000
CHUNK = bytes(50_000_000)


def test_weights_past_4_gb_are_read_in_place(tmp_path: Path) -> None:
    case = exported("programs", "weights")
    large = tmp_path / "large.pt2"
    with zipfile.ZipFile(case.path) as small, zipfile.ZipFile(large, "w") as archive:
        with archive.open("model/extra/padding", "w", force_zip64=True) as padding:
            for _ in range(PADDING_BYTES // len(CHUNK)):
                padding.write(CHUNK)
        for entry in small.namelist():
            archive.writestr(entry, small.read(entry))
    inputs, outputs = case.runs[0]
    found, _ = command.run(large, inputs, "cpu")
    large.unlink()
    assert_close(found, {f"output_{index}": output for index, output in enumerate(outputs)})
