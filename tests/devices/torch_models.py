"""Exports the small models in PyTorch's environment. It reads each one's samples from the folder that it is given, and
writes the program and the eager outputs beside them."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer = kind(8, 16, batch_first=True)
        self.head = nn.Linear(16, 4)

    def forward(self, x):
        outputs, _ = self.layer(x)
        return self.head(outputs[:, -1])


MODELS = {
    "lstm": lambda: Recurrent(nn.LSTM),
    "gru": lambda: Recurrent(nn.GRU),
    "gelu": lambda: nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 4)),
    "attention": lambda: nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True),
    "dilated": lambda: nn.Sequential(
        nn.Conv1d(12, 8, 3, dilation=2, padding=2), nn.ReLU(), nn.Conv1d(8, 8, 3, dilation=3, groups=8)
    ),
    "upsampling": lambda: nn.Sequential(
        nn.Conv2d(6, 4, 3, padding=1),
        nn.Upsample(scale_factor=2),
        nn.Conv2d(4, 4, 3, padding=1),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.ConvTranspose2d(4, 2, 2, stride=2),
    ),
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name, make in MODELS.items():
        torch.manual_seed(0)
        model = make().eval()
        samples = torch.from_numpy(np.load(folder / f"{name}.inputs.npy"))
        torch.export.save(torch.export.export(model, (samples[:1].clone(),)), folder / f"{name}.pt2")
        outputs = [model(sample[None]).detach().numpy() for sample in samples]
        np.save(folder / f"{name}.outputs.npy", np.stack(outputs))
