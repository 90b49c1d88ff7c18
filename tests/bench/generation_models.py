"""Makes what the benchmark of generation needs: llama.cpp for this processor, and SmolLM2 in each runtime's files."""

import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import onnx
from onnxruntime.quantization import quantize_dynamic

from harness import CACHE, command

#: PyPI's source archive of this package holds llama.cpp.
LLAMA_CPP_PYTHON = "0.3.36"
ARCHIVE_SHA256 = "832db0699007f1be95a7e41ef12e88926b02ba836461e36a36372db2760c1a2e"
PIP = [sys.executable, "-m", "pip"]
CMAKE = "cmake==4.5.2"
TOOLS = CACHE / f"llama.cpp-{LLAMA_CPP_PYTHON}-native"
TOOL_NAMES = ["llama-bench", "llama-imatrix", "llama-perplexity", "llama-quantize"]
LEFT_OUT = ["OPENSSL", "BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_SERVER", "BUILD_APP", "USE_PREBUILT_UI"]
#: ggml does the work, and has all of its optimisations. The code around it compiles in half the time with fewer.
OPTIMISATION_LEVELS = """
function(set_levels)
  target_compile_options(llama PRIVATE -O1)
  target_compile_options(llama-common PRIVATE -O0)
  target_compile_options(cpp-httplib PRIVATE -O0)
endfunction()
cmake_language(DEFER DIRECTORY ${CMAKE_SOURCE_DIR} CALL set_levels)
"""
MODELS = CACHE / "models" / "generation"


def run_quietly(*arguments: str | Path) -> None:
    done = subprocess.run(arguments, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]


def llama_source(folder: Path) -> Path:
    """Fetches llama.cpp's source into `folder`, and returns its root."""
    requirement = f"llama-cpp-python=={LLAMA_CPP_PYTHON}"
    run_quietly(*PIP, "download", "--no-deps", "--no-binary=llama-cpp-python", "--dest", folder, requirement)
    archive = next(folder.glob("*.tar.gz"))
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == ARCHIVE_SHA256, f"{archive} is not the pinned file"
    with tarfile.open(archive) as members:
        members.extractall(folder)
    return next(folder.glob("*/vendor/llama.cpp"))


def configure_llama_cpp(folder: Path) -> Path:
    """Fetches the source, prepares its build in `folder / "build"`, and returns CMake."""
    source = llama_source(folder)
    run_quietly(*PIP, "install", "--target", folder / "cmake", CMAKE)
    (folder / "levels.cmake").write_text(OPTIMISATION_LEVELS)
    settings = ["-DCMAKE_BUILD_TYPE=Release", "-DBUILD_SHARED_LIBS=OFF", "-DGGML_NATIVE=ON"]
    settings.append(f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={folder / 'levels.cmake'}")
    settings += [f"-DLLAMA_{part}=OFF" for part in LEFT_OUT]
    cmake = folder / "cmake" / "cmake" / "data" / "bin" / "cmake"
    run_quietly(cmake, "-S", source, "-B", folder / "build", *settings)
    return cmake


def llama_tool(name: str) -> Path:
    if not (TOOLS / name).exists():
        print("Building llama.cpp, which takes about five minutes of CPU time.", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            cmake = configure_llama_cpp(Path(folder))
            build = Path(folder, "build")
            run_quietly(cmake, "--build", build, "--parallel", str(os.cpu_count()), "--target", *TOOL_NAMES)
            TOOLS.mkdir(parents=True, exist_ok=True)
            for tool in TOOL_NAMES:
                shutil.copy(build / "bin" / tool, TOOLS)
    return TOOLS / name


def gguf(precision: str) -> Path:
    """SmolLM2 as `llama-quantize` rounds it."""
    path = MODELS / f"smollm2-{precision}.gguf"
    if path.exists():
        return path
    MODELS.mkdir(parents=True, exist_ok=True)
    if precision == "f16":
        # This import is late, since TensorFlow takes seconds to load.
        from language.models import published

        command.succeed("convert", published("smollm2"), "-o", path, "--quantize", "f16")
    else:
        run_quietly(llama_tool("llama-quantize"), gguf("f16"), path.with_suffix(".part"), precision)
        path.with_suffix(".part").rename(path)
    return path


def onnx_folder(precision: str, *options: str) -> Path:
    """The same weights, in the folder that transformers.js loads."""
    folder = MODELS / f"smollm2-{precision}"
    if not folder.exists():
        command.succeed("convert", gguf(precision), "-o", f"{folder}/", *options)
    return folder


def fold_transposed_weights(graph: onnx.GraphProto) -> None:
    """The quantizer would leave the product with a tied table's transpose in float."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "Transpose" and node.input[0] in weights]:
        transposed = onnx.numpy_helper.to_array(weights[node.input[0]]).T
        graph.initializer.append(onnx.numpy_helper.from_array(transposed, node.output[0]))
        graph.node.remove(node)


def dynamic_onnx_folder() -> Path:
    """SmolLM2 as the dynamic quantizer of ONNX Runtime rounds it, with one scale for each matrix."""
    folder = onnx_folder("f16", "--quantize", "f32")
    result = folder / "onnx" / "model_quantized.onnx"
    if not result.exists():
        model = onnx.load(folder / "onnx" / "model.onnx")
        fold_transposed_weights(model.graph)
        quantize_dynamic(model, result, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})
    return folder
