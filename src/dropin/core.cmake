# The core: the library's own objects without the back ends for RDMA devices and UCX, and the verbs
# interface on top of them. It exports one symbol, so it can share a process with any other copy of
# Verbline. Its C++ runtime is static, because the program may have loaded an older one.
file(GLOB sources CONFIGURE_DEPENDS *.cpp device/*.cpp verbs/*.cpp mlx5/*.cpp cm/*.cpp)
verbline_library(verbline_device MODULE ${sources} $<TARGET_OBJECTS:verbline>
  $<TARGET_OBJECTS:verbline_without_verbs> $<TARGET_OBJECTS:verbline_without_ucx>)
set_target_properties(verbline_device PROPERTIES OUTPUT_NAME verbline-device DEFINE_SYMBOL ""
  UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(verbline_device SYSTEM PRIVATE ${verbline_rdma_INCLUDE_DIRS})
# The verbs ABI gives one object several types, such as ibv_cq and ibv_cq_ex.
target_compile_options(verbline_device PRIVATE -fno-strict-aliasing)
file(CONFIGURE OUTPUT core.map CONTENT "{ global: verbline_core_api; local: *; };\n")
target_link_options(verbline_device PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/core.map LINKER:-z,nodelete
  LINKER:--wrap=pthread_atfork)
if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
  target_link_options(verbline_device PRIVATE -static-libstdc++ LINKER:-z,defs)
endif()
target_link_libraries(verbline_device PRIVATE ${CMAKE_DL_LIBS})
