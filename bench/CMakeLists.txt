file(GLOB sources CONFIGURE_DEPENDS scale/*.cpp)
add_executable(verbline_scale EXCLUDE_FROM_ALL ${sources} ../cli/child.cpp)
target_include_directories(verbline_scale
  PRIVATE ${PROJECT_SOURCE_DIR}/cli ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(verbline_scale PRIVATE verbline::verbline fmt::fmt)
verbline_warnings(verbline_scale)

# The user jobs, on Verbline and on UCP. Both programs link the same code for their buffers.
add_library(verbline_job_common OBJECT EXCLUDE_FROM_ALL jobs/job.cpp jobs/main.cpp)
verbline_warnings(verbline_job_common)
# A loop that crosses a cache line can run at half speed, so its place must not depend on the link.
target_compile_options(verbline_job_common PRIVATE -falign-loops=64)
add_executable(verbline_jobs EXCLUDE_FROM_ALL jobs/verbline_jobs.cpp)
target_link_libraries(verbline_jobs PRIVATE verbline_job_common verbline::verbline)
verbline_warnings(verbline_jobs)
if(VERBLINE_UCX)
  find_library(VERBLINE_UCP_LIBRARY ucp HINTS ${VERBLINE_UCX_INCLUDE_DIR}/../lib REQUIRED)
  find_library(VERBLINE_UCS_LIBRARY ucs HINTS ${VERBLINE_UCX_INCLUDE_DIR}/../lib REQUIRED)
  add_executable(ucp_jobs EXCLUDE_FROM_ALL jobs/ucp_jobs.cpp)
  target_include_directories(ucp_jobs SYSTEM PRIVATE ${VERBLINE_UCX_INCLUDE_DIR})
  target_link_libraries(ucp_jobs
    PRIVATE verbline_job_common ${VERBLINE_UCP_LIBRARY} ${VERBLINE_UCS_LIBRARY})
  verbline_warnings(ucp_jobs)
endif()
