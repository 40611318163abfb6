"""Writes a session's results as files, for readers without aco."""

from contextlib import suppress
from pathlib import Path

from aco.analyze.cases import with_case_column
from aco.analyze.fingerprints.groups import as_rows
from aco.analyze.summary import SCHEMA_VERSION, Summary, analyze
from aco.api.saved_summary import save_summary
from aco.errors import AcoError
from aco.govern.fleet.describe import describe
from aco.store.bundle import Bundle, writing_tables
from aco.store.documents import indented
from aco.store.files import write_json, write_text
from aco.store.lake.saved_entry import ENTRY_FILE, saved_form
from aco.store.metadata import BOTTLENECK_FILE, PARTITION_FILE
from aco.store.saved import Saved

_PARTITION_KEYS = ("name", "model", "inferences", "pfi", "partitions", "fallbacks")


def write_results(folder: Path, bundle: Bundle, saved: Saved | None) -> Summary:
    analysis = analyze(bundle)
    document = analysis.summary.to_dict()
    text = indented(document)
    with writing_tables(folder) as writer:
        for case, groups in analysis.groups.items():
            writer.append("kernel_groups", as_rows(groups, case))
        for rows in analysis.chain.rows() if analysis.chain else ():
            writer.append("op_to_kernel_map", with_case_column(bundle, rows))
    if graphs := (document["attribution"] or {}).get("graphs"):
        cases = [{key: graph[key] for key in _PARTITION_KEYS} for graph in graphs]
        write_json(folder / PARTITION_FILE, {"schema_version": SCHEMA_VERSION, "cases": cases})
    write_text(folder / "metrics/inference_summary.json", text + "\n")
    write_json(folder / "metrics/derived_metrics.json", document["metrics"])
    if roofline := document["roofline"]:
        write_json(folder / "metrics/roofline.json", {"schema_version": SCHEMA_VERSION} | roofline)
    write_json(folder / BOTTLENECK_FILE, document["bottleneck"])
    # The session can be shown without its index entry. A lake then reports it as skipped.
    with suppress(AcoError):
        write_text(folder / ENTRY_FILE, saved_form(folder, describe(bundle, str(folder))))
    if saved:
        save_summary(saved, analysis.summary, text)
    return analysis.summary
