# For `make wheel`, whose compiler links against glibc 2.28.
#
# The C++ runtime of such a host is too old, so each binary carries its own and shows none of it. A
# program's other libraries then neither replace a part of it nor use one. The unwinder stays the
# host's, because a process must have only one.
add_link_options(-static-libstdc++ -shared-libgcc LINKER:--gc-sections
  LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
# pybind11 would otherwise pass exceptions through the translators of other modules, such as PyTorch's.
add_compile_definitions(PYBIND11_COMPILER_TYPE="aco$<TARGET_PROPERTY:NAME>")
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-include${CMAKE_CURRENT_LIST_DIR}/steady_waits.hpp>)
