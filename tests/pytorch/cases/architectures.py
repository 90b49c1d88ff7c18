"""A tiny seeded model of each of many architectures of `transformers`, with a free batch and a free length."""

from typing import Any

import torch
import transformers
from torch_case import Case, floats, ints

VOCABULARY = 96
#: The sizes of a tiny encoder or decoder, under the names that most configurations have for them.
TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
TEXT = TINY | {"vocab_size": VOCABULARY, "max_position_embeddings": 64}
DECODER = TEXT | {"num_key_value_heads": 2, "pad_token_id": 0, "use_cache": False}
VISION = TINY | {"image_size": 32, "patch_size": 8}
SEQ2SEQ = {
    "d_model": 32,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 48,
    "use_cache": False,
}
SPEECH = TINY | {
    "conv_dim": (16, 16),
    "conv_stride": (5, 2),
    "conv_kernel": (10, 3),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 4,
}
SIZES = {"batch": (2, 3), "length": (7, 12), "target": (4, 6), "past": (5, 9), "samples": (400, 650)}


def _model(name: str, **settings: Any) -> torch.nn.Module:
    """Makes the class `name`. Its own initial weights are too small for attention or a bias to make a difference."""
    model_class = getattr(transformers, name)
    model = model_class(model_class.config_class(**settings)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            fan_in = parameter[0].numel() if parameter.ndim > 1 else 100
            parameter.add_(torch.randn_like(parameter) / fan_in**0.5)
    return model


def _tokens(length: str = "length") -> Any:
    return ints("batch", length, low=3, high=VOCABULARY)


class _Masked(torch.nn.Module):
    """Masks the tokens that are multiples of 4, but never the first, so that each row attends to something."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, decoder_input_ids: torch.Tensor | None = None) -> Any:
        mask = (input_ids % 4 != 0).long()
        mask[:, 0] = 1
        targets = {} if decoder_input_ids is None else {"decoder_input_ids": decoder_input_ids}
        return self.model(input_ids=input_ids, attention_mask=mask, **targets)


class _Cached(torch.nn.Module):
    """One step of decoding, which takes the keys and values so far, stacked by layer, and gives the longer ones."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> Any:
        cache = transformers.DynamicCache(list(zip(keys, values, strict=True)))
        logits = self.model(input_ids=input_ids, past_key_values=cache, use_cache=True).logits
        new_keys = torch.stack([layer.keys for layer in cache.layers])
        return logits, new_keys, torch.stack([layer.values for layer in cache.layers])


def _text(name: str, **settings: Any) -> Case:
    return Case(_Masked(_model(name, **settings)), {"input_ids": _tokens()}, SIZES)


def _translation(name: str, **settings: Any) -> Case:
    inputs = {"input_ids": _tokens(), "decoder_input_ids": _tokens("target")}
    return Case(_Masked(_model(name, vocab_size=VOCABULARY, **settings)), inputs, SIZES)


def _step(name: str, heads: int, **settings: Any) -> Case:
    past = floats(2, "batch", heads, "past", 8)
    return Case(_Cached(_model(name, **settings)), {"input_ids": _tokens(), "keys": past, "values": past}, SIZES)


def _vision(name: str, side: int = 32, **settings: Any) -> Case:
    return Case(_model(name, **settings), {"pixel_values": floats("batch", 3, side, side)}, SIZES)


def _speech(name: str, **settings: Any) -> Case:
    return Case(_model(name, **SPEECH, **settings), {"input_values": floats("batch", "samples")}, SIZES)


def bert() -> Case:
    inputs = {"input_ids": _tokens(), "attention_mask": ints("batch", "length", low=0, high=2)}
    return Case(_model("BertModel", **TEXT), inputs, SIZES)


def distilbert() -> Case:
    return _text(
        "DistilBertForSequenceClassification", vocab_size=VOCABULARY, dim=32, n_layers=2, n_heads=4, hidden_dim=48
    )


def roberta() -> Case:
    return _text("RobertaForMaskedLM", **TEXT)


def albert() -> Case:
    return _text("AlbertModel", embedding_size=16, **TEXT)


def deberta_v2() -> Case:
    return _text("DebertaV2Model", relative_attention=True, pos_att_type=["p2c", "c2p"], position_buckets=8, **TEXT)


def mpnet() -> Case:
    return _text("MPNetModel", **TEXT)


def modernbert() -> Case:
    special_tokens = {f"{role}_token_id": 0 for role in ("pad", "bos", "eos", "cls", "sep")}
    return _text("ModernBertModel", local_attention=4, **special_tokens, **TEXT)


def gpt2() -> Case:
    return _text("GPT2LMHeadModel", vocab_size=VOCABULARY, n_embd=32, n_layer=2, n_head=4, use_cache=False)


def gpt2_with_a_cache() -> Case:
    return _step("GPT2LMHeadModel", 4, vocab_size=VOCABULARY, n_embd=32, n_layer=2, n_head=4)


def llama() -> Case:
    return _text("LlamaForCausalLM", **DECODER)


def llama_with_a_cache() -> Case:
    return _step("LlamaForCausalLM", 2, **DECODER)


def mistral() -> Case:
    return _text("MistralForCausalLM", sliding_window=4, **DECODER)


def mixtral() -> Case:
    """With so many experts, some get no token."""
    return _text("MixtralForCausalLM", num_local_experts=8, **DECODER)


def qwen3() -> Case:
    return _text("Qwen3ForCausalLM", head_dim=8, **DECODER)


def gemma2() -> Case:
    return _text("Gemma2ForCausalLM", head_dim=8, sliding_window=4, **DECODER)


def phi() -> Case:
    return _text("PhiForCausalLM", **DECODER)


def gptj() -> Case:
    return _text(
        "GPTJForCausalLM", vocab_size=VOCABULARY, n_embd=32, n_layer=1, n_head=4, rotary_dim=4, use_cache=False
    )


def gpt_neox() -> Case:
    return _text("GPTNeoXForCausalLM", use_cache=False, **TEXT)


def opt() -> Case:
    return _text("OPTForCausalLM", ffn_dim=48, word_embed_proj_dim=32, use_cache=False, **TEXT)


def bloom() -> Case:
    return _text("BloomForCausalLM", vocab_size=VOCABULARY, hidden_size=32, n_layer=2, n_head=4, use_cache=False)


def t5() -> Case:
    return _translation(
        "T5ForConditionalGeneration", d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4, use_cache=False
    )


def bart() -> Case:
    return _translation("BartForConditionalGeneration", max_position_embeddings=64, **SEQ2SEQ)


def whisper() -> Case:
    special_tokens = {f"{role}_token_id": 0 for role in ("pad", "bos", "eos", "decoder_start")}
    sizes = {"vocab_size": VOCABULARY, "num_mel_bins": 8, "max_source_positions": 10}
    model = _model("WhisperForConditionalGeneration", **special_tokens, **sizes, **SEQ2SEQ)
    return Case(model, {"input_features": floats("batch", 8, 20), "decoder_input_ids": _tokens()}, SIZES)


def wav2vec2() -> Case:
    return _speech("Wav2Vec2ForCTC")


def wavlm() -> Case:
    return _speech("WavLMModel")


def vit() -> Case:
    return _vision("ViTForImageClassification", num_labels=10, **VISION)


def beit() -> Case:
    return _vision("BeitModel", use_relative_position_bias=True, **VISION)


def dinov2() -> Case:
    """The picture is larger than the one that the position embeddings are for, so they are resized."""
    return _vision("Dinov2Model", side=48, **VISION)


def swin() -> Case:
    return _vision(
        "SwinModel", image_size=32, patch_size=2, embed_dim=8, depths=[2, 2], num_heads=[2, 2], window_size=4
    )


def convnext() -> Case:
    return _vision("ConvNextModel", num_stages=2, hidden_sizes=[8, 16], depths=[1, 1])


def segformer() -> Case:
    sizes = {"hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4, "num_attention_heads": [1, 1, 2, 2]}
    return _vision("SegformerForSemanticSegmentation", side=64, decoder_hidden_size=16, **sizes)


def detr() -> Case:
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"])
    return _vision("DetrForObjectDetection", backbone_config=backbone, num_queries=5, **SEQ2SEQ)


def clip() -> Case:
    model = _model("CLIPModel", text_config=TEXT | {"eos_token_id": 2}, vision_config=VISION, projection_dim=16)
    return Case(model, {"input_ids": _tokens(), "pixel_values": floats("batch", 3, 32, 32)}, SIZES)
