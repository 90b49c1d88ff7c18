"""The code that loads a result is run: Python's in this process, and JavaScript's in Chromium."""

import json
import re
import subprocess

import numpy as np
import onnx
import pytest

import app_models
import tensorlathe
from harness import ROOT, browser, command
from harness.judges import OnnxJudge

#: Each would end a string or a comment in some language, or be evaluated in one.
INPUT = 'in"put\\ ${x} $y ??/ \n\u2028 é 𝒳'
OUTPUT = "out'put`</script> {0} */ \\"
SIZE = "n\n\\"
FILE = 'a "b" $c #1 é'


def odd_model(folder, is_free):
    """On zeros, its outputs are its biases."""
    text = """odd (float[n, 2] x, int32[3] counts) => (float[n, 400] y, int32[3] more) <int32[3] step = {1, 2, 3}> {
        product = MatMul(x, weights)
        y = Add(product, biases)
        more = Add(counts, step)
    }"""
    weights = np.ones((2, 400), np.float32).cumsum(1)
    model = onnx.load(app_models.write_onnx(folder / "odd.onnx", text, weights=weights, biases=weights[0] / 4))
    for port in (model.graph.input[0], model.graph.output[0]):
        size = port.type.tensor_type.shape.dim[0]
        size.CopyFrom(type(size)(dim_param=SIZE) if is_free else type(size)(dim_value=1))
    onnx.save(model, folder / "odd.onnx")
    return tensorlathe.open(folder / "odd.onnx", renames={"x": INPUT, "y": OUTPUT})


def expected_outputs(folder):
    zeros = {"x": np.zeros((1, 2), np.float32), "counts": np.zeros(3, np.int32)}
    return [array.ravel().tolist() for array in OnnxJudge(folder / "odd.onnx").run(zeros).values()]


@pytest.mark.parametrize(("extension", "is_free"), [("tflite", True), ("onnx", True), ("pb", True), ("mlir", False)])
def test_python(extension, is_free, tmp_path, monkeypatch):
    snippets = odd_model(tmp_path, is_free).convert(tmp_path / f"{FILE}.{extension}").snippets()
    assert all(re.fullmatch(r"[ -~\n]+", code) for code in snippets.values())
    monkeypatch.chdir(tmp_path)
    printed = []
    exec(snippets["python"], {"print": printed.append})
    assert [array.ravel().tolist() for array in printed] == expected_outputs(tmp_path)


@pytest.mark.parametrize(("extension", "is_free", "is_external"), [("tflite", False, False), ("onnx", True, True)])
def test_javascript(extension, is_free, is_external, browsers, tmp_path):
    result = odd_model(tmp_path, is_free).convert(tmp_path / f"{FILE}.{extension}", external_data=is_external)
    (tmp_path / "node_modules").symlink_to(ROOT / "tests" / "bench" / "node_modules")
    imports = {
        "@litertjs/core": "./node_modules/@litertjs/core/dist/index.js",
        "@litertjs/wasm-utils": "./node_modules/@litertjs/wasm-utils/dist/index.js",
        "onnxruntime-web": "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs",
    }
    (tmp_path / "index.html").write_text(f"""<script type="importmap">{json.dumps({"imports": imports})}</script>
        <script>
            const printed = [];
            console.log = (array) => ArrayBuffer.isView(array) && printed.push([...array]);
            onerror = (message) => printed.push(message, message);
        </script>
        <script type="module">{result.snippets()["javascript"]}</script>""")
    with browser.serving({"app": tmp_path}) as url, browsers["cpu"].new_page() as page:
        page.goto(f"{url}/app/index.html")
        page.wait_for_function("printed.length >= 2", timeout=browser.PATIENCE_MS)
        assert page.evaluate("printed") == expected_outputs(tmp_path)


def test_names_stay_text_in_cpp_and_kotlin(tmp_path):
    snippets = odd_model(tmp_path, True).convert(tmp_path / "odd.tflite").snippets()
    # LiteRT.js takes no free size.
    assert list(snippets) == ["python", "kotlin", "cpp"]
    (literal,) = re.findall(r"ResizeInputTensor\((.*), \{1, 2\}\);", snippets["cpp"])
    program = f'extern "C" int puts(const char*); int main() {{ puts({literal}); }}'
    subprocess.run(["g++", "-trigraphs", "-xc++", "-", "-o", tmp_path / "print"], input=program.encode(), check=True)
    assert subprocess.check_output(tmp_path / "print").decode() == INPUT + "\n"
    # Kotlin's escapes are JSON's, and one for the sign that starts a template.
    (literal,) = re.findall(r'("in.*") to ByteBuffer.allocateDirect\(8\)', snippets["kotlin"])
    assert not re.search(r"(?<!\\)\$", snippets["kotlin"])
    assert json.loads(literal.replace("\\$", "$")) == INPUT


def test_the_command_prints_one_language(tmp_path):
    source = app_models.classifier(tmp_path)
    result = tmp_path / "result.tflite"
    options = ["--quantize", "int8", "--io", "int8", "--random-calibration", "1", "--backend", "cpu"]
    code = command.succeed("convert", source, "-o", result, *options, "--snippet", "python").stdout
    assert code == tensorlathe.open(result).snippets()["python"]
    assert re.search(r'"image": np.zeros\(\[1, 3, 16, 16\], np.int8\),  # int8\[.*\], scale .*, zero point', code)
    # LiteRT.js has no arrays of int8.
    done = command.succeed("convert", source, "-o", result, *options, "--snippet", "javascript")
    assert "there is no code in JavaScript that loads this result; there is for Python, Kotlin, C++" in done.stderr
