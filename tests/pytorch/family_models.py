"""A tiny model of each of many families, for other frameworks' converters. This needs PyTorch.

Each function without an underscore gives a family's module and the shapes of its inputs. Every input and output is a
tensor, and `torch.export` takes each module. `families.py` reads their names without running this file."""

import timm
import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.googlenet import Inception

#: A shape stands for normal floats. With `"tokens"` before it, it stands for `int32` below `VOCABULARY`.
Input = tuple[int | str, ...]
Model = tuple[nn.Module, list[Input]]

VOCABULARY = 40
PICTURE = (1, 3, 32, 32)
TOKENS = ("tokens", 1, 7)
ONE_EACH = (1, 1, 1, 1)
NARROW = (8, 16, 24, 32)


class _Wired(nn.Module):
    """Named parts, and a function of this module and the inputs that joins them."""

    def __init__(self, wiring, **parts: nn.Module) -> None:
        super().__init__()
        self.wiring = wiring
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        return self.wiring(self, *inputs)


def _timm(name: str, side: int = 32, **options: object) -> Model:
    return timm.create_model(name, num_classes=10, **options), [(1, 3, side, side)]


def _classifier(channels: int, *blocks: nn.Module) -> Model:
    """The blocks of a network whose widths its library fixes, between a stem of 8 channels and a head."""
    stem = [nn.Conv2d(3, 8, 3, stride=2, padding=1), nn.BatchNorm2d(8), nn.ReLU()]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10)), [PICTURE]


def lenet() -> Model:
    features = [nn.Conv2d(1, 4, 5), nn.Tanh(), nn.AvgPool2d(2), nn.Conv2d(4, 6, 5), nn.Sigmoid(), nn.MaxPool2d(2)]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(96, 10), nn.LogSoftmax(1)), [(1, 1, 28, 28)]


def alexnet() -> Model:
    return _classifier(12, nn.LocalResponseNorm(5, alpha=0.5), nn.MaxPool2d(3, 2), nn.Conv2d(8, 12, 5, 1, 2, groups=2))


def resnet() -> Model:
    return _timm("resnet10t", channels=NARROW, stem_width=8)


def resnext() -> Model:
    return _classifier(8, torchvision.models.resnet.Bottleneck(8, 2, groups=4, base_width=128))


def densenet() -> Model:
    return torchvision.models.DenseNet(4, (2, 2), 8, num_classes=10), [PICTURE]


def squeezenet() -> Model:
    fire = torchvision.models.squeezenet.Fire
    return _classifier(16, fire(8, 4, 6, 6), nn.MaxPool2d(3, 2, ceil_mode=True), fire(12, 4, 8, 8))


def googlenet() -> Model:
    return _classifier(16, Inception(8, 4, 4, 6, 2, 3, 3))


def mobilenet_v2() -> Model:
    block = torchvision.models.mobilenetv2.InvertedResidual
    return _classifier(12, block(8, 8, 1, 2), block(8, 12, 2, 3))


def mobilenet_v3() -> Model:
    library = torchvision.models.mobilenetv3
    settings = library.InvertedResidualConfig(8, 5, 16, 8, True, "HS", 1, 1, 1.0)
    return _classifier(8, library.InvertedResidual(settings, nn.BatchNorm2d))


def efficientnet() -> Model:
    library = torchvision.models.efficientnet
    return _classifier(16, library.MBConv(library.MBConvConfig(2, 5, 2, 8, 16, 1), 0.0, nn.BatchNorm2d))


def shufflenet() -> Model:
    return torchvision.models.ShuffleNetV2([2, 1, 1], [8, 8, 16, 24, 32], num_classes=10), [PICTURE]


def ghostnet() -> Model:
    return _classifier(12, timm.models.ghostnet.GhostBottleneck(8, 16, 12, stride=2, se_ratio=0.25))


def res2net() -> Model:
    return _classifier(8, timm.models.res2net.Bottle2neck(8, 2, base_width=128, norm_layer=nn.BatchNorm2d))


def resnest() -> Model:
    return _classifier(8, timm.layers.SplitAttn(8, 8, radix=2, norm_layer=nn.BatchNorm2d))


def convnext() -> Model:
    return _timm("convnext_atto", depths=ONE_EACH, dims=NARROW)


def convmixer() -> Model:
    return timm.models.ConvMixer(12, 2, kernel_size=5, patch_size=4, num_classes=10), [PICTURE]


def poolformer() -> Model:
    return timm.models.MetaFormer(num_classes=10, depths=(1, 1), dims=(8, 16)), [PICTURE]


def mlp_mixer() -> Model:
    return timm.models.MlpMixer(num_classes=10, img_size=32, patch_size=8, num_blocks=2, embed_dim=16), [PICTURE]


def vit() -> Model:
    return _timm("vit_tiny_patch16_224", img_size=32, patch_size=8, depth=2, embed_dim=24)


def swin() -> Model:
    sizes = {"img_size": 32, "window_size": 4, "depths": (2, 1), "num_heads": (2, 2), "embed_dim": 8}
    return _timm("swin_tiny_patch4_window7_224", **sizes)


def pvt() -> Model:
    sizes = {"depths": (1, 1), "embed_dims": (8, 16), "num_heads": (1, 2), "sr_ratios": (2, 1), "mlp_ratios": (2, 2)}
    return _timm("pvt_v2_b0", **sizes)


def unet() -> Model:
    def wiring(net: nn.Module, picture: Tensor) -> Tensor:
        skip = net.down(picture)
        return net.head(torch.cat([skip, net.up(net.middle(functional.max_pool2d(skip, 2)))], 1)).softmax(1)

    down = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.SiLU())
    middle = nn.Sequential(nn.Conv2d(4, 8, 3, padding=1), nn.ELU())
    parts = {"down": down, "middle": middle, "up": nn.ConvTranspose2d(8, 4, 2, 2), "head": nn.Conv2d(8, 3, 1)}
    return _Wired(wiring, **parts), [(1, 3, 12, 16)]


def deeplab() -> Model:
    pyramid = torchvision.models.segmentation.deeplabv3.ASPP(4, [2, 3], 6)
    upsample = nn.Upsample(scale_factor=2, mode="bilinear")
    return nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), pyramid, nn.Conv2d(6, 3, 1), upsample), [(1, 3, 16, 16)]


def yolo() -> Model:
    def wiring(net: nn.Module, picture: Tensor) -> tuple[Tensor, Tensor]:
        fine = net.fine(picture)
        coarse = functional.interpolate(net.coarse(fine), scale_factor=2.0, mode="nearest")
        cells = net.head(fine + coarse).reshape(1, 2, 7, -1).permute(0, 1, 3, 2)
        centers, sides, scores = cells.split([2, 2, 3], -1)
        return torch.cat([centers.sigmoid(), sides.clamp(-2, 2).exp()], -1), scores.sigmoid()

    fine = nn.Sequential(nn.Conv2d(3, 6, 3, 2, 1), nn.BatchNorm2d(6), nn.LeakyReLU(0.1))
    coarse = nn.Sequential(nn.Conv2d(6, 6, 3, 2, 1), nn.Mish())
    return _Wired(wiring, fine=fine, coarse=coarse, head=nn.Conv2d(6, 14, 1)), [(1, 3, 16, 16)]


def espcn() -> Model:
    layers = [nn.Conv2d(1, 6, 5, padding=2), nn.PReLU(6), nn.Conv2d(6, 8, 3, padding=1), nn.PixelShuffle(2)]
    return nn.Sequential(*layers), [(1, 1, 9, 11)]


def style_transfer() -> Model:
    layers = [nn.ReflectionPad2d(2), nn.Conv2d(3, 6, 5), nn.InstanceNorm2d(6, affine=True), nn.ReLU()]
    return nn.Sequential(*layers, nn.ReplicationPad2d(1), nn.Conv2d(6, 3, 3), nn.Hardtanh()), [(1, 3, 10, 12)]


def dcgan() -> Model:
    layers = [nn.ConvTranspose2d(6, 8, 4), nn.BatchNorm2d(8), nn.ReLU(), nn.ConvTranspose2d(8, 3, 4, 2, 1), nn.Tanh()]
    return nn.Sequential(*layers), [(1, 6, 1, 1)]


def c3d() -> Model:
    layers = [nn.Conv3d(2, 4, 3, padding=1), nn.BatchNorm3d(4), nn.ReLU(), nn.MaxPool3d((1, 2, 2)), nn.Conv3d(4, 4, 2)]
    return nn.Sequential(*layers, nn.AvgPool3d(2), nn.Flatten(), nn.Linear(4, 5)), [(1, 2, 4, 6, 6)]


def wavenet() -> Model:
    def wiring(net: nn.Module, sound: Tensor) -> Tensor:
        features = net.first(sound)
        signal, gate = net.dilated(functional.pad(features, (4, 0))).chunk(2, 1)
        return net.last(features + signal.tanh() * gate.sigmoid())

    parts = {"first": nn.Conv1d(1, 6, 1), "dilated": nn.Conv1d(6, 12, 3, dilation=2), "last": nn.Conv1d(6, 4, 1)}
    return _Wired(wiring, **parts), [(1, 1, 25)]


def lstm_tagger() -> Model:
    def wiring(net: nn.Module, tokens: Tensor) -> Tensor:
        return net.head(net.lstm(net.embedding(tokens))[0])

    lstm = nn.LSTM(6, 5, batch_first=True, bidirectional=True)
    return _Wired(wiring, embedding=nn.Embedding(VOCABULARY, 6), lstm=lstm, head=nn.Linear(10, 4)), [TOKENS]


def gru_spotter() -> Model:
    def wiring(net: nn.Module, frames: Tensor) -> Tensor:
        return net.head(net.gru(frames)[0][:, -1]).softmax(-1)

    return _Wired(wiring, gru=nn.GRU(6, 8, batch_first=True), head=nn.Linear(8, 4)), [(1, 5, 6)]


def _attend(projected: Tensor, turn=lambda heads: heads, is_causal: bool = False) -> Tensor:
    """Attention of two heads over 7 tokens, from their joined queries, keys and values."""
    queries, keys, values = projected.reshape(1, 7, 3, 2, 8).permute(2, 0, 3, 1, 4).unbind(0)
    mixed = functional.scaled_dot_product_attention(turn(queries), turn(keys), values, is_causal=is_causal)
    return mixed.transpose(1, 2).reshape(1, 7, 16)


def bert() -> Model:
    def wiring(net: nn.Module, tokens: Tensor) -> tuple[Tensor, Tensor]:
        features = net.words(tokens) + net.positions.weight
        features = net.first_norm(features + _attend(net.projection(features)))
        features = net.second_norm(features + net.feed_forward(features))
        return features, net.pooler(features[:, 0]).tanh()

    parts = {"words": nn.Embedding(VOCABULARY, 16), "positions": nn.Embedding(7, 16), "projection": nn.Linear(16, 48)}
    parts |= {"first_norm": nn.LayerNorm(16), "second_norm": nn.LayerNorm(16), "pooler": nn.Linear(16, 16)}
    return _Wired(wiring, feed_forward=nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.Linear(24, 16)), **parts), [
        TOKENS
    ]


def llama() -> Model:
    angles = torch.outer(torch.arange(7.0), 100.0 ** -(torch.arange(4.0) / 4)).repeat(1, 2)

    def rotate(heads: Tensor) -> Tensor:
        return heads * angles.cos() + torch.cat([-heads[..., 4:], heads[..., :4]], -1) * angles.sin()

    def normalize(features: Tensor) -> Tensor:
        return features * torch.rsqrt(features.pow(2).mean(-1, keepdim=True) + 1e-5)

    def wiring(net: nn.Module, tokens: Tensor) -> Tensor:
        features = net.words(tokens)
        features = features + _attend(net.projection(normalize(features)), rotate, is_causal=True)
        gate, up = net.gate_and_up(normalize(features)).chunk(2, -1)
        return functional.linear(normalize(features + net.down(functional.silu(gate) * up)), net.words.weight)

    parts = {"words": nn.Embedding(VOCABULARY, 16), "projection": nn.Linear(16, 48, bias=False)}
    parts |= {"gate_and_up": nn.Linear(16, 48, bias=False), "down": nn.Linear(24, 16, bias=False)}
    return _Wired(wiring, **parts), [TOKENS]


def dlrm() -> Model:
    def wiring(net: nn.Module, dense: Tensor, tokens: Tensor) -> Tensor:
        features = torch.cat([net.bottom(dense).relu().unsqueeze(1), net.table(tokens)], 1)
        return net.top(torch.bmm(features, features.transpose(1, 2)).flatten(1) / 8).sigmoid()

    parts = {"bottom": nn.Linear(5, 4), "table": nn.Embedding(VOCABULARY, 4), "top": nn.Linear(64, 3)}
    return _Wired(wiring, **parts), [(1, 5), TOKENS]


def pointnet() -> Model:
    def wiring(net: nn.Module, points: Tensor) -> Tensor:
        return functional.normalize(net.head(net.shared(points).max(2)[0]))

    shared = nn.Sequential(nn.Conv1d(3, 8, 1), nn.BatchNorm1d(8), nn.Softplus())
    return _Wired(wiring, shared=shared, head=nn.Linear(8, 6)), [(1, 3, 20)]
