"""Token-by-token generation with PyTorch: `python examples/generate.py [MODEL]`.

It gives the time to the first token, the time between tokens and the costliest layers. MODEL is a
causal language model's folder, or its name on Hugging Face. On an AMD GPU, set ACO_KERNELS=1.
"""

import sys

import aco  # first, since ROCm's tracer must be armed before PyTorch loads

# isort: split
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPT = "Where did the time go, did it get worse, and why? " * 4
REPLIES, TOKENS = 5, 12


def generate(model, tokenizer):
    with aco.trace("reply") as step:
        with aco.span("tokenize"):
            inputs = tokenizer(PROMPT, return_tensors="pt").input_ids.to(model.device)
        step.set(prompt_tokens=inputs.shape[1])
        tokens, cache = [], None
        while len(tokens) < TOKENS:
            output = model(inputs, cache=cache, logits_to_keep=1)
            # `item()` waits for a GPU, so the token's time includes its kernels.
            tokens.append(output.logits[0, -1].argmax().item())
            step.token()
            inputs, cache = torch.tensor([tokens[-1:]], device=model.device), output.cache
    return tokenizer.decode(tokens)


name = sys.argv[1] if sys.argv[1:] else "distilbert/distilgpt2"
device = "cuda" if torch.cuda.is_available() else "cpu"  # AMD's GPUs go by "cuda" too
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name).to(device)

with aco.record() as recording, aco.trace_modules(model), torch.inference_mode():
    replies = [generate(model, tokenizer) for _ in range(REPLIES)]
print(f"reply, on {device}: {replies[0]!r}")

summary = recording.session.summary()
# The first reply is cold, so it sets P99 and leaves the median alone.
serving = summary.serving
for title, latency in (
    ("time to first token", serving.ttft),
    ("time between tokens", serving.inter_token),
):
    print(f"{title}: median {latency.median_ns / 1e6:.2f} ms, P99 {latency.p99_ns / 1e6:.2f} ms")
print(f"tokens a second: {serving.output_tokens_per_s:.1f}")

costs = summary.attribution
print(f"costliest layers, by their own time ({costs.basis}):")
for layer in sorted(costs.layers, key=lambda layer: -layer.own_ns)[:5]:
    print(f"{layer.own_ns / costs.total_ns:7.1%}  {layer.path}")
print("session:", recording.path)
