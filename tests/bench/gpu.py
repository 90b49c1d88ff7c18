"""Times the command on a hardware GPU beside eager PyTorch on CUDA, and checks its outputs against PyTorch's.

It runs in PyTorch's environment. Both sides get their inputs from the host and hand their outputs back to it, and both
multiply in `float32`. Name models to time only those.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torchvision
import transformers

from harness import command

#: The peer is timed for as long as the command times itself.
PEER_SECONDS = 2
#: An output may be off by this share of the largest right value.
TOLERANCE = 1e-3


class Encoder(torch.nn.Module):
    """A BERT with the sizes of MiniLM."""

    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
        self.bert = transformers.BertModel(transformers.BertConfig(**sizes))

    def forward(self, x):
        return self.bert(x).last_hidden_state


def classifier(make, batch):
    model = make()
    # With untrained statistics, or a head of zeros, the output would be constant.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
        if isinstance(module, torch.nn.Linear):
            torch.nn.init.normal_(module.weight, std=0.02)
    model(torch.randn(4, 3, 224, 224))
    return model, torch.randn(batch, 3, 224, 224)


MODELS = {
    "MobileNetV2": lambda: classifier(torchvision.models.mobilenet_v2, batch=1),
    "ResNet-50": lambda: classifier(torchvision.models.resnet50, batch=1),
    "ResNet-50, batch of 16": lambda: classifier(torchvision.models.resnet50, batch=16),
    "ViT-B/16": lambda: classifier(torchvision.models.vit_b_16, batch=1),
    "MiniLM, 128 tokens": lambda: (Encoder(), torch.randint(30_000, (1, 128))),
}


def exported(name, folder):
    """Saves a model and its input in a folder, and returns both."""
    torch.manual_seed(0)
    model, x = MODELS[name]()
    torch.export.save(torch.export.export(model.eval(), (x,)), folder / "model.pt2")
    np.savez(folder / "input.npz", x=x.numpy())
    return model, x


def peer_ms(model, x):
    model.cuda()
    model(x.cuda()).cpu()
    times = []
    deadline = time.perf_counter() + PEER_SECONDS
    while (start := time.perf_counter()) < deadline:
        model(x.cuda()).cpu()
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times)


def report(name, folder):
    model, x = exported(name, folder)
    expected = model(x).numpy()
    outputs, _ = command.run(folder / "model.pt2", {"x": x.numpy()}, "gpu")
    (actual,) = outputs.values()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE * np.abs(expected).max())

    options = ["--input", folder / "input.npz", "--backend", "gpu", "--json"]
    ours = json.loads(command.succeed("bench", folder / "model.pt2", *options).stdout)
    times = f"{ours['median_ms']:7.2f} ms, first {ours['first_ms']:5.0f} ms; PyTorch {peer_ms(model, x):7.2f} ms"
    print(f"{name:24}{times} ({ours['gpu']})", flush=True)


def main():
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs an NVIDIA GPU")
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.set_grad_enabled(False)
    for name in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            report(name, Path(folder))


if __name__ == "__main__":
    main()
