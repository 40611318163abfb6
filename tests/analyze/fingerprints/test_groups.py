import pyarrow as pa

from aco.analyze.fingerprints.groups import (
    group_kernel_rows,
    group_kernels,
    time_by_family,
    time_by_library,
)
from aco.arrays.columns import NameTotal
from aco.store.conform import conform

BEYOND_A_FLOAT = 2**53 + 1


def test_spellings_share_a_group_and_no_nanosecond_is_lost():
    groups = group_kernels(
        [
            NameTotal("mine", 1, 7),
            NameTotal("ampere_sgemm_128x64_nn", 2, 30),
            NameTotal("ampere_sgemm_128x64_nn.kd", 3, BEYOND_A_FLOAT),
            NameTotal("Cijk_Ailk_Bljk_SB_MT64x64x8", 4, 100),
        ]
    )
    assert [(group.names, group.calls, group.total_ns) for group in groups] == [
        (("ampere_sgemm_128x64_nn.kd", "ampere_sgemm_128x64_nn"), 5, BEYOND_A_FLOAT + 30),
        (("Cijk_Ailk_Bljk_SB_MT64x64x8",), 4, 100),
        (("mine",), 1, 7),
    ]
    assert time_by_family(groups) == {"gemm": BEYOND_A_FLOAT + 130, "unknown": 7}
    assert time_by_library(groups) == {"cublas": BEYOND_A_FLOAT + 30, "rocblas": 100, "unknown": 7}


def kernels(*rows):
    columns = ("name", "source", "op_type", "provider", "end_ns")
    pieces = [[dict(zip(columns, row, strict=True), start_ns=0)] for row in rows]
    return pa.concat_tables(conform("kernels", pa.Table.from_pylist(piece)) for piece in pieces)


def test_nodes_are_grouped_by_operator_and_real_kernels_by_their_own_names():
    groups = group_kernel_rows(
        kernels(
            ("conv1", "onnxruntime-node", "Conv", "CPUExecutionProvider", 50),
            ("conv2", "onnxruntime-node", "Conv", "CPUExecutionProvider", 40),
            ("conv2", "onnxruntime-node", "Conv", "CPUExecutionProvider", 40),
            ("conv1", "onnxruntime-node", "Conv", "DnnlExecutionProvider", 20),
            ("nchwToNhwcKernel", "onnxruntime", "Conv", "CUDAExecutionProvider", 5),
            ("mine", None, None, None, 1),
        )
    )
    assert (groups[0].names, groups[0].calls) == (("conv2", "conv1"), 3)
    assert time_by_family(groups) == {"convolution": 150, "copy": 5, "unknown": 1}
    assert time_by_library(groups) == {
        "onnxruntime_cpu": 130,
        "onednn": 20,
        "cudnn": 5,
        "unknown": 1,
    }


def test_no_kernels_make_no_groups():
    assert group_kernel_rows(conform("kernels", pa.table({}))) == []
