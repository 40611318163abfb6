"""rocprof-compute's description of the host, sysinfo.csv. rocprof.py reads its pmc_perf.csv."""

import pyarrow as pa

from aco.ingest.input_file import InputFile
from aco.ingest.reading import Format, Reading
from aco.ingest.text.csv import Dialect, find_header, keys_of, read_rows
from aco.store.conform import constant

_DIALECT = Dialect(lambda labels: keys_of(labels) >= {"workloadname", "gpuarch", "cupergpu"})


def _read(file: InputFile, reading: Reading) -> None:
    for rows in read_rows(reading, _DIALECT):
        # It does not number the GPU, so the description goes to those that ran the kernels.
        columns = {
            "vendor": constant("amd", rows.count),
            "name": rows.text("gpumodel"),
            "architecture": rows.text("gpuarch"),
            "compute_units": rows.identifiers("cupergpu"),
            "warp_size": rows.identifiers("wavesize"),
            "max_sclk_mhz": rows.identifiers("maxsclk"),
        }
        reading.add_any("devices", pa.table(columns))


FORMATS = [
    Format(
        "rocprof-compute-sysinfo",
        "rocprof",
        lambda file: find_header(file, _DIALECT) is not None,
        _read,
        run_name=lambda name: "pmc_perf",
    )
]
