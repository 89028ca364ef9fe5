# Precompiles the standard headers that nearly every source reads, which is a third of a build.
function(verbline_precompile target)
  target_precompile_headers(${target} PRIVATE
    <algorithm> <array> <atomic> <chrono> <coroutine> <deque> <filesystem> <functional> <map>
    <memory> <mutex> <optional> <span> <stop_token> <string> <unordered_map> <variant> <vector>
    ${ARGN})
endfunction()
