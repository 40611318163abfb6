#pragma once

// The numbers that rocprofiler-sdk 1.x gives to HIP's calls, and where it puts their arguments.
// tests/test_declarations.py compares every figure here with AMD's headers.

#include <cstddef>
#include <cstdint>

// clang-format off
// Each call's name, its number, and the offset of its stream among its arguments.
#define ACO_HIP_CALLS_WITH_A_STREAM(X)                                                             \
  X(hipLaunchKernel, 214, 48)                   X(hipLaunchKernel_spt, 419, 48)                    \
  X(hipExtLaunchKernel, 84, 48)                 X(hipModuleLaunchKernel, 308, 40)                  \
  X(hipExtModuleLaunchKernel, 388, 40)          X(hipHccModuleLaunchKernel, 389, 40)               \
  X(hipLaunchCooperativeKernel, 211, 48)        X(hipLaunchCooperativeKernel_spt, 418, 48)         \
  X(hipModuleLaunchCooperativeKernel, 306, 40)                                                     \
  X(hipGraphLaunch, 166, 8)                     X(hipGraphLaunch_spt, 420, 8)                      \
  X(hipMemcpyAsync, 268, 32)                    X(hipMemcpyAsync_spt, 402, 32)                     \
  X(hipMemcpyWithStream, 287, 32)               X(hipMemcpyPeerAsync, 283, 40)                     \
  X(hipMemcpy2DAsync, 261, 56)                  X(hipMemcpy3DAsync, 267, 8)                        \
  X(hipMemcpyDtoDAsync, 271, 24)                X(hipMemcpyDtoHAsync, 273, 24)                     \
  X(hipMemcpyHtoDAsync, 279, 24)                                                                   \
  X(hipMemcpyToSymbolAsync, 286, 40)            X(hipMemcpyFromSymbolAsync, 276, 40)               \
  X(hipMemsetAsync, 293, 24)                    X(hipMemsetAsync_spt, 397, 24)                     \
  X(hipMemset2DAsync, 290, 40)                  X(hipMemset3DAsync, 292, 64)                       \
  X(hipMemsetD8Async, 299, 24)                  X(hipMemsetD16Async, 295, 24)                      \
  X(hipMemsetD32Async, 297, 24)
// Their first argument points to a structure. The offset is that of the stream in it.
#define ACO_HIP_CALLS_WITH_A_CONFIG(X) X(hipLaunchKernelExC, 474, 32) X(hipDrvLaunchKernelEx, 475, 32)
// The offset is that of the graph.
#define ACO_HIP_CALLS_WITH_A_GRAPH(X) X(hipGraphLaunch, 166, 0) X(hipGraphLaunch_spt, 420, 0)
#define ACO_HIP_CALLS_ON_THE_NULL_STREAM(X)                                                        \
  X(hipMemcpy, 259) X(hipMemcpyDtoD, 270) X(hipMemcpyDtoH, 272) X(hipMemcpyHtoD, 278)              \
  X(hipMemset, 288)
// clang-format on

namespace aco::gpu::rocm {

// In the payload of a call's record.
constexpr size_t kHipArgumentsOffset = 8;
// The handles hipStreamLegacy and hipStreamPerThread.
constexpr uintptr_t kLegacyStream = 1, kPerThreadStream = 2;

}  // namespace aco::gpu::rocm
