file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(native_tests ${test_sources})
target_link_libraries(native_tests PRIVATE aco_core)

# Built only on request: by `make fuzz`, and by tests/test_native.py.
add_executable(fuzz_json EXCLUDE_FROM_ALL fuzz/fuzz_json.cpp)
target_link_libraries(fuzz_json PRIVATE aco_traces)
add_executable(fuzz_protobuf EXCLUDE_FROM_ALL fuzz/fuzz_protobuf.cpp)
target_link_libraries(fuzz_protobuf PRIVATE aco_traces)

# Built only on request, by tests/daemon/engine/test_native.py.
add_executable(engine_tests EXCLUDE_FROM_ALL main.cpp engine/engine_test.cpp)
target_link_libraries(engine_tests PRIVATE aco_engine)
