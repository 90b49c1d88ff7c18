"""Language models in the page: opening, generating, converting and checking. The command gives the right answers."""

import json
import re
import shutil
from pydoc_data.topics import topics

import numpy as np
import pytest
from playwright.sync_api import expect

import tensorlathe
from harness import ROOT, command
from language import llama_cpp
from language.models import published, tiny, with_settings
from test_screens import SCROLLING_SIDEWAYS, violations

PROMPT = "The <b>class</b> 類"
TOKENS = 12


@pytest.fixture
def backend():
    return "cpu"


def generated(model, *options):
    words = ["generate", model, "--prompt", PROMPT, "--max-tokens", TOKENS, "--json", *options]
    return json.loads(command.succeed(*words).stdout)


def set_field(app, label, value):
    app.page.get_by_label(label, exact=True).fill(str(value))
    app.page.get_by_label(label, exact=True).press("Enter")


def start_generating(app, prompt=PROMPT, tokens=TOKENS):
    app.tab("Generate")
    app.page.get_by_label("Prompt", exact=True).fill(prompt)
    app.page.get_by_text("Sampling and other settings").click()
    set_field(app, "Most tokens", tokens)


def answer(app):
    app.button(name="Generate text").click()
    expect(app.panel("Answer").get_by_role("status")).to_contain_text("tokens a second", timeout=120_000)
    return app.page.get_by_label("Generated text").text_content()


def test_smollm2_answers_is_quantized_and_runs_in_llama_cpp(app, tmp_path):
    app.open(published("smollm2"))
    expect(app.panel("Language model")).to_contain_text("135 M")
    assert "Block ×30" in app.texts()
    start_generating(app, "What is the capital of France?", 8)
    assert answer(app) == "The capital of France is Paris."

    app.tab("Convert")
    app.choose("Precision", "q8_0")
    app.button(name="Quantize and check").click()
    expect(app.download_link()).to_contain_text("145 MB", timeout=120_000)
    app.page.locator(".next").get_by_role("button", name="Cancel").click()
    expect(app.download_link()).to_contain_text("unchecked")
    assert "Paris" in llama_cpp.completion(app.download(tmp_path), "The capital of France is", 3)


def test_generating(app):
    app.open(tiny("llama"))
    start_generating(app)
    assert answer(app) == generated(tiny("llama"))["text"]
    expect(app.panel("Answer").locator("blockquote")).to_have_text(PROMPT)

    model = tensorlathe.open(tiny("llama"))
    _, second, *_ = model.stream(PROMPT, max_tokens=2, alternatives=5)
    for _ in range(2):
        app.page.get_by_label("Generated text").press("ArrowRight")
    probabilities = [f"{candidate['probability']:.1%}" for candidate in second.alternatives]
    expect(app.page.get_by_label("Alternatives").locator("td:last-child")).to_have_text(probabilities)

    app.panel("Attention").get_by_label("Layer").select_option("1")
    expect(app.panel("Attention").get_by_role("img")).to_be_visible()
    app.panel("Attention").get_by_label("Head").select_option("2")
    _, weights = model.attention(generated(tiny("llama"))["prompt_tokens"], 1)
    expect(app.panel("Attention").locator(".attends")).to_contain_text(f"({weights[2, -1].max():.1%})")
    pixels = "(canvas) => [...canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data]"
    opacities = np.reshape(app.panel("Attention").get_by_role("img").evaluate(pixels)[3::4], weights[2].shape)
    np.testing.assert_allclose(opacities / 255, np.sqrt(weights[2]), atol=0.015)

    app.page.get_by_label("Use the chat template").uncheck()
    expect(app.panel("Answer")).to_be_hidden()
    set_field(app, "Temperature", 0.9)
    set_field(app, "Seed", 7)
    assert answer(app) == generated(tiny("llama"), "--raw", "--temperature", 0.9, "--seed", 7)["text"]

    app.page.get_by_label("Prompt", exact=True).fill("word " * 300)
    app.button(name="Generate text").click()
    expect(app.panel("Generate").get_by_role("alert")).to_contain_text("no room in its context of 256")


def test_an_adapter_with_its_base_or_after_it(app, tmp_path):
    merged = shutil.copytree(tiny("llama"), tmp_path / "merged")
    shutil.copytree(tiny("lora"), merged / "adapter")
    wanted = generated(merged)["text"]
    assert wanted != generated(tiny("llama"))["text"]
    app.drop(tiny("llama"), tiny("lora"))
    expect(app.panel("Problems")).to_contain_text("is merged")
    app.open(tiny("gpt2"))
    app.drop(tiny("lora"))
    expect(app.page.get_by_role("alert")).to_contain_text("fit nothing in the base model")
    app.open(tiny("llama"))
    app.drop(tiny("lora"))
    expect(app.panel("Problems")).to_contain_text("is merged")
    start_generating(app)
    assert answer(app) == wanted


def test_an_unknown_architecture_and_other_models(app, tmp_path):
    app.drop(with_settings("llama", tmp_path / "model", model_type="mamba"))
    expect(app.page.get_by_role("note")).to_contain_text('the architecture "mamba" is not one of those that are known')
    app.open(ROOT / "static" / "samples" / "attention.onnx")
    app.tab("Convert")
    expect(app.page.get_by_role("radiogroup", name="Target")).to_have_text("TFLiteONNXCore MLGraphDefStableHLO")
    expect(app.button(name="Generate")).to_be_hidden()


def test_calibrating_and_the_check(app, tmp_path):
    source = shutil.copytree(tiny("llama_wide"), tmp_path / "wide")
    (tmp_path / "pages.txt").write_text(topics["types"][:2000])
    app.open(source)
    app.tab("Convert")
    app.choose("Precision", "q4_0")
    app.drop_on(app.panel("Convert").locator(".dropzone"), tmp_path / "pages.txt")
    expect(app.command()).to_have_text(
        "tensorlathe convert wide -o wide.q4_0.gguf --quantize q4_0 --calibration pages.txt"
    )
    app.button(name="Quantize and check").click()
    verdict = app.verdict()
    expect(app.panel("Convert")).to_contain_text(re.compile(r"calibrated on \d{3} tokens"))
    result = app.download(tmp_path)
    check = tensorlathe.open(source).verify(result, layers=True, backend="cpu").details
    assert verdict.lower().startswith(check["grade"])
    figure = app.page.get_by_role("row", name="Mean KL divergence").locator("td")
    assert float(figure.inner_text()) == pytest.approx(check["mean_divergence"], rel=0.05)
    expect(app.page.get_by_label("Checked text").locator("span")).to_have_count(check["scored_tokens"])

    app.button(name="Colour the layers by their loss").click()
    worst = max(check["layers"], key=lambda layer: layer["share"])["name"]
    expect(app.page.get_by_role("table", name="Loss by layer").get_by_role("button").first).to_have_text(worst)
    expect(app.page.locator(".legend")).to_contain_text("Loss")

    app.button(name="Generate with the result").click()
    start_generating(app)
    assert answer(app) == generated(result)["text"]

    # Other settings take the result away from every place that shows it.
    app.tab("Convert")
    app.panel("Convert").get_by_role("button", name="Remove").click()
    for place in [app.download_link(), app.page.locator(".legend"), app.page.get_by_label("Generated text")]:
        expect(place).to_have_count(0)


@pytest.mark.parametrize(("target", "name"), [("ONNX", "qwen3.zip"), ("TFLite", "qwen3.tflite")])
def test_an_export_is_the_command_s_and_generates(target, name, app, tmp_path):
    app.open(tiny("qwen3"))
    app.convert(target)
    assert app.verdict().startswith("Same")
    result = app.download(tmp_path)
    (tmp_path / "command").mkdir()
    command.succeed("convert", tiny("qwen3"), "-o", tmp_path / "command" / name)
    assert result.read_bytes() == (tmp_path / "command" / name).read_bytes()
    app.open(result)
    start_generating(app)
    assert answer(app) == generated(tiny("qwen3"))["text"]


def test_an_encoder_takes_a_sentence(app):
    app.open(tiny("bert_classifier"))
    app.tab("Run")
    set_field(app, "Sentence", "A class of objects")
    [logits] = tensorlathe.open(tiny("bert_classifier")).run(text="A class of objects", backend="cpu")["logits"]
    expect(app.page.get_by_label("Top classes").locator("span").first).to_have_text(f"LABEL_{logits.argmax()}")
    app.panel("Attention").get_by_label("Layer").select_option("0")
    expect(app.page.get_by_label("Tokens that attend")).to_contain_text("[CLS]")
    app.convert("GGUF")
    assert app.verdict().startswith("Check passed")


def test_the_screens_are_clean_at_two_widths(app):
    def check(screen):
        for scheme, width in [("light", 390), ("dark", 1440)]:
            app.page.emulate_media(color_scheme=scheme)
            app.page.set_viewport_size({"width": width, "height": 844})
            assert violations(app) == {}, (screen, width)
            assert app.page.locator("tensor-lathe").evaluate(SCROLLING_SIDEWAYS) == [], (screen, width)

    app.open(tiny("llama"))
    expect(app.panel("Language model")).to_be_visible()
    check("summary")
    start_generating(app)
    answer(app)
    app.page.get_by_label("Generated text").press("End")
    app.panel("Attention").get_by_label("Layer").select_option("0")
    expect(app.panel("Attention").get_by_role("img")).to_be_visible()
    check("generate")
    app.tab("Convert")
    app.choose("Precision", "q4_0")
    app.page.get_by_label("Calibration text").fill(topics["types"][:1000])
    app.button(name="Quantize and check").click()
    app.button(name="Colour the layers by their loss").click()
    expect(app.page.get_by_role("table", name="Loss by layer")).to_be_visible()
    check("convert")
