"""Waste planted in real models on the CPU: what aco says a mend saves, against what it does

Each model runs on one thread, and aco sees only PyTorch's own profile of the wasteful form. That
form, the same again and each mend then take turns, and each round gives a saving in thread CPU
time. Rounds are added until it is precise. ACO_ADVICE_SET=other takes other models and sizes.
"""

import copy
import ctypes
import os
import random
import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
import transformers

from aco.jobs.import_ import import_files
from benchmarks.gpu_wastes import having
from benchmarks.harness import ROOT, median_of, target, time_interleaved
from benchmarks.savings import count_within, judge

SMOLLM, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
LAYERS, PROFILED_STEPS, ROUNDS = 1, 10, 12
# Rounds end when the interval and the control are this share of the saving, or after this CPU time.
PRECISION, MOST_SECONDS = 0.3, 12
M_TRIM_THRESHOLD, M_MMAP_MAX, HEAP_BYTES = -1, -4, 1 << 30


def pretrained(name, **options):
    """The first layer of a model, without its head."""
    load = transformers.AutoModel.from_pretrained
    return load(name, num_hidden_layers=LAYERS, dtype=torch.float32, **options).eval()


def untrained(name, **settings):
    family = getattr(transformers, f"{name}Model")
    settings |= {"num_hidden_layers": LAYERS, "vocab_size": 1000}
    return family(family.config_class(**settings)).eval()


smollm, gpt2 = partial(pretrained, SMOLLM), partial(pretrained, GPT2)
# The layers of Qwen2.5 0.5B, BERT and GPT-Neo 125M.
qwen = partial(
    untrained,
    "Qwen2",
    hidden_size=896,
    intermediate_size=4864,
    num_attention_heads=14,
    num_key_value_heads=2,
)
bert = partial(untrained, "Bert")
neo = partial(untrained, "GPTNeo", hidden_size=768, num_heads=12, attention_types=[[["global"], 1]])


def runner(model, batch, length):
    ids = torch.randint(0, 1000, (batch, length), generator=torch.Generator().manual_seed(0))
    return partial(model, ids, use_cache=False)


@cache
def fused_kernels():
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O3", "-march=native", "-fassociative-math", "-fno-signed-zeros"]
        flags += ["-fno-trapping-math", "-shared", "-fPIC", "-o", f"{folder}/fused.so"]
        subprocess.run(["cc", ROOT / "benchmarks/fused.c", *flags, "-lm"], check=True)
        return ctypes.CDLL(f"{folder}/fused.so")


def call_fused(name, tensors, *numbers):
    result = torch.empty_like(tensors[0])
    pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (result, *tensors))
    getattr(fused_kernels(), name)(*pointers, *numbers)
    return result


def assert_alike(mended, plain):
    torch.testing.assert_close(mended, plain, rtol=0.02, atol=0.05)


def unfused_attention(model, *size):
    slow, fast = (model(attn_implementation=kind) for kind in ("eager", "sdpa"))
    return {"slow": runner(slow, *size), "sdpa": runner(fast, *size)}


def unfused_rmsnorm(model, *size):
    """Only a norm and two projections run. In bf16, as served, a norm also converts its tensor."""
    model = model().bfloat16()
    plain, attention = model.layers[0].input_layernorm, model.layers[0].self_attn
    hidden = torch.randn(*size, model.config.hidden_size, dtype=torch.bfloat16)
    numbers = size[0] * size[1], hidden.shape[-1], ctypes.c_float(plain.variance_epsilon)

    def fused(hidden):
        return call_fused("rms_norm", [hidden, plain.weight], *numbers)

    def run(norm):
        normalised = norm(hidden)
        return attention.q_proj(normalised), attention.k_proj(normalised)

    assert_alike(fused(hidden), plain(hidden))
    norms = {"slow": plain, "fused": fused, "compiled": torch.compile(plain, dynamic=False)}
    return {name: partial(run, norm) for name, norm in norms.items()}


def unfused_rotary(model, *size):
    """Only a block of attention runs: in the whole model, the saving is lost in the noise."""
    model = model().bfloat16()
    code = sys.modules[type(model).__module__]
    hidden = torch.randn(*size, model.config.hidden_size, dtype=torch.bfloat16)
    angles = model.rotary_emb(hidden, torch.arange(size[1])[None])
    run = partial(model.layers[0].self_attn, hidden, angles, attention_mask=None)

    def fused(queries, keys, *angles):
        return [
            call_fused("rotary", [own, *angles], *size, own.shape[1], own.shape[3])
            for own in (queries, keys)
        ]

    heads = hidden.view(*size, -1, angles[0].shape[-1]).transpose(1, 2)
    assert_alike(fused(heads, heads, *angles), code.apply_rotary_pos_emb(heads, heads, *angles))
    return {"slow": run, "fused": having(run, code, "apply_rotary_pos_emb", fused)}


def unfused_gelu(model, *size):
    slow, fast = (model(activation_function=kind) for kind in ("gelu_new", "gelu_pytorch_tanh"))
    return {"slow": runner(slow, *size), "gelu": runner(fast, *size)}


def fp32_products(model, *size):
    slow = model()
    return {"slow": runner(slow, *size), "bf16": runner(copy.deepcopy(slow).bfloat16(), *size)}


def slow_product(model, *size):
    """One projection's weights are a strided view, as when sliced from an interleaved matrix."""
    fast = model()
    slow = copy.deepcopy(fast)
    projection = slow.layers[-1].mlp.gate_proj
    projection.weight.data = projection.weight.data.repeat_interleave(8, 1)[:, ::8]
    return {"slow": runner(slow, *size), "contiguous": runner(fast, *size)}


# Each has the function that plants its pattern, a model, a batch and a length.
SETS = {
    "usual": [
        (unfused_attention, smollm, 1, 512),
        (unfused_rmsnorm, smollm, 16, 128),
        (unfused_rmsnorm, smollm, 2, 128),
        (unfused_rotary, smollm, 16, 32),
        (unfused_gelu, gpt2, 2, 128),
        (fp32_products, partial(gpt2, activation_function="gelu"), 2, 128),
        (slow_product, smollm, 1, 16),
    ],
    "other": [
        (unfused_attention, bert, 1, 512),
        (unfused_attention, qwen, 1, 768),
        (unfused_rmsnorm, qwen, 3, 700),
        (unfused_rmsnorm, qwen, 1, 40),
        (unfused_rotary, qwen, 12, 48),
        (unfused_rotary, qwen, 1, 24),
        (unfused_gelu, neo, 1, 400),
        (fp32_products, bert, 4, 64),
        (slow_product, qwen, 1, 8),
    ],
}


def bottleneck_of(step, folder):
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=PROFILED_STEPS, repeat=1)
    with torch.profiler.profile(record_shapes=True, schedule=schedule) as profile:
        for _ in range(PROFILED_STEPS + 1):
            step()
            profile.step()
    profile.export_chrome_trace(str(file := folder / "trace.json"))
    return import_files([file], str(folder), False, lambda *_: None).summary().bottleneck


def time_until_precise(sides):
    sides = {name: (1, lambda _, step=step: step()) for name, step in sides.items()}
    times, until, is_precise = defaultdict(list), time.thread_time() + MOST_SECONDS, False
    while not is_precise and time.thread_time() < until:
        # What ran before a side decides what is in the cache, so no order may keep coming back.
        shuffled = dict(random.sample(list(sides.items()), len(sides)))
        for name, own in time_interleaved(shuffled, ROUNDS).items():
            times[name] += own
        saved = {name: median_of(1 - np.divide(own, times["slow"])) for name, own in times.items()}
        is_precise = all(
            max(own.high - own.low, saved["again"].reach()) <= PRECISION * abs(own.value)
            for name, own in saved.items()
            if name not in ("slow", "again")
        )
    return times


def trial(plant, model, batch, length, folder):
    """Returns whether aco named the pattern, and the outcome of each mend that it advised."""
    pattern, sides = plant.__name__, plant(model, batch, length)
    sides["slow"]()
    found = bottleneck_of(sides["slow"], folder)
    actions = [item.action for item in found.advice if item.pattern == pattern]
    if not any("compile it" in action for action in actions):
        sides.pop("compiled", None)
    for step in sides.values():
        step()
    times = time_until_precise(sides | {"again": sides["slow"]})
    label = f"{pattern} {batch}x{length}"
    mends = [name for name in sides if name != "slow"]
    return bool(actions), [judge(f"{label}, {own}", pattern, found, times, own) for own in mends]


def keep_memory():
    """As a server's allocator does. Otherwise page faults come and go by chance.

    The profiler's records split the freed blocks, so the heap is touched beforehand.
    """
    library = ctypes.CDLL(None)
    library.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    library.mallopt(M_MMAP_MAX, 0)
    np.ones(HEAP_BYTES, np.uint8)


def run():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    keep_memory()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    cases = SETS[os.environ.get("ACO_ADVICE_SET", "usual")]
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        with torch.no_grad():
            results = [trial(*case, Path(scratch)) for case in cases]
    named = sum(is_named for is_named, _ in results)
    target("planted wastes that aco names", named, at_least=len(cases), digits=0)
    count_within([outcome for _, own in results for outcome in own])
