"""Drives converted language models in their own runtimes. Each function gives logits as `expected` has them."""

import numpy as np
import onnxruntime
import onnxruntime_genai as genai
from ai_edge_litert.interpreter import Interpreter

from language.models import PROMPT_LENGTH, decoded


def onnx_file(folder):
    [path] = folder.glob("onnx/*.onnx")
    return path


class OnnxRuntime:
    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)

    def run(self, inputs):
        names = [port.name for port in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, inputs), strict=True))

    def empty_cache(self, batch=1):
        ports = [port for port in self.session.get_inputs() if port.name.startswith("past_key_values")]
        return {port.name: np.zeros((batch, port.shape[1], 0, port.shape[3]), np.float32) for port in ports}


def in_onnx_runtime(path, tokens):
    runtime = OnnxRuntime(path)
    return decoded(runtime.run, tokens, runtime.empty_cache())


def genai_model(folder):
    config = genai.Config(str(folder))
    config.overlay('{"model": {"decoder": {"session_options": {"intra_op_num_threads": 1}}}}')
    return genai.Model(config)


def genai_generator(folder, max_length, **search):
    model = genai_model(folder)
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=max_length, **search)
    return model, genai.Generator(model, parameters)


def in_genai(folder, tokens):
    _, generator = genai_generator(folder, tokens.shape[1] + 8)
    logits = []
    for new in [tokens[0, :PROMPT_LENGTH], *tokens[0, PROMPT_LENGTH:, None]]:
        generator.append_tokens(new.astype(np.int32))
        logits.append(generator.get_output("logits"))
    return np.concatenate(logits, axis=1)


class LiteRt:
    """One sequence in a file's `prefill` and `decode`."""

    def __init__(self, path):
        self.interpreter = Interpreter(str(path), num_threads=1)
        self.runners = {key: self.interpreter.get_signature_runner(key) for key in ["prefill", "decode"]}
        ports = self.runners["prefill"].get_input_details()
        self.chunk = ports["input_pos"]["shape"][0]
        self.cache = {name: np.zeros(port["shape"], np.float32) for name, port in ports.items() if "cache" in name}
        self.position = 0

    def run(self, key, tokens, length):
        padded = np.zeros((2, length), np.int32)
        padded[:, : len(tokens)] = [tokens, self.position + np.arange(len(tokens))]
        outputs = self.runners[key](tokens=padded[:1], input_pos=padded[1], **self.cache)
        self.cache = {name: outputs[name] for name in self.cache}
        self.position += len(tokens)
        return outputs

    def prefill(self, tokens):
        for start in range(0, len(tokens), self.chunk):
            self.run("prefill", tokens[start : start + self.chunk], self.chunk)

    def decode(self, token):
        return self.run("decode", [token], 1)["logits"]


def in_litert(path, tokens):
    """Only `decode` gives logits, so these start with those of the prompt's last token."""
    runtime = LiteRt(path)
    runtime.prefill(tokens[0, : PROMPT_LENGTH - 1])
    return np.concatenate([runtime.decode(token) for token in tokens[0, PROMPT_LENGTH - 1 :]], axis=1)
