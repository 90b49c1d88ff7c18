"""Prints what transformers makes of some texts and chats, with the tiny models.

It runs in PyTorch's environment: `python make_texts.py FOLDER < JOB.json`."""

import json
import sys
from pathlib import Path

import torch
import transformers

MODELS = ["llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3", "phi3", "gpt2", "bert"]
NEW_TOKENS = 20


def greedy(folder, tokens):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    return model.generate(torch.tensor([tokens]), do_sample=False, max_new_tokens=NEW_TOKENS)[0, len(tokens) :].tolist()


def main(root, job):
    messages = [dict(role="system", content=job["system"]), dict(role="user", content=job["prompt"])]

    def chat(tokenizer, **options):
        return tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)["input_ids"]

    tokenizers = {name: transformers.AutoTokenizer.from_pretrained(root / name) for name in MODELS}
    results = {name: dict(ids=tokenizer(job["texts"]).input_ids) for name, tokenizer in tokenizers.items()}
    for name in MODELS[:-1]:
        prompt = chat(tokenizers[name])
        results[name] |= dict(chat=prompt, greedy=greedy(root / name, prompt))
    results["templates"] = {
        name: chat(tokenizers["llama"], chat_template=template) for name, template in job["templates"].items()
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.load(sys.stdin))
