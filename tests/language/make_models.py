"""Saves a tiny seeded model of each architecture, with a tokenizer and with what transformers computes of it.

It runs in PyTorch's environment: `python make_models.py FOLDER`."""

import json
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import peft
import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

VOCABULARY = 512
PROMPT_LENGTH = 12
STEPS = 16
TEXT = [topics[name] for name in ["types", "specialnames", "compound"]]
QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\n' + message['content'].strip() }}"
    "{{ '<|im_end|>\n' }}{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
SPECIAL_TOKENS = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]


def decoder_tokenizer(tokenizer):
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", unk_token="<unk>", chat_template=CHAT_TEMPLATE
    )


def byte_level(words=None):
    """As GPT-2 has it, or as Qwen does, with its pattern for words."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=words is None)
    if words:
        split = pre_tokenizers.Split(Regex(words), "isolated")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, tokenizer.pre_tokenizer])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=VOCABULARY, special_tokens=SPECIAL_TOKENS, initial_alphabet=alphabet)
    tokenizer.train_from_iterator(TEXT, trainer)
    return decoder_tokenizer(tokenizer)


def sentence_piece(adds_space):
    """As transformers converts SentencePiece's models. Llama's puts a space before a text, and Gemma's does not."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    bytes_ = [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(vocab_size=VOCABULARY, special_tokens=SPECIAL_TOKENS + bytes_, limit_alphabet=60)
    trained.train_from_iterator(TEXT, trainer)
    model = json.loads(trained.to_str())["model"]
    merges = [tuple(merge) for merge in model["merges"]]
    tokenizer = Tokenizer(models.BPE(model["vocab"], merges, unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    prefix = [normalizers.Prepend("▁")] if adds_space else []
    tokenizer.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", "▁")])
    strip = [decoders.Strip(" ", 1, 0)] if adds_space else []
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), *strip]
    )
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return decoder_tokenizer(tokenizer)


def word_piece():
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    special_tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokenizer.train_from_iterator(TEXT, trainers.WordPieceTrainer(vocab_size=VOCABULARY, special_tokens=special_tokens))
    return transformers.BertTokenizer(vocab=tokenizer.get_vocab())


SIZES = dict(vocab_size=VOCABULARY, hidden_size=64, num_hidden_layers=2, num_attention_heads=4)
SIZES |= dict(max_position_embeddings=256)
DECODER = SIZES | dict(intermediate_size=96, num_key_value_heads=2, bos_token_id=1, eos_token_id=2, pad_token_id=None)
GEMMA = DECODER | dict(head_dim=32, query_pre_attn_scalar=24, sliding_window=5)
LLAMA_3 = dict(rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)
LLAMA_3 |= dict(original_max_position_embeddings=64, rope_theta=500.0)
YARN = dict(rope_type="yarn", factor=4.0, original_max_position_embeddings=64, rope_theta=1000.0)
LONG = dict(
    rope_type="longrope", short_factor=[1.0, 1.1, 1.2, 1.3, 1.5, 2.0], long_factor=[1.5, 2.0, 3.0, 4.0, 6.0, 9.0]
)
LINEAR = dict(rope_type="linear", factor=2.0, rope_theta=1e6)
GEMMA_3_ROTARY = dict(full_attention=LINEAR, sliding_attention=dict(rope_type="default", rope_theta=1e4))

#: Each decoder's type, tokenizer and settings
DECODERS = {
    "llama": ("llama", "bytes", DECODER | dict(tie_word_embeddings=True)),
    # Its rows are whole blocks of 256, as the K-quants need.
    "llama_wide": ("llama", "bytes", DECODER | dict(hidden_size=256, intermediate_size=512, rope_parameters=LLAMA_3)),
    "llama_biased": ("llama", "llama", DECODER | dict(attention_bias=True, mlp_bias=True, head_dim=32)),
    "mistral": ("mistral", "llama", DECODER | dict(sliding_window=None)),
    "mistral_sliding": ("mistral", "llama", DECODER | dict(sliding_window=5)),
    "qwen2": ("qwen2", "qwen", DECODER | dict(rope_parameters=YARN)),
    "qwen2_sliding": ("qwen2", "qwen", DECODER | dict(use_sliding_window=True, sliding_window=5, max_window_layers=1)),
    "qwen3": ("qwen3", "qwen", DECODER | dict(head_dim=32, tie_word_embeddings=True)),
    "gemma2": ("gemma2", "gemma", GEMMA | dict(attn_logit_softcapping=3.0, final_logit_softcapping=4.0)),
    "gemma3": ("gemma3_text", "gemma", GEMMA | dict(num_hidden_layers=6, rope_parameters=GEMMA_3_ROTARY)),
    "phi3": ("phi3", "llama", DECODER | dict(original_max_position_embeddings=256)),
    "phi3_long": (
        "phi3",
        "llama",
        DECODER | dict(original_max_position_embeddings=20, partial_rotary_factor=0.75, rope_parameters=LONG),
    ),
    "gpt2": ("gpt2", "bytes", SIZES | dict(bos_token_id=1, eos_token_id=2)),
}
ENCODERS = {
    "bert": transformers.BertModel,
    "bert_classifier": transformers.BertForSequenceClassification,
    "bert_tagger": transformers.BertForTokenClassification,
}
LORA = dict(r=4, lora_alpha=8, init_lora_weights=False)
#: Each adapter's base and settings
ADAPTERS = {
    "lora": ("llama", LORA | dict(target_modules=["q_proj", "v_proj", "down_proj", "embed_tokens"])),
    "lora_patterns": (
        "gpt2",
        LORA
        | dict(target_modules=["c_attn", "c_fc"], use_rslora=True, fan_in_fan_out=True, modules_to_save=["ln_f"])
        | dict(rank_pattern={"c_fc": 2}, alpha_pattern={"h.1.attn.c_attn": 3}),
    ),
}


def seeded(model):
    """The usual small weights would leave attention uniform, and norms and biases without effect."""
    for name, weight in model.named_parameters():
        spread = 0.2 if weight.ndim == 1 else 1.2 / weight.shape[-1] ** 0.5
        weight.copy_(torch.randn(weight.shape) * spread + (weight if weight.ndim == 1 else 0))
        # Such weights are the same in float16 and bfloat16, which the files then hold exactly.
        weight.copy_(weight.bfloat16().half())
        assert weight.isfinite().all(), name
    return model.eval()


def decoder_results(model):
    """Logits from a prompt and then through cached steps, and from a batch with padding on the left."""
    tokens = torch.randint(len(SPECIAL_TOKENS), VOCABULARY, (1, PROMPT_LENGTH + STEPS))
    result = model(tokens[:, :PROMPT_LENGTH], use_cache=True, output_attentions=True)
    attention = torch.stack(result.attentions)
    logits = [result.logits]
    for position in range(PROMPT_LENGTH, PROMPT_LENGTH + STEPS):
        result = model(tokens[:, position : position + 1], past_key_values=result.past_key_values)
        logits.append(result.logits)
    batch = tokens[:, :18].reshape(2, 9)
    mask = (torch.arange(9) >= torch.tensor([[0], [3]])).long()
    padded = model(batch, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0)).logits
    return dict(tokens=tokens, logits=torch.cat(logits, 1), attention=attention, batch=batch, mask=mask, padded=padded)


def encoder_results(model):
    inputs = dict(input_ids=torch.randint(5, VOCABULARY, (2, 9)), token_type_ids=torch.randint(0, 2, (2, 9)))
    inputs["attention_mask"] = (torch.arange(9) < torch.tensor([[9], [6]])).long()
    return inputs | dict(model(**inputs))


def save_results(folder, results):
    np.savez(folder.with_suffix(".npz"), **{name: tensor.numpy() for name, tensor in results.items()})


def main(root):
    root.mkdir(exist_ok=True)
    tokenizers = dict(bytes=byte_level(), qwen=byte_level(QWEN_WORDS))
    tokenizers |= dict(llama=sentence_piece(adds_space=True), gemma=sentence_piece(adds_space=False))
    for name, (model_type, tokenizer, settings) in DECODERS.items():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(model_type, **settings)
        model = seeded(transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))
        save_results(root / name, decoder_results(model))
        dtype = dict(llama=torch.bfloat16, qwen3=torch.bfloat16, phi3=torch.float16).get(name, torch.float32)
        model.to(dtype).save_pretrained(root / name, max_shard_size="200KB" if name == "mistral" else "1GB")
        tokenizers[tokenizer].save_pretrained(root / name)
    for name, model_class in ENCODERS.items():
        model = seeded(model_class(transformers.BertConfig(**SIZES, intermediate_size=96, num_labels=3)))
        save_results(root / name, encoder_results(model))
        model.save_pretrained(root / name)
        word_piece().save_pretrained(root / name)
    for name, (base, settings) in ADAPTERS.items():
        model = transformers.AutoModelForCausalLM.from_pretrained(
            root / base, dtype=torch.float32, attn_implementation="eager"
        )
        model = peft.get_peft_model(model, peft.LoraConfig(**settings)).eval()
        for weight in model.parameters():
            weight += torch.randn(weight.shape) * 0.05 * weight.requires_grad
        save_results(root / name, decoder_results(model))
        model.save_pretrained(root / name)


if __name__ == "__main__":
    with torch.no_grad():
        main(Path(sys.argv[1]))
