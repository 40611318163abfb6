"""Records what `gpu_advice` judges: python gpu_wastes.py FOLDER [SECONDS]

It needs PyTorch, transformers, JAX and ncu, but not aco, and leaves FOLDER/wastes.tar.gz. Each part
is a process, so that one may fail alone. All prepare at once, and then take turns on the GPU.
Models have random weights. Without a GPU they shrink and run on the CPU, as a rehearsal.
"""

import copy
import json
import os
import random
import select
import shlex
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import traceback
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

SECONDS, ROUNDS, BLOCK_SECONDS, PROFILED_STEPS = 57, 8, 0.012, 4
# The command that aco prints, for the kernels of `some_kernels`.
NCU = (
    "ncu --kernel-name-base demangled --kernel-name "
    "'regex:nvjet|gemm|CUDAFunctor_add|softmax_warp_forward|reduce_kernel|flash|sdpa' "
    "--launch-count 100 --clock-control none --section SpeedOfLight "
    "--section MemoryWorkloadAnalysis --section Occupancy --section SpeedOfLight_RooflineChart "
    "--target-processes all --csv --page raw --log-file counters.csv {program}"
)
# One report in two forms. The details have the figures that Nsight Compute itself derives.
NCU_REPORT = (
    "ncu --launch-count 20 --clock-control none --section SpeedOfLight "
    "--section MemoryWorkloadAnalysis --section Occupancy --section SpeedOfLight_RooflineChart "
    "--section SpeedOfLight_HierarchicalTensorRooflineChart --section LaunchStats "
    "--section SpeedOfLight_HierarchicalHalfRooflineChart -o report {program}; "
    "ncu -i report.ncu-rep --csv --page raw > report.raw.csv; "
    "ncu -i report.ncu-rep --csv --page details --print-details all > report.details.csv; "
    "ncu -i report.ncu-rep --csv > report.default.csv; rm report.ncu-rep"
)


def device():
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def size(on_gpu, in_rehearsal=1):
    return on_gpu if device() == "cuda" else in_rehearsal


def finish():
    import torch

    if device() == "cuda":
        torch.cuda.synchronize()


def build(name, dtype="bfloat16", head="Model", **settings):
    import torch
    import transformers

    family = getattr(transformers, f"{name}{head}")
    with torch.device(device()):
        return family(family.config_class(**settings)).to(getattr(torch, dtype)).eval()


def on_tokens(model, batch, length):
    import torch

    ids = torch.randint(0, 1000, (size(batch), size(length, 8)), device=device())
    return partial(model, ids, use_cache=False)


@contextmanager
def replaced(owner, name, value):
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def having(step, *replacement):
    def mended():
        with replaced(*replacement):
            step()

    return mended


def replayed(step):
    import torch

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        step(), step()
    finish()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def decoder(name, shapes, **settings):
    """Yields each case's name, which starts with the pattern, its step, and a maker of the mend."""
    import torch

    settings |= {"num_hidden_layers": size(3), "vocab_size": 1000}
    model = build(name, **settings)
    eager = build(name, attn_implementation="eager", **settings)
    code, layer = sys.modules[type(model).__module__], model.layers[0]
    rotary = torch.compile(code.apply_rotary_pos_emb, dynamic=False)
    gate = torch.compile(lambda gate, up: torch.nn.functional.silu(gate) * up, dynamic=False)

    def norm(self, hidden):
        return torch.rms_norm(hidden, self.weight.shape, self.weight, self.variance_epsilon)

    def mlp(self, hidden):
        return self.down_proj(gate(self.gate_proj(hidden), self.up_proj(hidden)))

    mends = {
        "unfused_rmsnorm": (type(layer.input_layernorm), "forward", norm),
        "unfused_rotary": (code, "apply_rotary_pos_emb", rotary),
        "unfused_gate": (type(layer.mlp), "forward", mlp),
    }
    for batch, length in shapes:
        step, where = on_tokens(model, batch, length), f"{name}-{batch}x{length}"
        for pattern, mend in mends.items():
            yield f"{pattern}.{where}", step, partial(having, step, *mend)
        yield f"unfused_attention.{where}", on_tokens(eager, batch, length), lambda own=step: own
        if batch == 1:
            yield f"launch_overhead.{where}", step, partial(replayed, step)


def llama(shapes):
    """The layers of Llama 3.2 1B."""
    widths = {"hidden_size": size(2048, 128), "intermediate_size": size(8192, 64)}
    return decoder("Llama", shapes, num_attention_heads=32, num_key_value_heads=8, **widths)


def qwen():
    """The layers of Qwen2.5 7B."""
    widths = {"hidden_size": size(3584, 112), "intermediate_size": size(18944, 64)}
    return decoder("Qwen2", [(2, 2048)], num_attention_heads=28, num_key_value_heads=4, **widths)


def gpt2_and_bert():
    def tokens(*arguments, batch=16, length=512, **settings):
        return on_tokens(build(*arguments, num_hidden_layers=size(3), **settings), batch, length)

    gpt2 = partial(tokens, "GPT2", activation_function="gelu_pytorch_tanh")
    yield "unfused_gelu.GPT2", tokens("GPT2"), gpt2
    with_head = partial(gpt2, head="LMHeadModel", batch=8)
    yield "awkward_dimensions.GPT2", with_head(), partial(with_head, vocab_size=50304)
    bert = partial(tokens, "Bert", batch=32)
    yield "fp32_products.Bert", bert("float32", batch=16), partial(bert, batch=16)
    yield "unfused_attention.Bert", bert(attn_implementation="eager"), bert
    yield "awkward_dimensions.Bert", bert(intermediate_size=3070), bert
    small = bert(batch=1, length=128)
    yield "launch_overhead.Bert", small, partial(replayed, small)


def resnet():
    import torch

    model = build("ResNet", "float16")
    on_host = torch.randn(size(128), 3, size(224, 32), size(224, 32)).half()
    images = on_host.to(device())
    last = copy.deepcopy(model).to(memory_format=torch.channels_last)
    step = partial(last, images.contiguous(memory_format=torch.channels_last))

    def folded():
        own = copy.deepcopy(last)
        for layer in [layer for layer in own.modules() if hasattr(layer, "convolution")]:
            joined = torch.nn.utils.fuse_conv_bn_eval(layer.convolution, layer.normalization)
            layer.convolution = joined.to(memory_format=torch.channels_last)
            layer.normalization = torch.nn.Identity()
        return partial(own, *step.args)

    def copied_ahead():
        pinned, stream = on_host.pin_memory(), torch.cuda.Stream()

        def mended():
            with torch.cuda.stream(stream):
                own = pinned.to("cuda", non_blocking=True)
            torch.cuda.current_stream().wait_stream(stream)
            own.record_stream(torch.cuda.current_stream())
            last(own)

        return mended

    def prepared_and_run():
        until = time.perf_counter() + 0.002
        while time.perf_counter() < until:
            pass
        return step().pooler_output.argmax()

    yield "pageable_copy.ResNet", lambda: last(on_host.to(device())), copied_ahead
    yield "sync_in_every_step.ResNet", lambda: prepared_and_run().item(), lambda: prepared_and_run
    yield "layout_changes.ResNet", partial(model, images), lambda: step
    yield "unfolded_batch_norm.ResNet", step, folded
    one = partial(last, step.args[0][:1])
    yield "launch_overhead.ResNet", one, partial(replayed, one)


MODELS = {
    "gpt2_and_bert": gpt2_and_bert,
    "resnet": resnet,
    "llama": partial(llama, [(8, 1024)]),
    "llama_short": partial(llama, [(1, 32)]),
    "qwen": qwen,
}


@contextmanager
def surviving(name):
    try:
        yield
    except Exception:
        print(name, traceback.format_exc(), file=sys.stderr, flush=True)


def wait_for_turn():
    print("ready", flush=True)
    sys.stdin.readline()


def seconds_a_step(step, count):
    finish()
    start = time.perf_counter()
    for _ in range(count):
        step()
    finish()
    return (time.perf_counter() - start) / count


def time_and_trace(part):
    """All timing comes first, since a tracer slows launches even after it has stopped."""
    import torch

    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    cases = {}
    with surviving(part):
        for name, slow, mend in MODELS[part]():
            with surviving(name):
                fast = mend()
                slow(), fast(), slow(), fast(), finish()
                cases[name] = {"slow": slow, "again": slow, "fast": fast}
    wait_for_turn()
    for name, sides in cases.items():
        with surviving(name):
            count = max(round(BLOCK_SECONDS / seconds_a_step(sides["slow"], 1)), PROFILED_STEPS)
            times = {side: [] for side in sides}
            for _ in range(size(ROUNDS)):
                for side in random.sample(list(sides), len(sides)):
                    times[side].append(seconds_a_step(sides[side], count))
            Path(f"{name}.times.json").write_text(json.dumps(times))
    for name, sides in cases.items():
        for side in ("slow", "fast"):
            with surviving(name):
                trace(sides[side], f"{name}.{side}.json")


def trace(step, file):
    import torch

    schedule = torch.profiler.schedule(wait=0, warmup=1, active=PROFILED_STEPS, repeat=1)
    with torch.profiler.profile(record_shapes=True, schedule=schedule) as profile:
        for number in range(PROFILED_STEPS + 1):
            step()
            if number in (0, PROFILED_STEPS):
                finish()
            profile.step()
    profile.export_chrome_trace(file)


def some_kernels():
    """Work of known size for Nsight Compute."""
    import torch

    square = torch.randn(size(4096, 64), size(4096, 64), device=device())
    half, long = square.bfloat16(), torch.randn(size(1 << 26, 1024), device=device())
    square @ square, half @ half, half[:8] @ half, long + long, long.sum()
    long.view(-1, 1024).softmax(-1)
    torch.nn.functional.scaled_dot_product_attention(*[half.view(4, 16, -1, 64)] * 3)
    finish()


def trace_jax():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    import jax.numpy as jnp

    @jax.jit
    def model(weights, x):
        for number in range(2):
            with jax.named_scope(f"layer_{number}"):
                with jax.named_scope("attention"):
                    x += jax.nn.softmax(x @ weights @ x.mT) @ x
                with jax.named_scope("mlp"):
                    x += jax.nn.gelu(jax.nn.standardize(x) @ weights) @ weights.T
        return x

    width = 64 if jax.default_backend() == "cpu" else 1024
    weights, x = jnp.ones((width, width), "bfloat16"), jnp.ones((16, width, width), "bfloat16")
    model(weights, x).block_until_ready()
    wait_for_turn()
    with jax.profiler.trace("jax"):
        for step in range(10):
            with jax.profiler.StepTraceAnnotation("infer", step_num=step):
                model(weights, x).block_until_ready()


def record(output, seconds=SECONDS):
    began, children = time.monotonic(), {}
    # Otherwise each part starts a compiling process for each core.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    program = shlex.join([sys.executable, str(Path(__file__).resolve()), "--part"])

    def left(share=1):
        return max(began + share * seconds - time.monotonic(), 0)

    def end(name, share=1):
        with suppress(subprocess.TimeoutExpired):
            children[name].wait(left(share))
        with suppress(ProcessLookupError):
            os.killpg(children[name].pid, signal.SIGKILL)
        print(f"{name}: status {children[name].wait()} at {seconds - left():.0f} s", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        commands = {part: f"exec {program} {part}" for part in ("jax", *MODELS)}
        commands["ncu"] = f"{{ {NCU}; {NCU_REPORT}; }} >&2".replace("{program}", f"{program} ncu")
        for name, command in commands.items():
            with open(f"{folder}/{name}.log", "w") as log:
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
                children[name] = subprocess.Popen(
                    command, shell=True, cwd=folder, start_new_session=True, bufsize=0, **pipes
                )
        end("ncu", 0.5)
        waiting = {child.stdout: name for name, child in children.items() if name != "ncu"}
        for pipe in waiting:
            select.select([pipe], [], [], left(0.5))
        while waiting and (ready := select.select(list(waiting), [], [], left())[0]):
            name = waiting.pop(ready[0])
            children[name].stdin.close()
            end(name)
        for name in waiting.values():
            end(name)
        Path(output).mkdir(parents=True, exist_ok=True)
        with tarfile.open(Path(output, "wastes.tar.gz"), "w:gz", compresslevel=4) as archive:
            archive.add(folder, ".")
        print(f"{len(list(Path(folder).glob('*.slow.json')))} cases were traced")


if __name__ == "__main__":
    if sys.argv[1] != "--part":
        record(sys.argv[1], *map(float, sys.argv[2:]))
    elif sys.argv[2] in MODELS:
        time_and_trace(sys.argv[2])
    else:
        {"jax": trace_jax, "ncu": some_kernels}[sys.argv[2]]()
