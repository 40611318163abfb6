# What NOTICE lists, in its owners' own words.
set(notices ${PROJECT_BINARY_DIR}/THIRD_PARTY_NOTICES.txt)
execute_process(
  COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/notices.py ${notices}
    ${SIMDJSON}/simdjson.h ${SIMDJSON}/simdjson.cpp
    ${CUDA_WHEELS}/include/nvtx3/nvToolsExt.h
    ${CUDA_WHEELS}/include/cuda.h ${CUDA_WHEELS}/include/cupti.h ${CUDA_WHEELS}/include/nvml.h
  COMMAND_ERROR_IS_FATAL ANY)
install(FILES ${notices} DESTINATION aco)
