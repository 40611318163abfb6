cmake_minimum_required(VERSION 3.20)
project(aco LANGUAGES C CXX)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "aco runs on Linux only")
endif()

# Off for users: a newer compiler's new warning must not stop an install.
option(ACO_WERROR "Treat warnings as errors" OFF)
option(ACO_MANYLINUX "Build for a manylinux wheel, as `make wheel` does" OFF)
set(ACO_SANITIZE "" CACHE STRING "Build the native tests instead of the extension, with these sanitizers")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
# A library is one translation unit: parsing the same headers for each file took most of the build.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion $<$<BOOL:${ACO_WERROR}>:-Werror>)
if(ACO_SANITIZE)
  # Optimising instrumented code takes several times as long as the tests run.
  add_compile_options(-g1 -O0 -fsanitize=${ACO_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${ACO_SANITIZE})
endif()
if(ACO_MANYLINUX)
  include(cmake/manylinux/manylinux.cmake)
endif()
# -O3 is the slowest to compile, so it is kept for the hot path and for loops over records.
# Most of the rest waits for the kernel, and bindings only convert arguments.
function(optimise_less level)
  foreach(target IN LISTS ARGN)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:${level}>)
  endforeach()
endfunction()

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# Third-party headers come from the wheels in pyproject.toml's build requirements.
function(find_wheel_folder variable package)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
      "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()
find_wheel_folder(SIMDJSON simdjson)
find_wheel_folder(CUDA_WHEELS nvidia.cu13)

# All that does not need Python.
file(GLOB core_sources CONFIGURE_DEPENDS src/cpp/arrow/*.cpp src/cpp/base/*.cpp src/cpp/core/*/*.cpp)
file(GLOB collector_sources CONFIGURE_DEPENDS src/cpp/collectors/*/*.cpp)
list(FILTER collector_sources EXCLUDE REGEX "src/cpp/collectors/probes/[^/]*$")
if(ACO_SANITIZE)
  list(FILTER collector_sources EXCLUDE REGEX "src/cpp/collectors/telemetry/[^/]*$")
endif()
add_library(aco_collectors OBJECT ${collector_sources})
target_include_directories(aco_collectors PRIVATE src/cpp)
target_include_directories(aco_collectors SYSTEM PRIVATE ${CUDA_WHEELS}/include)
optimise_less(-O2 aco_collectors)
add_library(aco_core STATIC ${core_sources} $<TARGET_OBJECTS:aco_collectors>)
# Here a unit is a folder, so that the GPU hub links only the folders that it uses.
set_target_properties(aco_core aco_collectors PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS core_sources collector_sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME folder)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
endforeach()
target_include_directories(aco_core PUBLIC src/cpp)
target_link_libraries(aco_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# What aco-collect does with its clients' records.
file(GLOB engine_sources CONFIGURE_DEPENDS src/cpp/daemon/engine/*.cpp)
add_library(aco_engine STATIC EXCLUDE_FROM_ALL ${engine_sources})
target_link_libraries(aco_engine PUBLIC aco_core)

# The readers of JSON traces. Of simdjson's x86 kernels only AVX2 and the portable one are built.
file(GLOB trace_sources CONFIGURE_DEPENDS src/cpp/import/*/*.cpp src/cpp/export/*.cpp)
add_library(aco_traces STATIC EXCLUDE_FROM_ALL ${SIMDJSON}/simdjson.cpp ${trace_sources})
set_source_files_properties(${SIMDJSON}/simdjson.cpp PROPERTIES COMPILE_OPTIONS "-w;-g0")
target_compile_definitions(aco_traces PRIVATE
  SIMDJSON_IMPLEMENTATION_ICELAKE=0 SIMDJSON_IMPLEMENTATION_WESTMERE=0)
target_include_directories(aco_traces SYSTEM PRIVATE ${SIMDJSON})
target_link_libraries(aco_traces PUBLIC aco_core)

if(ACO_SANITIZE)
  target_compile_options(aco_traces PRIVATE -O1)
  add_subdirectory(tests/cpp)
  return()
endif()

add_subdirectory(src/cpp/gpu)

# The eBPF probes. Zig's wheel is the only clang with a BPF target that pip can install.
find_wheel_folder(ZIG ziglang)
set(bpf_object ${PROJECT_BINARY_DIR}/probes.bpf.o)
file(GLOB bpf_sources CONFIGURE_DEPENDS bpf/*)
add_custom_command(
  OUTPUT ${bpf_object}
  COMMAND ${CMAKE_COMMAND} -E env ZIG_GLOBAL_CACHE_DIR=${PROJECT_BINARY_DIR}/zig
    ZIG_LOCAL_CACHE_DIR=${PROJECT_BINARY_DIR}/zig
    ${ZIG}/zig cc -target bpfel-freestanding -mcpu=v3 -g -O2
    -fno-unwind-tables -fno-asynchronous-unwind-tables -ffile-prefix-map=${PROJECT_SOURCE_DIR}=.
    -Wall $<IF:$<BOOL:${ACO_WERROR}>,-Werror,-Wno-error>
    -c ${PROJECT_SOURCE_DIR}/bpf/probes.bpf.c -o ${bpf_object}
  DEPENDS ${bpf_sources} VERBATIM)
file(GLOB probe_sources CONFIGURE_DEPENDS src/cpp/collectors/probes/*.cpp)
add_library(aco_probes STATIC ${probe_sources})
target_include_directories(aco_probes PUBLIC bpf)
target_link_libraries(aco_probes PUBLIC aco_core)
file(GLOB probe_program_sources CONFIGURE_DEPENDS src/cpp/collectors/probes/program/*.cpp)
add_executable(aco-probes ${probe_program_sources})
set_source_files_properties(src/cpp/collectors/probes/program/object.cpp PROPERTIES
  OBJECT_DEPENDS ${bpf_object} COMPILE_DEFINITIONS ACO_BPF_OBJECT="${bpf_object}")
target_include_directories(aco-probes PRIVATE bpf)
target_link_libraries(aco-probes PRIVATE aco_core)
target_link_options(aco-probes PRIVATE LINKER:--as-needed)
install(TARGETS aco-probes DESTINATION aco)

# The stack sampler. One file is in C, since CPython's internal headers do not compile as C++.
file(GLOB stack_sources CONFIGURE_DEPENDS src/cpp/python/stacks/*.cpp src/cpp/python/stacks/*.c)
add_library(aco_stacks STATIC ${stack_sources})
set_target_properties(aco_stacks PROPERTIES C_VISIBILITY_PRESET hidden)
target_link_libraries(aco_stacks PUBLIC aco_core Python::Module)

find_package(pybind11 CONFIG REQUIRED)
file(GLOB binding_sources CONFIGURE_DEPENDS src/cpp/python/*.cpp)
list(FILTER binding_sources EXCLUDE REGEX "/(traces|engine)_module.cpp$")
pybind11_add_module(_native ${binding_sources})
target_link_libraries(_native PRIVATE aco_probes aco_stacks)
# Calls into libpython are on the hot path.
target_compile_options(_native PRIVATE -fno-plt)

pybind11_add_module(_traces NO_EXTRAS src/cpp/python/traces_module.cpp src/cpp/python/tables.cpp)
target_link_libraries(_traces PRIVATE aco_traces)

file(GLOB sampler_sources CONFIGURE_DEPENDS src/cpp/daemon/samplers/*.cpp)
add_library(aco_samplers STATIC ${sampler_sources})
target_link_libraries(aco_samplers PUBLIC aco_engine aco_probes)
pybind11_add_module(_engine NO_EXTRAS src/cpp/python/engine_module.cpp)
target_link_libraries(_engine PRIVATE aco_samplers)

optimise_less(-O2 aco_engine aco_samplers aco_probes aco-probes aco_stacks)
optimise_less(-O1 _engine)
install(TARGETS _native _traces _engine DESTINATION aco)

include(cmake/notices.cmake)
