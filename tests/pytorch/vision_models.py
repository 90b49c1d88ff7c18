"""A small model of each of timm's and torchvision's families. This list is read with and without PyTorch."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class VisionModel:
    """`options` mostly leave out repeated blocks. A plain model is convolutions, pools and elementwise ops only."""

    library: str
    name: str
    side: int = 64
    options: dict[str, Any] = field(default_factory=dict)
    is_plain: bool = False

    @property
    def label(self) -> str:
        return f"{self.library}-{self.name}"


def timm(name: str, side: int = 64, is_plain: bool = False, **options: Any) -> VisionModel:
    return VisionModel("timm", name, side, options, is_plain)


def torchvision(name: str, side: int = 64, is_plain: bool = False, **options: Any) -> VisionModel:
    return VisionModel("torchvision", name, side, options, is_plain)


ONE_EACH = (1, 1, 1, 1)
TWO_FIRST = (2, 1, 1, 1)

TRAINED = timm("resnet18.a1_in1k", 224, is_plain=True)

TIMM = [
    timm("beit_base_patch16_224", img_size=64, depth=2, embed_dim=96),
    timm("cait_xxs24_224", img_size=64, depth=2),
    timm("coat_lite_tiny", img_size=64, serial_depths=ONE_EACH),
    timm("convit_tiny", img_size=64, depth=3, local_up_to_layer=2),
    timm("convmixer_768_32", 28, is_plain=True),
    timm("convnext_atto", depths=ONE_EACH),
    timm("crossvit_9_240", 240, depth=[[1, 1, 0]]),
    timm("darknet17", is_plain=True),
    timm("davit_tiny", depths=ONE_EACH, embed_dims=(24, 48, 96, 192)),
    timm("deit_tiny_distilled_patch16_224", img_size=64, depth=2),
    timm("densenet121", is_plain=True, block_config=(2, 2, 2, 2)),
    timm("dla46_c", is_plain=True),
    timm("dpn48b", is_plain=True, k_sec=(2, 1, 1, 1)),
    timm("edgenext_xx_small", depths=(1, 2, 2, 2)),
    timm("efficientformer_l1", 224, depths=(1, 1, 1, 2)),
    timm("efficientvit_b0"),
    timm("ese_vovnet19b_dw", is_plain=True),
    timm("eva02_tiny_patch14_224", 56, img_size=56, depth=2),
    timm("fasternet_t0", is_plain=True, depths=ONE_EACH),
    timm("fastvit_t8", layers=ONE_EACH),
    timm("focalnet_tiny_srf", 32),
    timm("gcvit_xxtiny", img_size=64),
    timm("ghostnet_050", is_plain=True),
    timm("gmlp_ti16_224", img_size=64),
    timm("halonet26t", 256),
    timm("hgnetv2_b0", is_plain=True),
    timm("hiera_tiny_224", img_size=(64, 64), stages=ONE_EACH, embed_dim=32),
    timm("inception_next_atto", depths=ONE_EACH),
    timm("lcnet_035", is_plain=True),
    timm("legacy_seresnet18", is_plain=True, layers=ONE_EACH),
    timm("levit_128s", img_size=64, depth=(1, 1, 1)),
    timm("mobilevit_xxs"),
    timm("mvitv2_tiny", img_size=(64, 64)),
    timm("nest_tiny", img_size=64),
    timm("pit_ti_224", img_size=64, depth=[1, 1, 1]),
    timm("poolformer_s12"),
    timm("pvt_v2_b0", depths=ONE_EACH),
    timm("regnetx_002", is_plain=True),
    timm("repvit_m0_9", depth=(2, 1, 1, 1)),
    timm("res2net50_26w_4s", is_plain=True, layers=TWO_FIRST),
    timm("resnest14d"),
    timm("selecsls42", is_plain=True),
    timm("sequencer2d_s", img_size=56, side=56, layers=ONE_EACH),
    timm("skresnet18", layers=ONE_EACH),
    timm("starnet_s050", is_plain=True),
    timm("swin_tiny_patch4_window7_224", img_size=64, window_size=4, depths=TWO_FIRST, embed_dim=24),
    timm("swinv2_tiny_window8_256", img_size=64, depths=TWO_FIRST, embed_dim=24),
    timm("test_byobnet", is_plain=True),
    timm("test_mambaout"),
    timm("test_nfnet", is_plain=True),
    timm("test_resnet", is_plain=True),
    timm("test_vit", img_size=64, depth=2),
    timm("tf_efficientnet_lite0", is_plain=True),
    timm("tiny_vit_5m_224", depths=ONE_EACH),
    timm("twins_svt_small", img_size=64, depths=TWO_FIRST),
    timm("volo_d1_224", img_size=64),
    timm("xcit_nano_12_p16_224", img_size=64, depth=2),
]

NO_BACKBONE_WEIGHTS = {"weights_backbone": None}
NO_AUXILIARY_HEADS = {"aux_logits": False, "init_weights": False}

TORCHVISION = [
    torchvision("alexnet", is_plain=True),
    torchvision("convnext_tiny"),
    torchvision("densenet121", is_plain=True),
    torchvision("efficientnet_b0", is_plain=True),
    torchvision("googlenet", is_plain=True, **NO_AUXILIARY_HEADS),
    torchvision("inception_v3", 107, is_plain=True, **NO_AUXILIARY_HEADS),
    torchvision("maxvit_t", 224),
    torchvision("mnasnet0_5", is_plain=True),
    torchvision("mobilenet_v2", is_plain=True),
    torchvision("mobilenet_v3_small", is_plain=True),
    torchvision("regnet_y_400mf", is_plain=True),
    torchvision("resnet18", is_plain=True),
    torchvision("shufflenet_v2_x0_5"),
    torchvision("squeezenet1_1", is_plain=True),
    torchvision("swin_t"),
    torchvision("vgg11", 32, is_plain=True),
    torchvision("vit_b_32", image_size=64),
    torchvision("deeplabv3_mobilenet_v3_large", is_plain=True, **NO_BACKBONE_WEIGHTS),
    torchvision("fcn_resnet50", 32, is_plain=True, **NO_BACKBONE_WEIGHTS),
    torchvision("lraspp_mobilenet_v3_large", is_plain=True, **NO_BACKBONE_WEIGHTS),
]

MODELS = {model.label: model for model in [TRAINED, *TIMM, *TORCHVISION]}
