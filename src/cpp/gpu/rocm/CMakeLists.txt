aco_gpu_library(aco_rocm)
target_link_libraries(aco_rocm PRIVATE aco_gpu)
