"""The packed npm package, outside the checkout."""

import json
import shutil
import subprocess

import numpy as np
import pytest

from harness import ROOT, browser, command
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of

SAMPLES = ROOT / "static" / "samples"


def call(folder, *words):
    return subprocess.run(list(map(str, words)), cwd=folder, capture_output=True, text=True, timeout=300)


@pytest.fixture(scope="module")
def project(built, tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(ROOT / "tests" / "apps", folder, dirs_exist_ok=True)
    shutil.copytree(SAMPLES, folder / "public")
    (package,) = (ROOT / "target").glob("tensorlathe-*.tgz")
    for step in (["npm", "install", package], ["npx", "vite", "build", "--base", "./"]):
        done = call(folder, *step)
        assert done.returncode == 0, done.stderr
    return folder


def check(source, result):
    port = command.inspect(source)["inputs"][0]
    inputs = random_inputs({port["name"]: [size if isinstance(size, int) else 16 for size in port["shape"]]})
    assert_close(judge_of(result).run(inputs), judge_of(source).run(inputs))
    return port["name"]


@pytest.mark.parametrize("path", ["plain.html", "dist/"])
def test_in_a_page(path, project, browsers, tmp_path):
    with browser.serving({"app": project}) as url, browsers["cpu"].new_page() as page:
        page.goto(f"{url}/app/{path}")
        element = page.locator("tensor-lathe")
        data = element.evaluate(
            "async element => [...await (await element.convert({ to: 'tflite' })).files[0].bytes()]"
        )
        assert page.locator("header img").evaluate("element => element.decode().then(() => element.width)") == 24
    (tmp_path / "result.tflite").write_bytes(bytes(data))
    check(SAMPLES / "edges.pb", tmp_path / "result.tflite")


@pytest.mark.parametrize("given", ["shapes", "shapes/saved_model.pb"])
def test_in_node(given, project, tmp_path):
    shutil.unpack_archive(SAMPLES / "shapes.zip", tmp_path)
    done = call(project, "node", "convert.js", tmp_path / given, tmp_path / "result.onnx")
    assert done.returncode == 0, done.stderr
    name = check(tmp_path / "shapes", tmp_path / "result.onnx")
    assert done.stdout == f"true {name} Error: in Node, a model runs on the CPU\n"


def test_quantizing_and_running_in_node(project, tmp_path):
    shutil.unpack_archive(SAMPLES / "shapes.zip", tmp_path)
    done = call(project, "node", "convert.js", tmp_path / "shapes", tmp_path / "a.onnx", tmp_path / "half.tflite")
    inputs = {"image": np.ones((1, 32, 32, 1), np.float32)}
    expected = judge_of(tmp_path / "shapes").run(inputs)
    assert_close(dict.fromkeys(expected, np.float32([json.loads(done.stdout.splitlines()[-1])])), expected)
    assert_close(judge_of(tmp_path / "half.tflite").run(inputs), expected, 1e-2)


@pytest.mark.parametrize("module", ["nodenext", "preserve"])
def test_types(module, project):
    (project / "typed.ts").write_text("""import { open } from "tensorlathe";
        const model = await open("model.onnx");
        export const name: string = (await model.inspect()).inputs[0].name;
        await model.convert({ to: "pdf" });""")
    tsc = ROOT / "node_modules" / ".bin" / "tsc"
    errors = call(project, tsc, "typed.ts", "--strict", "--noEmit", "--target", "esnext", "--module", module).stdout
    assert errors.count("error TS") == 1 and '"pdf"' in errors, errors
