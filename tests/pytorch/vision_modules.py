"""Builds the modules of `vision_models`, with weights under which each layer counts. This needs PyTorch."""

import timm
import torch
import torchvision
from vision_models import VisionModel

CALIBRATION_BATCH = 8
#: A parameter whose elements lie closer together counts as constant.
LEAST_SPREAD = 1e-3


def randomize_constant_parameters(module: torch.nn.Module) -> None:
    """Many parameters start as 0, 1 or 1e-6, which would hide a whole branch, or a mix-up of channels."""
    for name, parameter in module.named_parameters():
        if parameter.max() - parameter.min() > LEAST_SPREAD:
            continue
        if "bias" in name or parameter.squeeze().dim() > 1:
            parameter.normal_(std=0.05)
        else:
            parameter.uniform_(0.4, 1.0)


def calibrate_batch_norms(module: torch.nn.Module, side: int) -> None:
    """Without statistics that fit, a deep network's outputs no longer depend on its input."""
    norms = [part for part in module.modules() if isinstance(part, torch.nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.momentum = 1.0
        norm.training = True
    if norms:
        module(torch.randn(CALIBRATION_BATCH, 3, side, side))
    for norm in norms:
        norm.training = False
        # A channel that barely varied in so few pictures would magnify rounding errors.
        norm.running_var += 0.2 * norm.running_var.mean()


@torch.no_grad()
def build(model: VisionModel, trained_weights: str | None = None) -> torch.nn.Module:
    torch.manual_seed(0)
    if trained_weights:
        return timm.create_model(model.name, checkpoint_path=trained_weights).eval()
    create = timm.create_model if model.library == "timm" else torchvision.models.get_model
    module = create(model.name, num_classes=10, **model.options).eval()
    randomize_constant_parameters(module)
    calibrate_batch_norms(module, model.side)
    return module
