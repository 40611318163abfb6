"""The share of kernel time whose family is known, in the corpus's traces of ML frameworks"""

import itertools
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

import pyarrow as pa

from aco.analyze.fingerprints import UNKNOWN, fingerprint
from aco.analyze.fingerprints.groups import group_kernels, time_by_family
from aco.arrays.columns import totals_by_name
from aco.ingest.formats import format_of
from aco.ingest.input_file import InputFile
from aco.ingest.reading import Reading
from aco.store.conform import conform
from benchmarks.harness import ROOT, note, target

CORPUS = Path(os.environ.get("ACO_SHARED", ROOT.parent / "shared")) / "corpus"
# Of the traces with enough kernels, only this is of a program's own.
NOT_A_FRAMEWORK = "rocprof-legacy/v1-laplacian/"
NAMES = 5000
# A start that a rule accepts, and what then keeps its pattern or the demangler busy.
AWKWARD = [
    ("mlir_", "dot_exp_"),
    ("triton_poi_fused_", "_cat_"),
    ("triton_red_", "mean_"),
    ("loop_", "copy_"),
    ("__myl_", "Mea"),
    ("at::native::", "elementwise_kernel"),
    ("at::native::elementwise_kernel<", "int, "),
    ("void f<", "a b<"),
    ("void f", "("),
    ("void f<", "CUB_1_NS"),
    ("_Z1fI", "1aI"),
    ("_Z1fI1aI", "S0_IS0_S0_E"),
]


def totals_of(file, scratch):
    opened = InputFile(file, scratch, lambda count: None)
    reading = Reading(opened, format_of(opened), scratch)
    reading.format.read(opened, reading)
    pieces = [conform("kernels", piece) for piece in reading.pieces("kernels")]
    return totals_by_name([pa.concat_tables(pieces)])


def seconds_for(names):
    start = time.process_time()
    for name in names:
        fingerprint(name)
    return time.process_time() - start


def variant(name, number):
    """With another function name too, so that no cache has seen any of it."""
    ends = [name.find(bracket, name.rfind(")::", 0, 40) + 1) for bracket in "<("]
    end = min((end for end in ends if end > 0), default=len(name))
    return f"{name[:end]}{number}{name[end:]}"


def run():
    note("loading the rules", f"{seconds_for(['cub::DeviceScanKernel<int>']) * 1e3:.0f} ms")
    shares, names = [], set()
    for file, expected in json.loads((CORPUS / "expected.json").read_text()).items():
        if (expected.get("kernel_count") or 0) <= 100 or file.startswith(NOT_A_FRAMEWORK):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            totals = totals_of(CORPUS / file, Path(scratch))
        names.update(total.name for total in totals)
        times = time_by_family(group_kernels(totals))
        shares.append(100 * (1 - times.get(UNKNOWN, 0) / sum(times.values())))
        target(file[-57:], shares[-1], "%", at_least=90)
    target(f"mean of {len(shares)} traces", statistics.mean(shares), "%", at_least=97)

    unseen = map(variant, itertools.cycle(sorted(names)), itertools.count())
    rounds = [seconds_for(list(itertools.islice(unseen, NAMES))) for _ in range(5)]
    target(f"{NAMES:,} distinct names, best of {len(rounds)}", min(rounds), " s", at_most=1)
    note("and the slowest round", f"{max(rounds):.2f} s")
    for length in (4096, 65536):
        awkward = [(start + piece * length)[:length] for start, piece in AWKWARD]
        slowest = max(seconds_for([name]) for name in awkward)
        note(f"slowest awkward name of {length:,} characters", f"{slowest * 1e3:.1f} ms")
