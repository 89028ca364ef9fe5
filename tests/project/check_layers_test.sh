#!/usr/bin/env bash
# Shows that the layer check passes what is allowed, and catches each kind of violation.
# Usage: check_layers_test.sh CHECK_SCRIPT
set -euo pipefail
check=$1
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT

add() {
  mkdir -p "$tree/${1%/*}"
  echo "$2" >>"$tree/$1"
}

add src/base/fd.hpp '#include <unistd.h>'
add src/base/fd.cpp '#include "fd.hpp"'
add src/engine/queue.hpp '#include "base/fd.hpp"'
add src/backends/tcp/link.hpp '#include "engine/queue.hpp"'
add src/backends/verbs/mlx5/mkey.cpp '#include "backends/verbs/device.hpp"'
add src/api/worker.hpp '#include "backends/tcp/link.hpp"'
add src/memory/keys.hpp '#include <vector>'
add include/verbline/worker.hpp '#include <memory>'
add include/verbline/worker.hpp '#include <verbline/detail/list.hpp>'
add include/verbline/interop/verbs.hpp '#include <infiniband/verbs.h>'
add cli/options.hpp '#include <CLI/CLI.hpp>'
add cli/main.cpp '#include "options.hpp"'
add examples/hello.cpp '#include <verbline/worker.hpp>'
"$check" "$tree"

# Usage: caught FILE LINE COMPLAINT
caught() {
  local output
  add "$1" "$2"
  if output=$("$check" "$tree" 2>&1) || [[ $output != "$1"*"$3"* ]]; then
    echo "expected '$3' for '$2' in $1, but the check said: $output" >&2
    exit 1
  fi
  rm "$tree/$1"
}

caught src/base/bad.cpp '#include "async/timer.hpp"' 'later layer'
caught src/base/bad.cpp '  # include <api/worker.hpp>' 'later layer'
caught src/base/bad.cpp '#include "../engine/queue.hpp"' 'later layer'
caught src/offload/bad.cpp '#include "memory/keys.hpp"' 'later layer'
caught src/protocol/bad.cpp '#include "ucx/peer.hpp"' 'later layer'
caught src/protocol/bad.cpp '#include "backends/tcp/link.hpp"' 'of a back end'
caught src/backends/shm/bad.cpp '#include "backends/tcp/link.hpp"' 'another back end'
caught src/api/bad.cpp '#include "../../cli/options.hpp"' 'the library includes'
caught src/misc/bad.cpp '#include <string>' 'in no layer'
caught include/verbline/bad.hpp '#include <fmt/core.h>' 'not standard'
caught include/verbline/bad.hpp '#include "base/fd.hpp"' 'private'
caught include/verbline/bad.hpp '#include <verbline/interop/verbs.hpp>' 'opt in'
caught cli/bad.cpp '#include "../src/base/fd.hpp"' 'not public'
caught cli/bad.cpp 'vl::detail::Hub* hub;' 'not public'
caught examples/bad.cpp '#include <verbline/detail/list.hpp>' 'not public'
