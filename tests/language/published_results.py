"""Saves what transformers computes of the published models, for the tests of their conversions.

It runs in PyTorch's environment: `python published_results.py RESULTS.npz SMOLLM2 GPT2 MINILM`."""

import sys

import numpy as np
import torch
import transformers

PROMPT = "Once upon a time, in a small village by the sea, there lived an old"
SENTENCES = ["A cat sits on the mat.", "Weights of few bits keep those bits in every target, however long they are."]
PROMPT_LENGTH = 12
STEPS = 16


def decoder_results(folder):
    """A prompt with its greedy sequel, and the logits of all of that."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    prompt = tokenizer(PROMPT, return_tensors="pt").input_ids[:, :PROMPT_LENGTH]
    tokens = model.generate(prompt, do_sample=False, max_new_tokens=STEPS)
    texts = dict(prompt=tokenizer.decode(prompt[0]), text=tokenizer.decode(tokens[0]))
    return dict(tokens=tokens, logits=model(tokens).logits) | texts


def encoder_results(folder):
    """Embeddings as the model's card for sentence-transformers has them: the mean over the mask, at unit length."""
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(SENTENCES, padding=True, return_tensors="pt")
    features = transformers.AutoModel.from_pretrained(folder)(**inputs).last_hidden_state
    mask = inputs.attention_mask[..., None]
    embedding = torch.nn.functional.normalize((features * mask).sum(1) / mask.sum(1))
    return dict(inputs) | dict(sentences=SENTENCES, embedding=embedding)


if __name__ == "__main__":
    output, smollm2, gpt2, minilm = sys.argv[1:]
    with torch.no_grad():
        results = dict(smollm2=decoder_results(smollm2), gpt2=decoder_results(gpt2), minilm=encoder_results(minilm))
    np.savez(output, **{f"{name}/{key}": np.asarray(results[name][key]) for name in results for key in results[name]})
