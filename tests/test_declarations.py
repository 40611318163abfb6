"""aco's own declarations of other projects' structures agree with those projects' headers."""

import re
import subprocess
from pathlib import Path

import pyarrow
import pytest
from support.programs import ROOT
from support.standins import rocm

SOURCES = ROOT / "src/cpp"
_ENUM = re.compile(r"^enum (\w*) ?: \w+ \{(.*?)\};", re.MULTILINE | re.DOTALL)
_ALIAS = re.compile(r"^using (\w+) =(.*?);", re.MULTILINE | re.DOTALL)
_RECORD = re.compile(
    r"^(// .* may be longer\.\n)?(?:struct|union) (\w+) \{([^}]*)\};", re.MULTILINE
)
# Those that Triton's copy of the headers lacks.
WHOLE_ROCM_ONLY = {"rocprofiler_buffer_tracing_memory_copy_record_t"}
ROCM_HEADERS = [
    *("agent", "buffer", "buffer_tracing", "callback_tracing", "external_correlation", "fwd"),
    *("internal_threading", "registration", "version", "hip/runtime_api_id", "marker/api_id"),
]
HIP_CHECKS = """
using Arguments = rocprofiler_hip_api_args_t;
#define NUMBER(name, number) static_assert(number == ROCPROFILER_HIP_RUNTIME_API_ID_##name);
#define AT(name, number, offset, place) NUMBER(name, number) static_assert(offset == place);
#define STREAM(name, number, offset) AT(name, number, offset, offsetof(Arguments, name.stream))
#define GRAPH(name, number, offset) AT(name, number, offset, offsetof(Arguments, name.graphExec))
constexpr size_t stream_in(const hipLaunchConfig_t*) { return offsetof(hipLaunchConfig_t, stream); }
constexpr size_t stream_in(const HIP_LAUNCH_CONFIG*) {
  return offsetof(HIP_LAUNCH_CONFIG, hStream);
}
#define CONFIG(name, number, offset) static_assert(offsetof(Arguments, name.config) == 0); \\
  AT(name, number, offset, stream_in(decltype(Arguments().name.config)()))
ACO_HIP_CALLS_WITH_A_STREAM(STREAM)
ACO_HIP_CALLS_WITH_A_GRAPH(GRAPH)
ACO_HIP_CALLS_WITH_A_CONFIG(CONFIG)
ACO_HIP_CALLS_ON_THE_NULL_STREAM(NUMBER)
using Call = rocprofiler_callback_tracing_hip_api_data_t;
static_assert(ours::kHipArgumentsOffset == offsetof(Call, args));
// The handles are numbers cast to a pointer, which is no constant.
#define hipStream_t uintptr_t
static_assert(ours::kLegacyStream == hipStreamLegacy);
static_assert(ours::kPerThreadStream == hipStreamPerThread);
static_assert(ROCPROFILER_VERSION_MAJOR == 1);
#define FUNCTION(name, ...) \\
  static_assert(std::is_same_v<decltype(rocprofiler_##name), rocprofiler_status_t(__VA_ARGS__)>);
ACO_ROCM_SUBSET_FUNCTIONS(FUNCTION)
"""
WHOLE_ROCM_CHECKS = """
ACO_ROCM_OTHER_FUNCTIONS(FUNCTION)
using StatusText = const char*(rocprofiler_status_t);
static_assert(std::is_same_v<decltype(rocprofiler_get_status_string), StatusText>);
"""


def fields_of(body):
    """Each field's name and type."""
    for line in filter(None, map(str.strip, body.split(";"))):
        if function := re.fullmatch(r"(.+) \(\*(\w+)\)(.+)", line):
            yield function[2], f"{function[1]} (*){function[3]}"
        else:
            kind, names, extent = re.fullmatch(r"(.+?) (\w+(?:, \w+)*)(\[\d+\])?", line).groups("")
            yield from ((name, kind + extent) for name in names.split(", ") if "unused" not in name)


def comparisons(header, left_out=()):
    """Conditions on what `header` declares in the namespace `ours`, and the owner globally."""
    for name, body in _ENUM.findall(header):
        if name:
            yield f"sizeof(ours::{name}) == sizeof({name})"
        for constant, value in re.findall(r"(\w+) = (\d+)", body):
            yield f"{constant} == {value}"
    for name, kind in _ALIAS.findall(header):
        yield f"std::is_same_v<{name}, {kind}>"
    records = _RECORD.findall(header)
    # Stand-ins for structures that have no name in the owner's header.
    unnamed = {name: body for _, name, body in records if name.startswith("Marker")}
    for is_partial, name, body in records:
        if name in unnamed or name in left_out:
            continue
        yield f"sizeof(ours::{name}) {'<=' if is_partial else '=='} sizeof({name})"
        for outer, outer_kind in fields_of(body):
            inner = [(f"{outer}.{n}", kind) for n, kind in fields_of(unnamed.get(outer_kind, ""))]
            for field, kind in inner or [(outer, outer_kind)]:
                yield f"offsetof(ours::{name}, {field}) == offsetof({name}, {field})"
                yield f"std::is_same_v<decltype(std::declval<{name}>().{field}), {kind}>"


def disagreements(lines, conditions, *flags):
    """The compiler's errors."""
    checks = [f"static_assert({condition});" for condition in conditions]
    standard = ["#include <cstddef>", "#include <utility>"]
    Path("check.cpp").write_text("\n".join([*standard, *lines, *checks, ""]))
    command = ["c++", "-std=c++17", "-fsyntax-only", "-w", "-I", SOURCES, *flags, "check.cpp"]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.stderr if result.returncode else None


def test_the_types_and_numbers_of_rocprofiler_sdk_are_amd_s():
    is_whole = (rocm.headers() / "rocprofiler-sdk/rocprofiler.h").exists()
    lines = [
        *(f"#include <rocprofiler-sdk/{name}.h>" for name in ROCM_HEADERS),
        *["#include <rocprofiler-sdk/rocprofiler.h>"] * is_whole,
        '#include "gpu/rocm/hip_arguments.hpp"',
        '#include "gpu/rocm/sdk.hpp"',
        "namespace ours = aco::gpu::rocm;",
        *(
            f"using {name} = {kind};"
            for name, kind in _ALIAS.findall((SOURCES / "gpu/rocm/sdk.hpp").read_text())
            if kind.strip() not in WHOLE_ROCM_ONLY
        ),
        HIP_CHECKS,
        *[WHOLE_ROCM_CHECKS] * is_whole,
    ]
    header = (SOURCES / "gpu/rocm/sdk_types.hpp").read_text()
    conditions = [*comparisons(header, () if is_whole else WHOLE_ROCM_ONLY)]
    assert len(conditions) > 200
    flags = ["-D__HIP_PLATFORM_AMD__", "-isystem", rocm.headers()]
    assert disagreements(lines, conditions, *flags) is None


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("", ""),
        ("length, null_count", "null_count, length"),
        ("int64_t flags", "uint64_t flags"),
        ("NULLABLE = 2", "NULLABLE = 1"),
        ("  void* private_data;\n", ""),
    ],
)
def test_the_structures_of_arrow_are_pyarrow_s_and_a_mistake_is_found(right, wrong):
    header = (SOURCES / "arrow/c_interface.hpp").read_text().replace(right, wrong)
    lines = [header, "namespace ours = aco;", "#include <arrow/c/abi.h>"]
    errors = disagreements(lines, comparisons(header), "-isystem", pyarrow.get_include())
    assert "static assertion failed" in errors if right else errors is None
