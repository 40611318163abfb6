"""Under `aco record`: a program that calls vLLM's `LLM`, whose own statistics are off."""

import json
import os
import subprocess

from benchmarks.harness import note, target
from benchmarks.vllm_serving.environment import MODEL
from benchmarks.vllm_serving.server import VARIABLES

PROMPTS, TOKENS = 6, 12
PROGRAM = f"""
from vllm import LLM, SamplingParams

if __name__ == "__main__":
    llm = LLM({MODEL!r}, dtype="float32", enforce_eager=True, max_model_len=512, max_num_seqs=4,
              num_gpu_blocks_override=8)
    prompts = [{{"prompt_token_ids": [100 + n] * 124}} for n in range({PROMPTS})]
    llm.generate(prompts, SamplingParams(max_tokens={TOKENS}, ignore_eos=True))
"""


def run(options):
    folder, programs = options.folder, options.environment / "bin"
    (folder / "offline.py").write_text(PROGRAM)
    record = [programs / "aco", "record", "--out", "offline", "--"]
    with (folder / "offline.log").open("w") as log:
        subprocess.run(
            [*record, programs / "python", "offline.py"],
            env=os.environ | VARIABLES,
            cwd=folder,
            stdout=log,
            stderr=log,
            check=True,
            timeout=900,
        )
    [session] = (folder / "offline").glob("*/*")
    show = [programs / "aco", "show", "--json", session]
    found = json.loads(subprocess.check_output(show))["serving"]
    note(
        "requests with a queue time; preemptions",
        f"{found['queue']['count']}; {found['preemptions']}",
    )
    note("engine steps", sum(phase["steps"] for phase in found["phases"].values()))
    wrong = abs(found["requests"] - PROMPTS) + abs(found["output_tokens"] - PROMPTS * TOKENS)
    target("requests and tokens: difference from those asked for", wrong, at_most=0, digits=0)
