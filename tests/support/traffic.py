"""Simulated sessions of a serving engine, whose steps' times follow their phase and size."""

import numpy as np
import pyarrow as pa

from aco.store.bundle import Bundle
from aco.store.metadata import Metadata

MS = 10**6


def engine_tables(random, count=300, prefills=0.1, batch=4, prompt=200, slower=1, noise=0.01):
    """`slower` is a factor for all steps, or one for prefills and one for decodes.

    `noise` is the spread between processes. Time is not linear in either size.
    """
    is_prefill = random.random(count) < prefills
    prompts = np.ceil(random.lognormal(np.log(prompt), 0.6, count))
    tokens = np.where(is_prefill, prompts, 1 + random.poisson(batch, count))
    times_ms = np.where(is_prefill, 3 + 0.05 * tokens + 2e-5 * tokens**2, 4 + 1.5 * np.sqrt(tokens))
    times_ms *= np.where(is_prefill, *np.broadcast_to(slower, 2))
    times_ms *= random.lognormal(0, noise) * random.lognormal(0, 0.04, count)
    ends = np.cumsum(np.rint(times_ms * MS).astype(np.int64))
    ids = np.arange(1, count + 1)
    thread = {"pid": np.full(count, 7), "tid": np.full(count, 7), "step_id": ids}
    steps = {"name": ["step"] * count, "start_ns": np.append(0, ends[:-1]), "end_ns": ends}
    attributes = {
        "start_ns": np.tile(ends, 2),
        "step_id": np.tile(ids, 2),
        "key": ["phase"] * count + ["tokens"] * count,
        "text_value": [*np.where(is_prefill, "prefill", "decode").tolist(), *[None] * count],
        "int_value": [*[None] * count, *tokens.astype(int).tolist()],
    }
    return {"steps": pa.table(steps | thread), "attributes": pa.table(attributes)}


def engine_sessions(random, runs=3, **traffic):
    return [
        Bundle(None, Metadata(f"run{number}", "program"), engine_tables(random, **traffic))
        for number in range(runs)
    ]
