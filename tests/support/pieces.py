"""A small session that is stored as a long one is: in many row groups."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq


def in_small_pieces(bundle, rows, is_shuffled=False):
    """A copy of the session beside it, with that many rows in each row group."""
    folder = Path(tempfile.mkdtemp(dir=bundle.path.parent))
    shutil.copytree(bundle.path, folder, dirs_exist_ok=True)
    for file in folder.rglob("*.parquet"):
        table = pq.read_table(file)
        if is_shuffled:
            table = table.take(np.random.default_rng(0).permutation(table.num_rows))
        pq.write_table(table, file, row_group_size=rows)
    return replace(bundle, path=folder)
