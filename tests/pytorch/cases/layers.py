"""Convolutions, pools, norms, attention and recurrent layers."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_case import Case, floats

PICTURE_SIZES = {"batch": (2, 3), "height": (9, 12), "width": (10, 13)}


class _Calling(nn.Module):
    """Holds layers, so that their weights are parameters, and gives them to a function before its inputs."""

    def __init__(self, function: Callable[..., Any], *layers: nn.Module) -> None:
        super().__init__()
        self.function = function
        self.layers = nn.ModuleList(layers)
        for name, tensor in self.state_dict().items():
            if tensor.is_floating_point() and tensor.dim() == 1:
                tensor.uniform_(0.5 if name.endswith("running_var") else -1.0, 1.0)
        self.eval()

    def forward(self, x: Tensor) -> Any:
        return self.function(self.layers, x)


def _each(*layers: nn.Module) -> nn.Module:
    return _Calling(lambda layers, x: [layer(x) for layer in layers], *layers)


def _pictures() -> list[Any]:
    return [floats("batch", 4, "height", "width")]


def small_cnn() -> Case:
    def forward(layers: nn.ModuleList, x: Tensor) -> Tensor:
        stem, block, head = layers
        x = stem(x)
        y = block(x)
        y += x
        return head(y.relu_())

    stem = nn.Sequential(nn.Conv2d(4, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
    block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8, bias=False), nn.BatchNorm2d(8))
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 5))
    return Case(_Calling(forward, stem, block, head), _pictures(), sizes=PICTURE_SIZES, decompose="both")


def convolutions() -> Case:
    layers = _each(
        nn.Conv2d(4, 6, (2, 4), padding="same", dilation=(3, 1)),
        nn.Conv2d(4, 6, 3, stride=(2, 1), padding=(2, 0), groups=2),
        nn.ConvTranspose2d(4, 6, 3, stride=(2, 3), padding=1, output_padding=(1, 2), groups=2),
        nn.ConvTranspose2d(4, 2, 2, dilation=2),
        nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 3, 3, padding="valid")),
    )
    return Case(layers, _pictures(), sizes=PICTURE_SIZES)


def convolutions_of_other_ranks() -> Case:
    def forward(layers: nn.ModuleList, x: Tensor) -> list[Tensor]:
        rows = x.flatten(2)
        return [layers[0](x), layers[1](x), layers[2](rows), layers[2](rows[0]), layers[3](rows)]

    layers = [nn.Conv3d(2, 3, 2, padding=1), nn.ConvTranspose3d(2, 3, 2, 2), nn.Conv1d(2, 3, 3, 2)]
    module = _Calling(forward, *layers, nn.ConvTranspose1d(2, 3, 4, 2, 1))
    return Case(module, [floats("batch", 2, 3, 4, 3)], decompose="both")


def pools() -> Case:
    def forward(x: Tensor) -> list[Any]:
        return [
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
            F.max_pool2d(x, 2, dilation=(1, 2)),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            F.avg_pool2d(x, (2, 3), ceil_mode=True, divisor_override=5),
            F.adaptive_avg_pool2d(x, (4, 7)),
            F.adaptive_max_pool2d(x, (5, 3), return_indices=True),
        ]

    return Case(forward, _pictures(), sizes=PICTURE_SIZES)


def pools_of_fixed_sizes() -> Case:
    def forward(x: Tensor) -> list[Any]:
        largest, indices = F.max_pool2d(x, 3, 1, return_indices=True)
        return [
            torch.ops.aten.max_pool2d_with_indices_backward(largest, x, [3, 3], [1, 1], [0, 0], [1, 1], False, indices),
            torch.ops.aten.native_dropout_backward(x, x > 0, 2.0),
            F.adaptive_avg_pool2d(x, (3, 2)),
            F.max_pool1d(x.flatten(2), 2, dilation=2),
            F.adaptive_avg_pool2d(x, (7, None)),
            F.adaptive_max_pool2d(x, 1),
            F.adaptive_avg_pool3d(x, (3, 1, 5)),
            F.avg_pool3d(x, 2),
            F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
        ]

    return Case(forward, [floats("batch", 4, 6, 8)])


def norms() -> Case:
    layers = _each(
        nn.BatchNorm2d(4, affine=False),
        nn.BatchNorm2d(4, track_running_stats=False),
        nn.InstanceNorm2d(4, affine=True),
        nn.InstanceNorm2d(4, track_running_stats=True),
        nn.GroupNorm(2, 4, eps=0.1),
        nn.LayerNorm(6, bias=False),
        nn.LayerNorm((5, 6), eps=0.1),
        nn.RMSNorm(6),
    )
    return Case(layers, [floats("batch", 4, 5, 6)], decompose="both")


def dropout_in_training() -> Case:
    return Case(lambda x: F.dropout(x, 0.5, training=True), [floats(3)], refused="call eval()")


def attention() -> Case:
    def forward(query: Tensor, key: Tensor, bias: Tensor) -> list[Tensor]:
        attend = F.scaled_dot_product_attention
        repeated = key.repeat(1, 2, 1, 1)
        return [
            attend(query, key, key * 2, is_causal=True, enable_gqa=True),
            attend(query, repeated, repeated, bias, scale=0.3),
            # Some queries may see no key.
            attend(query, repeated, repeated, bias > 1.2),
            attend(query[0], key[0], key[0], enable_gqa=True),
        ]

    inputs = [floats("batch", 4, "length", 8), floats("batch", 2, 6, 8), floats("length", 6)]
    return Case(forward, inputs, decompose="both")


def transformer_layers() -> Case:
    def forward(layers: nn.ModuleList, x: Tensor) -> list[Any]:
        layer = layers[0]
        attention = layer.self_attn
        is_padding = x[..., 0] > x[:, :1, 0]
        projections = (
            attention.in_proj_weight,
            attention.in_proj_bias,
            attention.out_proj.weight,
            attention.out_proj.bias,
        )
        others = [
            tensor for part in (layer.norm1, layer.norm2, layer.linear1, layer.linear2) for tensor in part.parameters()
        ]
        with torch.no_grad():
            return [
                torch._native_multi_head_attention(x, x, x, 8, 2, *projections, is_padding, True, True, 1),
                torch._transformer_encoder_layer_fwd(x, 8, 2, *projections, True, False, 1e-5, *others, is_padding, 1),
                torch._transformer_encoder_layer_fwd(x, 8, 2, *projections, False, True, 1e-5, *others),
            ]

    return Case(_Calling(forward, nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)), [floats("batch", 5, 8)])


def recurrent_layers() -> Case:
    layers = _each(
        nn.LSTM(3, 4, num_layers=2, bidirectional=True, batch_first=True),
        nn.LSTM(3, 4, proj_size=2, bias=False, batch_first=True),
        nn.GRU(3, 4, bidirectional=True, batch_first=True),
        nn.RNN(3, 4, nonlinearity="relu", batch_first=True),
    )
    return Case(layers, [floats("batch", 3, 3)])


def recurrent_cells() -> Case:
    def forward(layers: nn.ModuleList, x: Tensor) -> list[Any]:
        state = x.flip(1)
        return [layers[0](x, (state, state * 2)), layers[1](x, state), layers[2](x, state)]

    return Case(_Calling(forward, nn.LSTMCell(4, 4), nn.GRUCell(4, 4), nn.RNNCell(4, 4)), [floats("batch", 4)])


def resizing() -> Case:
    def forward(x: Tensor) -> list[Tensor]:
        return [
            F.interpolate(x, scale_factor=3),
            F.interpolate(x, scale_factor=(1.7, 0.6)),
            F.interpolate(x, size=(7, 20), mode="nearest-exact"),
            F.interpolate(x, scale_factor=2, mode="bilinear"),
            F.interpolate(x, scale_factor=(1.1, 0.75), mode="bilinear"),
            F.interpolate(x, size=(5, 17), mode="bilinear", align_corners=True),
            F.interpolate(x, size=(14, 7), mode="bicubic"),
            F.interpolate(x, size=(4, 15), mode="bicubic", antialias=True),
            F.interpolate(x, scale_factor=0.5, mode="bilinear", antialias=True),
            F.interpolate(x.flatten(2), size=9, mode="linear"),
            F.interpolate(x[None], scale_factor=2, mode="trilinear"),
        ]

    return Case(forward, _pictures(), sizes=PICTURE_SIZES)


def sampling() -> Case:
    def forward(x: Tensor, theta: Tensor) -> list[Tensor]:
        grid = F.affine_grid(theta, [x.shape[0], 4, 3, 5], align_corners=False)
        columns = F.unfold(x, (2, 3), dilation=(2, 1), padding=1, stride=(1, 2))
        return [
            F.affine_grid(theta, [x.shape[0], 4, 1, 5], align_corners=True),
            F.grid_sample(x, grid, align_corners=False),
            F.grid_sample(x, grid, "nearest", "reflection", align_corners=False),
            F.grid_sample(x, grid, "bicubic", "border", align_corners=True),
            columns,
            F.fold(columns, x.shape[2:], (2, 3), dilation=(2, 1), padding=1, stride=(1, 2)),
        ]

    return Case(forward, [floats("batch", 4, 6, 7), floats("batch", 2, 3)])


def detection() -> Case:
    from torchvision import ops

    def forward(x: Tensor, corners: Tensor, offsets: Tensor, weight: Tensor) -> list[Tensor]:
        boxes = torch.cat([corners[:, :2], corners[:, :2] + corners[:, 2:] + 2], 1)
        rois = torch.cat([(corners[:, :1] > 2).float(), boxes], 1)
        return [
            ops.nms(boxes, corners[:, 0], 0.3),
            ops.roi_align(x, rois, (2, 3), spatial_scale=0.8),
            ops.roi_align(x, rois, 2, sampling_ratio=2, aligned=True),
            ops.deform_conv2d(x, offsets, weight, weight[:, 0, 0, 0], padding=(1, 0), mask=offsets[:, :8].sigmoid()),
        ]

    inputs = [floats(2, 4, 6, 7), floats("length", 4, low=0, high=4), floats(2, 16, 7, 6), floats(6, 2, 2, 2)]
    return Case(forward, inputs)


def _real(tensors: list[Tensor]) -> list[Tensor]:
    return [torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in tensors]


def fourier_transforms() -> Case:
    def forward(x: Tensor) -> list[Tensor]:
        spectrum = torch.fft.rfft2(x, norm="ortho")
        signal = torch.complex(x, x.flip(1))
        return _real(
            [
                spectrum,
                torch.fft.irfft2(spectrum * torch.polar(x[..., :1].abs(), x[..., 1:2]), s=(5, 7)),
                torch.fft.ifft(signal, n=4, dim=1, norm="forward"),
                torch.fft.hfft(signal),
                torch.fft.ihfft2(x),
                torch.fft.fftshift(x, dim=(1, 2)) * torch.fft.fftfreq(6, 0.5),
                signal.conj().angle() + signal.imag,
            ]
        )

    return Case(forward, [floats("batch", 5, 6)], decompose="both")


def short_time_transforms() -> Case:
    def forward(x: Tensor) -> list[Tensor]:
        window = torch.hann_window(12)
        spectra = torch.stft(x, 16, 4, 12, window, return_complex=True)
        others = torch.hamming_window(80, periodic=False) * torch.blackman_window(80) + torch.bartlett_window(80)
        whole = torch.stft(x[0], 80, window=others, center=False, normalized=True, onesided=False, return_complex=True)
        return _real([spectra, whole, torch.istft(spectra * 2, 16, 4, 12, window)])

    return Case(forward, [floats("batch", "length")], sizes={"batch": (2, 3), "length": (130, 173)})


def quantized_layer() -> Case:
    import torch.ao.quantization.fx._decomposed

    ops = torch.ops.quantized_decomposed

    class Quantized(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("weight", torch.randint(-127, 128, (3, 4, 1, 1), dtype=torch.int8))
            self.register_buffer("scales", torch.tensor([0.002, 0.003, 0.005]))
            self.register_buffer("zero_points", torch.zeros(3, dtype=torch.int64))

        def forward(self, x: Tensor) -> Tensor:
            levels = (0.03125, -3, -128, 127, torch.int8)
            x = ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *levels), *levels)
            weight = ops.dequantize_per_channel(self.weight, self.scales, self.zero_points, 0, -127, 127, torch.int8)
            return ops.dequantize_per_tensor(ops.quantize_per_tensor(F.conv2d(x, weight), *levels), *levels)

    # An integer kernel may round to the next step.
    return Case(Quantized(), [floats("batch", 4, 3, 3)], tolerance=0.04)


def narrow_quantization() -> Case:
    import torch.ao.quantization.fx._decomposed

    ops = torch.ops.quantized_decomposed

    def forward(x: Tensor) -> list[Tensor]:
        scale, zero_point = ops.choose_qparams.tensor(x, -128, 127, 1e-7, torch.int8)
        scales = torch.tensor([0.1, 0.2, 0.4])
        return [
            ops.quantize_per_tensor(x, 0.01, 60, 0, 127, torch.uint8),
            ops.quantize_per_tensor.tensor(x, scale, zero_point, -128, 127, torch.int8),
            ops.quantize_per_channel(x, scales, torch.tensor([0, 1, -2]), 1, -8, 7, torch.int8),
            ops.fake_quant_per_channel(x, scales, torch.tensor([3, 0, 8], dtype=torch.int32), 1, 0, 15),
        ]

    return Case(forward, [floats("batch", 3, 4)])


def gelu() -> Case:
    return Case(nn.GELU(), [floats("batch", 4, 8)])
