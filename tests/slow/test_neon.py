"""The tests of the CPU kernels, compiled for 64-bit ARM and run under QEMU."""

import os
import re
import shutil
import subprocess

import pytest

from harness import ROOT

TARGET = "aarch64-unknown-linux-gnu"
LINKER = "aarch64-linux-gnu-gcc"
EMULATOR = "qemu-aarch64"
#: Where Debian's cross compiler keeps the target's C library.
LIBRARIES = "/usr/aarch64-linux-gnu"


def install_debian_packages():
    if shutil.which(LINKER) and shutil.which(EMULATOR):
        return
    apt = ["env" if os.geteuid() == 0 else "sudo", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    subprocess.run([*apt, "update"], check=True)
    packages = ["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross", "qemu-user"]
    subprocess.run([*apt, "install", "--yes", "--no-install-recommends", *packages], check=True)


def has_standard_library():
    """Whether rustup has, or can get, the target's standard library."""
    return bool(shutil.which("rustup")) and subprocess.run(["rustup", "target", "add", TARGET]).returncode == 0


@pytest.fixture(scope="module")
def cargo_test():
    """The command that builds and runs the tests, and its environment."""
    install_debian_packages()
    prefix = f"CARGO_TARGET_{TARGET.upper().replace('-', '_')}"
    environment = os.environ | {f"{prefix}_LINKER": LINKER, f"{prefix}_RUNNER": f"{EMULATOR} -L {LIBRARIES}"}
    command = ["cargo", "test", "--package=tensorlathe-cpu", f"--target={TARGET}"]
    if not has_standard_library():
        # This needs the library's source: rustup's component `rust-src`, or conda-forge's package of that name.
        return [*command, "-Zbuild-std"], environment | {"RUSTC_BOOTSTRAP": "1"}
    return command, environment


@pytest.mark.parametrize(
    ("processor", "integer_forms"), [("cortex-a53", {"Neon"}), ("cortex-a76", {"Neon", "NeonDot"})]
)
def test_the_kernels_are_right_with_neon(processor, integer_forms, cargo_test):
    command, environment = cargo_test
    result = subprocess.run(
        [*command, "--", "--nocapture"],
        cwd=ROOT,
        env=environment | {"QEMU_CPU": processor},
        capture_output=True,
        text=True,
    )
    print(result.stdout)
    assert result.returncode == 0, result.stderr
    # The test of integer matmuls prints the sets of instructions that it has tried.
    assert set(re.findall(r"form: (Neon\w*)", result.stdout)) == integer_forms
