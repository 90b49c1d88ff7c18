"""A result in the page belongs to the model, the edits, the inputs and the settings that made it."""

import random
import shutil
from collections import Counter

import numpy as np
import pytest
from playwright.sync_api import expect

from cases.workbench_cases import classifier, picture, pictures, scores
from harness import browser, command

pytestmark = pytest.mark.parametrize("backend", ["cpu"])

PATIENT = {"timeout": browser.PATIENCE_MS}
#: Reads every result in one go, also those of the tabs that are not open.
READ_RESULTS = """async (element) => {
    const all = (query) => [...element.shadowRoot.querySelectorAll(query)];
    const text = (query) => all(query).map((found) => found.textContent).join(" ");
    const results = {
        findings: text(".outcome .findings:not([inert])"),
        legend: text(".legend"),
        scores: all(".classes code").map((found) => Number(found.textContent)),
        faults: text("[aria-label=Debugging] .answer"),
        profile: text("[aria-label=Profile] .findings"),
    };
    const [link] = all("a.download");
    return { ...results, file: link && [...await (await fetch(link.href)).bytes()] };
}"""


def quantized(app, precision="int8", data=None):
    app.tab("Convert")
    app.choose("Precision", precision)
    if data:
        app.drop_on(app.panel("Convert").locator(".dropzone"), data)
        expect(app.panel("Convert").locator(".previews img").first).to_be_visible()
    app.button(name="Quantize and measure").click()
    return app.verdict()


def test_another_option_takes_the_file_off_offer(app, tmp_path):
    app.open(classifier(tmp_path / "net.onnx"))
    app.convert("ONNX")
    app.page.get_by_text("Options").click()
    for label, choice, default in (("Opset", "21", "Default"), ("Image layout", "NHWC", "As it is")):
        expect(app.download_link()).to_contain_text("· checked")
        app.page.get_by_label(label).select_option(choice)
        expect(app.download_link()).to_have_count(0)
        expect(app.panel("Convert")).not_to_contain_text("Check passed")
        # Changing one's mind brings the result back.
        app.page.get_by_label(label).select_option(default)
    app.choose("Target", "TFLite")
    expect(app.download_link()).to_have_count(0)


def test_agreement_goes_with_the_other_model(app, tmp_path):
    app.open(classifier(tmp_path / "net.onnx"))
    app.compare_with(classifier(tmp_path / "same.onnx"))
    app.run()
    debugging = app.view_of_run("Debugging")
    app.button(name="Against the other model").click()
    expect(debugging).to_contain_text("The two runs agree")
    app.compare_with(classifier(tmp_path / "other.onnx", seed=1))
    app.tab("Run")
    expect(debugging).not_to_contain_text("agree")
    app.button(name="Against the other model").click()
    expect(debugging).to_contain_text("The runs part ways")


def test_noise_colours_go_with_the_mode(app, tmp_path):
    app.open(classifier(tmp_path / "net.onnx"))
    plain = app.box("Conv")["colour"]
    quantized(app, data=pictures(tmp_path / "data", 4))
    app.until(lambda: app.box("Conv")["colour"] != plain)
    app.choose("Precision", "int16x8")
    app.until(lambda: app.box("Conv")["colour"] == plain)
    expect(app.page.get_by_label("Colour", exact=True)).not_to_contain_text("Noise")


def test_a_recipe_keeps_its_target_and_wrong_files_cost_no_result(app, tmp_path):
    source = classifier(tmp_path / "net.onnx")
    app.open(source)
    app.tab("Convert")
    app.choose("Target", "ONNX")
    app.page.get_by_text("Options").click()
    app.page.get_by_label("Opset").select_option("21")
    quantized(app, data=pictures(tmp_path / "data", 4))
    result = app.download(tmp_path).read_bytes()
    recipe = app.saved(tmp_path, app.button(name="Save recipe").click)

    app.page.get_by_label("Load a recipe").set_input_files(tmp_path / "data" / "0.png")
    expect(app.page.get_by_role("alert")).to_contain_text("0.png: ")
    app.page.get_by_label("Check another file").set_input_files(classifier(tmp_path / "other.onnx", seed=1))
    expect(app.panel("Another file")).to_contain_text("Check failed")
    assert app.download(tmp_path).read_bytes() == result

    app.button(name="Close the model").click()
    app.open(source)
    app.tab("Convert")
    app.choose("Precision", "int8")
    app.page.get_by_label("Load a recipe").set_input_files(recipe)
    expect(app.command()).to_contain_text("int8.onnx --opset 21 --quantize int8 --recipe recipe.json")
    app.button(name="Quantize and measure").click()
    assert app.download(tmp_path).read_bytes() == result


def test_a_quantized_model_is_not_quantized_again(app, tmp_path):
    data = pictures(tmp_path / "data", 4)
    result = tmp_path / "small.tflite"
    command.succeed(
        "convert", classifier(tmp_path / "net.onnx"), "-o", result, "--quantize=int8", "--calibration", data
    )
    app.open(result)
    app.tab("Convert")
    app.choose("Target", "TFLite")
    assert "already" in quantized(app, data=data)
    expect(app.download_link()).to_have_count(0)


class Wanderer:
    """Does things at random in the page, and keeps its own account of the settings that they leave."""

    def __init__(self, app, folder, seed):
        self.app = app
        self.folder = folder
        self.random = random.Random(seed)
        self.models = [classifier(folder / f"net{seed}.onnx", seed) for seed in (0, 1)]
        self.data_sets = {pictures(folder / f"data{count}", count): count for count in (2, 3)}
        self.inputs = [picture(folder / f"input{seed}.png", seed) for seed in (10, 11)]
        self.seen = Counter()
        self.model = None
        self.open_another()

    def open_another(self):
        self.model = next(model for model in self.models if model != self.model)
        self.app.open(self.model)
        self.target = "TFLite"
        self.layout = "As it is"
        self.precision = "Original"
        self.data = self.input = self.other = None
        self.scaling = (0, 255)
        #: The name of the output after each edit.
        self.history = ["y"]

    def rename(self):
        self.app.tab("Model")
        self.history.append(f"scores{self.random.randrange(10**6)}")
        self.app.page.get_by_label(f"Name of {self.history[-2]}").fill(self.history[-1])
        self.app.page.keyboard.press("Enter")
        expect(self.app.page.get_by_label(f"Name of {self.history[-1]}")).to_be_visible()

    def undo(self):
        if len(self.history) > 1:
            self.history.pop()
            self.app.button(name="Undo").click()
            expect(self.app.page.get_by_label(f"Name of {self.history[-1]}")).to_be_attached()

    def choose_target(self):
        self.app.tab("Convert")
        self.target = self.random.choice(["TFLite", "ONNX"])
        self.app.choose("Target", self.target)

    def choose_layout(self):
        self.app.tab("Convert")
        self.layout = "NHWC" if self.layout == "As it is" else "As it is"
        self.app.page.get_by_text("Options").click()
        self.app.page.get_by_label("Image layout").select_option(self.layout)
        self.app.page.get_by_text("Options").click()

    def choose_precision(self):
        self.app.tab("Convert")
        self.precision = self.random.choice(["Original", "float16", "dynamic"])
        self.app.choose("Precision", self.precision)

    def drop_data(self):
        if self.precision == "Original":
            self.app.tab("Convert")
            self.precision = "dynamic"
            self.app.choose("Precision", self.precision)
        self.app.tab("Convert")
        self.data = next(data for data in self.data_sets if data != self.data)
        self.app.drop_on(self.app.page.locator(".next"), self.data)
        expect(self.app.panel("Convert")).to_contain_text(f"Calibration data: {self.data_sets[self.data]} files")

    def start(self):
        self.app.tab("Convert")
        self.app.page.locator(".next > *").first.wait_for()
        if (button := self.app.page.locator(".next button.primary")).count():
            button.click()

    def start_and_cancel(self):
        self.start()
        # The job may end first.
        self.app.page.locator(".next").evaluate("bar => bar.querySelector('.row button')?.click()")

    def convert(self):
        self.start()
        expect(self.app.page.locator(".next progress")).to_have_count(0)

    def drop_input(self):
        self.input = next(path for path in self.inputs if path != self.input)
        self.app.run(self.input)

    def choose_scaling(self):
        if not self.input:
            self.drop_input()
        self.app.tab("Run")
        name, self.scaling = self.random.choice([("0 to 1", (0, 255)), ("−1 to 1", (127.5, 127.5))])
        self.app.choose("Scaling of pictures", name)

    def compare(self):
        self.other = next(model for model in self.models if model != self.other)
        self.app.compare_with(shutil.copy(self.other, self.folder / f"copy of {self.other.name}"))

    def seek_a_fault(self):
        if not self.other:
            self.compare()
        self.drop_input()
        debugging = self.app.view_of_run("Debugging")
        self.app.button(name="Against the other model").click()
        expect(debugging.locator(".answer .note").first).to_be_visible()
        self.app.view_of_run("Outputs")

    def expected_file(self):
        result = self.folder / f"expected.{self.target.lower()}"
        options = [] if self.history[-1] == "y" else [f"--rename=y={self.history[-1]}"]
        options += ["--layout=nhwc"] * (self.layout == "NHWC")
        options += [f"--quantize={self.precision}"] * (self.precision != "Original")
        command.succeed("convert", self.model, "-o", result, *options)
        return result.read_bytes()

    def check(self):
        shown = self.app.page.locator("tensor-lathe").evaluate(READ_RESULTS)
        is_measured = shown["file"] and self.precision != "Original" and self.data
        if shown["file"]:
            assert bytes(shown["file"]) == self.expected_file()
            self.seen["files"] += 1
        if is_measured:
            assert f"{self.data_sets[self.data]} samples ran" in shown["findings"]
            self.seen["measurements"] += 1
        else:
            assert "samples ran" not in shown["findings"] and "Signal to noise" not in shown["legend"]
        assert "Check passed" not in shown["findings"] or (shown["file"] and self.precision == "Original")
        if shown["scores"]:
            expected = np.sort(scores(self.model, self.input, *self.scaling))[::-1]
            np.testing.assert_allclose(shown["scores"], expected[: len(shown["scores"])], rtol=2e-3)
            self.seen["scores"] += 1
        if shown["faults"].strip():
            assert ("agree" in shown["faults"]) == (self.other == self.model)
            self.seen["faults"] += 1
        else:
            assert "Relative error" not in shown["legend"]

    def wander(self, steps):
        changes = [self.rename, self.undo, self.choose_target, self.choose_layout, self.choose_precision]
        changes += [self.drop_data, self.choose_scaling, self.compare, self.start, self.start_and_cancel]
        jobs = [self.convert, self.convert, self.convert, self.drop_input, self.seek_a_fault]
        for _ in range(steps):
            step = self.random.choice([*changes, *jobs, *jobs[:2]] * 3 + [self.open_another])
            print(step.__name__)
            step()
            self.check()


def wander(app, folder, seed, steps):
    wanderer = Wanderer(app, folder, seed)
    wanderer.wander(steps)
    return wanderer.seen


def test_random_steps_leave_no_stale_result(app, tmp_path):
    seen = wander(app, tmp_path, seed=0, steps=80)
    assert min(seen[kind] for kind in ("files", "measurements", "scores", "faults")) >= 2, seen
