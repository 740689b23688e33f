"""Generate text from distilgpt2, and show that a request gets the same tokens alone and in a batch.

    pip install transformers
    python examples/generate_text.py [--device cuda]

Each request has its own seed and settings. The model runs in float64 because its matrix products round differently
for each batch shape; `sample_logits` itself gives the same token for the same row of logits in any dtype.
"""

import argparse
from typing import NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import opreg

MODEL = "distilbert/distilgpt2"
EVERY_TOKEN = 50_257


class Request(NamedTuple):
    prompt: str
    seed: int
    temperature: float = 1.0
    top_k: int = EVERY_TOKEN
    top_p: float = 1.0
    min_p: float = 0.0


REQUESTS = [
    Request("The lighthouse keeper opened the door and", seed=1, temperature=0.8, top_p=0.9),
    Request("In a recent study, biologists found that", seed=2, top_k=40),
    Request("My favourite recipe", seed=3, temperature=1.2, min_p=0.1),
    Request("The capital of France is", seed=4, temperature=0.0),
]


@torch.inference_mode()
def generate(model, tokenizer, requests, length):
    """The next `length` tokens for each request."""
    batch = tokenizer([request.prompt for request in requests], padding=True, return_tensors="pt").to(model.device)
    tokens, mask = batch["input_ids"], batch["attention_mask"]
    settings = {name: [getattr(request, name) for request in requests] for name in Request._fields[2:]}
    key = opreg.Key([request.seed for request in requests])
    for step in range(length):
        logits = model(tokens, attention_mask=mask, position_ids=(mask.cumsum(-1) - 1).clamp(min=0)).logits
        chosen = opreg.sample_logits(logits[:, -1], **settings, rng=key.advance(step))[:, None]
        tokens, mask = torch.cat([tokens, chosen], -1), torch.cat([mask, torch.ones_like(chosen)], -1)
    return tokens[:, -length:].tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--length", type=int, default=30, help="tokens for each request")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(MODEL).to(options.device, torch.float64)

    together = generate(model, tokenizer, REQUESTS, options.length)
    for request, in_batch in zip(REQUESTS, together, strict=True):
        (alone,) = generate(model, tokenizer, [request], options.length)
        print(f"{request}\n  in a batch: {tokenizer.decode(in_batch)!r}\n  alone:      {tokenizer.decode(alone)!r}")
        if alone != in_batch:
            raise SystemExit("The tokens differ.")
    print("Every request got the same tokens alone and in the batch.")


if __name__ == "__main__":
    main()
