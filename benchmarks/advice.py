"""Waste planted in real models on the CPU: what aco says a mend saves, against what it does

Each model runs on one thread. Its two forms take turns, and each counts with its best thread CPU
time. aco sees a profile of the wasteful form only. If other work held the CPU meanwhile, the
profile's times are first moved onto the thread's own clock, which is read around each module.
"""

import copy
import ctypes
import json
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from transformers.models.llama import modeling_llama

from aco.jobs.import_ import import_files
from benchmarks.harness import best_of_interleaved, note, target

SMOLLM, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
LAYERS, PROFILED_STEPS, ROUNDS = 2, 4, 15
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def load(name, **options):
    """The first layers of a pretrained model, without its head."""
    return transformers.AutoModel.from_pretrained(
        name, num_hidden_layers=LAYERS, dtype=torch.float32, **options
    ).eval()


def runner(model, batch, length):
    ids = torch.randint(0, 40_000, (batch, length), generator=torch.Generator().manual_seed(0))
    return lambda: model(ids, use_cache=False)


def in_bf16(model):
    """As models are served. The norms then also convert to fp32 and back."""
    return model.to(torch.bfloat16)


def eager_attention():
    slow, fast = (load(SMOLLM, attn_implementation=kind) for kind in ("eager", "sdpa"))
    return runner(slow, 1, 512), runner(fast, 1, 512)


def unfused_rmsnorm(batch=16):
    """Only a norm and two projections run."""
    model = in_bf16(load(SMOLLM))
    plain, attention = model.layers[0].input_layernorm, model.layers[0].self_attn
    fused = torch.compile(plain, dynamic=False)
    hidden = torch.randn(batch, 128, model.config.hidden_size, dtype=torch.bfloat16)

    def run(norm):
        normalised = norm(hidden)
        return attention.q_proj(normalised), attention.k_proj(normalised)

    return lambda: run(plain), lambda: run(fused)


def unfused_rotary():
    """Only a block of attention runs: in the whole model, the saving is lost in the noise."""
    model, plain = in_bf16(load(SMOLLM)), modeling_llama.apply_rotary_pos_emb
    fused = torch.compile(plain, dynamic=False)
    hidden = torch.randn(16, 32, model.config.hidden_size, dtype=torch.bfloat16)
    angles = model.rotary_emb(hidden, torch.arange(32)[None])

    def run():
        model.layers[0].self_attn(hidden, position_embeddings=angles, attention_mask=None)

    def mended():
        modeling_llama.apply_rotary_pos_emb = fused
        run()
        modeling_llama.apply_rotary_pos_emb = plain

    return run, mended


def unfused_gelu():
    slow, fast = (
        load(GPT2, activation_function=kind) for kind in ("gelu_new", "gelu_pytorch_tanh")
    )
    return runner(slow, 2, 128), runner(fast, 2, 128)


def fp32_products():
    slow = load(GPT2, activation_function="gelu")
    return runner(slow, 2, 128), runner(in_bf16(copy.deepcopy(slow)), 2, 128)


def slow_product():
    """One projection's weights are a strided view, as when sliced from an interleaved matrix."""
    fast = load(SMOLLM)
    slow = copy.deepcopy(fast)
    projection = slow.layers[1].mlp.gate_proj
    projection.weight.data = projection.weight.data.repeat_interleave(8, 1)[:, ::8]
    return runner(slow, 1, 16), runner(fast, 1, 16)


PLANTED = {
    "unfused_attention": eager_attention,
    "unfused_rmsnorm": unfused_rmsnorm,
    "unfused_rotary": unfused_rotary,
    "unfused_gelu": unfused_gelu,
    "fp32_products": fp32_products,
    "slow_product": slow_product,
}


def bottleneck_of(step, folder):
    clocks, file = [], folder / "trace.json"

    def read_clocks(*_):
        clocks.append((time.time_ns(), time.thread_time_ns()))

    schedule = torch.profiler.schedule(wait=0, warmup=1, active=PROFILED_STEPS, repeat=1)
    with (
        torch.profiler.profile(record_shapes=True, schedule=schedule) as profile,
        register_module_forward_pre_hook(read_clocks),
        register_module_forward_hook(read_clocks),
    ):
        for _ in range(PROFILED_STEPS + 1):
            step()
            profile.step()
    profile.export_chrome_trace(str(file))
    wall_ns, cpu_ns = np.array(clocks).T
    if np.ptp(wall_ns) > 1.1 * np.ptp(cpu_ns):
        note("the host is loaded, so the profile is on the CPU clock", "")
        move_onto_cpu_clock(file, wall_ns, cpu_ns)
    return import_files([file], str(folder), False, lambda *_: None).summary().bottleneck


def move_onto_cpu_clock(file, wall_ns, cpu_ns):
    """Take the time lost between two readings out of the longest stretches without an event."""
    trace = json.loads(file.read_text())
    trace["traceEvents"] = events = [own for own in trace["traceEvents"] if own["ph"] == "X"]
    edges = np.array(
        [(own["ts"] * 1000, (own["ts"] + own["dur"]) * 1000) for own in events]
    ).round()
    readings = wall_ns - trace["baseTimeNanoseconds"]
    moments = np.unique([*edges.ravel(), *readings])
    lengths, places = np.diff(moments), np.searchsorted(moments, readings)
    for first, last, lost_ns in zip(places, places[1:], np.diff(wall_ns - cpu_ns), strict=False):
        own = lengths[first:last]
        # Cut the longest down to one level, which leaves the time that the thread really ran.
        if lost_ns > 0 and len(own):
            longest = np.sort(own)[::-1]
            level = ((np.cumsum(longest) - lost_ns) / np.arange(1, len(own) + 1)).max()
            np.minimum(own, max(level, 1), out=own)
    moved = np.append(0, np.cumsum(lengths.round()))[np.searchsorted(moments, edges)] / 1000
    for event, (start, end) in zip(events, moved.tolist(), strict=True):
        event["ts"], event["dur"] = start, round(end - start, 3)
    file.write_text(json.dumps(trace))


def trial(pattern, plant, folder, may_be_silent=False):
    """Returns whether aco named the pattern, and whether its saving was within 2x.

    With `may_be_silent`, to give no advice counts as within.
    """
    slow, fast = plant()
    slow(), fast()
    found = bottleneck_of(slow, folder)
    best = best_of_interleaved(
        {"slow": (1, lambda _: slow()), "fast": (1, lambda _: fast())}, ROUNDS
    )
    saved = 1 - best["fast"] / best["slow"]
    item = next((item for item in found.advice if item.pattern == pattern), None)
    if item is None:
        note(f"{pattern}: not named; mending saved", f"{saved:.1%}")
        return False, may_be_silent
    said = item.saves_ns / found.basis_ns
    note(f"{pattern}: aco said {said:.1%}; mending saved", f"{saved:.1%}")
    return True, said / 2 <= saved <= said * 2


def run():
    torch.set_num_threads(1)
    # As a server's allocator does, keep freed memory. Otherwise page faults come and go by chance.
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 1 << 30)
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 32 << 20)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        with torch.no_grad():
            results = [trial(*entry, Path(scratch)) for entry in PLANTED.items()]
            # At 256 tokens, the call of a compiled norm costs about as much as fusing saves.
            note("the same RMSNorm at 256 tokens, not 2,048", "")
            small = partial(unfused_rmsnorm, batch=2)
            _, is_right = trial("unfused_rmsnorm", small, Path(scratch), may_be_silent=True)
    named, within = (sum(column) for column in zip(*results, strict=True))
    target("planted wastes that aco names", named, at_least=len(PLANTED), digits=0)
    target("savings within 2x of what aco said", within, at_least=len(PLANTED), digits=0)
    target("a short chain gets no advice, or a right one", int(is_right), at_least=1, digits=0)
