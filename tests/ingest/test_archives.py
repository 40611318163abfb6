import bz2
import gzip
import io
import lzma
import random
import tarfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pytest
from support.traces import EPOCH_US, imported, kernel, write_trace

from aco import AcoError
from aco.ingest import limits


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def trace(count=3):
    events = [kernel(f"k{random.Random(n).random()}", EPOCH_US + 9 * n, 5) for n in range(count)]
    return write_trace("source/trace.json", events).read_bytes()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return stream.getvalue()


def tarred(members, links=()):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        for name, target in links:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def padded_tar(padding):
    return gzip.compress(tarred({"empty": b""}) + padding)


def given(data, **options):
    Path("given").write_bytes(data)
    return imported("given", **options)


@pytest.mark.parametrize(
    "pack",
    [
        zstd,
        lzma.compress,
        bz2.compress,
        lambda data: zipped({"a/t.json.gz": gzip.compress(data), "__MACOSX/a/._t.json.gz": b"x"}),
        lambda data: zstd(tarred({"./t.json": data})),
        lambda data: zipped({"inner.tar.gz": gzip.compress(tarred({"t.json": data}))}),
    ],
)
def test_a_packed_trace_reads_as_the_trace(pack):
    summary = given(pack(trace())).summary()
    assert (summary.kernels.count, summary.kernels.total_ns) == (3, 15_000)
    assert not [each for each in summary.completeness.warnings if "left out" in each]


def test_no_member_is_written_outside_the_scratch_folder():
    (outside := Path("outside").absolute()).mkdir()
    data = trace()
    members = {"../../../../up.json": data, f"{outside}/absolute.json": data, "link/in.json": data}
    session = given(tarred(members, links=[("link", str(outside))]), keep_raw=True)
    assert session.summary().kernels.count == 3
    assert "as a link" in session.summary().completeness.warnings[0]
    left = {path.parts[0] for path in Path().rglob("*") if path.is_file()}
    assert left == {"given", "source", "sessions"}
    assert [path.name for path in Path("sessions").iterdir()] == [session.path.parent.name]


@pytest.mark.parametrize("pack", [zstd, lambda data: gzip.compress(tarred({"t.json": data}))])
def test_a_cut_off_file_gives_what_came_before(pack):
    packed = pack(trace(6000))
    summary = given(packed[: len(packed) * 3 // 4]).summary()
    assert 2000 < summary.kernels.count < 6000
    assert any("cut off" in warning for warning in summary.completeness.warnings)


@pytest.mark.parametrize(
    ("pack", "message"),
    [
        (lambda zeros: zipped({"a": zeros}), "200 times its size"),
        (
            lambda zeros: zipped({f"{n}.gz": gzip.compress(zeros[::4]) for n in range(4)}),
            "200 times",
        ),
        (lambda zeros: zstd(b"[" + zeros), "200 times its size"),
        (lambda zeros: zipped({str(n): b"" for n in range(10_001)}), "10,000 members"),
        (
            lambda zeros: zipped({"a.zip": zipped({"b.zip": zipped({"c.zip": zipped({})})})}),
            "levels",
        ),
        (lambda zeros: zipped({f"{n}.tgz": padded_tar(zeros[::4]) for n in range(4)}), "200 times"),
        (lambda zeros: zipped({"a": zeros[:9]}, zipfile.ZIP_BZIP2), "another method than deflate"),
        (
            lambda zeros: zipped({"a/" * 40 + "t.json": trace(), "b": b"x"}),
            "given/b is not a trace",
        ),
        (lambda zeros: zipped({}), "empty archive"),
        (lambda zeros: zipped({"t.json": trace()})[:-30], "cut off or damaged"),
        (lambda zeros: zipped({"notes.txt": b"hello"}), "given/notes.txt is not a trace"),
    ],
)
def test_a_refusal_names_its_cause(monkeypatch, pack, message):
    monkeypatch.setattr(limits, "FREE_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(AcoError, match=message):
        given(pack(bytes(3 << 20)))


@pytest.mark.parametrize("text", ["[]", '{"traceEvents": []}', " {}\n"])
def test_a_file_without_events_says_that_it_is_empty(text):
    with pytest.raises(AcoError, match="is empty"):
        given(text.encode())


def test_so_does_a_profile_in_which_nothing_ran():
    warnings = imported(write_trace("t.json", [])).summary().completeness.warnings
    assert "the trace is empty" in warnings[0]
