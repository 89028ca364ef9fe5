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

add src/util/fd.hpp '#include <unistd.h>'
add src/util/fd.cpp '#include "fd.hpp"'
add src/transport/link.hpp '#include "util/fd.hpp"'
add src/transport/tcp/link.hpp '#include "transport/link.hpp"'
add src/transport/tcp/link.hpp 'Transport id = Transport::tcp;'
add src/transport/registry.cpp '#include "transport/tcp/link.hpp"'
add src/transport/registry.cpp 'auto make = tcp::make_provider;'
add src/ib/mlx5/mkey.cpp '#include "ib/context.hpp"'
add src/connect/manager.cpp '#include "transport/fault/link.hpp"'
add src/connect/manager.cpp 'int port;  // As for Transport::tcp.'
add src/transport/fault/link.hpp '#include "transport/link.hpp"'
add src/qp/soft/queue.hpp '#include "qp/qp.hpp"'
add src/worker/core.hpp '#include "qp/soft/queue.hpp"'
add src/memory/keys.hpp '#include <vector>'
add include/verbline/worker.hpp '#include <memory>'
add include/verbline/worker.hpp '#include <verbline/detail/list.hpp>'
add include/verbline/interop/verbs.hpp '#include <infiniband/verbs.h>'
add cli/options.hpp '#include <CLI/CLI.hpp>'
add cli/main.cpp '#include "options.hpp"'
add cli/main.cpp '#include "util/fd.hpp"'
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

caught src/util/bad.cpp '#include "runtime/timer.hpp"' 'later layer'
caught src/util/bad.cpp '  # include <api/worker.hpp>' 'later layer'
caught src/util/bad.cpp '#include "../qp/soft/queue.hpp"' 'later layer'
caught src/offload/bad.cpp '#include "memory/keys.hpp"' 'later layer'
caught src/endpoint/bad.cpp '#include "ucx/peer.hpp"' 'later layer'
caught src/endpoint/bad.cpp '#include "transport/tcp/link.hpp"' 'of a transport'
caught src/transport/bad.cpp '#include "transport/tcp/link.hpp"' 'of a transport'
caught src/transport/shm/bad.cpp '#include "transport/tcp/link.hpp"' 'of a transport'
caught src/connect/bad.cpp 'bool is = kind == Transport::tcp;' 'names the transport tcp'
caught src/connect/bad.cpp 'tcp::Link link;' 'names the transport tcp'
caught src/endpoint/bad.cpp 'bool is = kind == Transport::ucx;' 'names the transport ucx'
caught src/qp/bad.cpp '#include "endpoint/frames.hpp"' 'for endpoints'
caught src/qp/bad.cpp '#include "qp/soft/queue.hpp"' 'one kind of queue pair'
caught src/qp/hw/bad.cpp '#include "qp/soft/queue.hpp"' 'one kind of queue pair'
caught src/api/bad.cpp '#include "../../cli/options.hpp"' 'the library includes'
caught src/misc/bad.cpp '#include <string>' 'in no layer'
caught include/verbline/bad.hpp '#include <fmt/core.h>' 'not standard'
caught include/verbline/bad.hpp '#include "util/fd.hpp"' 'private'
caught include/verbline/bad.hpp '#include <verbline/interop/verbs.hpp>' 'opt in'
caught cli/bad.cpp '#include "../src/transport/link.hpp"' 'not public'
caught examples/bad.cpp '#include "util/fd.hpp"' 'not public'
caught examples/bad.cpp 'vl::detail::Loop* loop;' 'not public'
caught examples/bad.cpp '#include <verbline/detail/list.hpp>' 'not public'

for number in {1..31}; do
  add "src/net/file$number.cpp" ''
done
if output=$("$check" "$tree" 2>&1) || [[ $output != 'src/net: it has 31 files'* ]]; then
  echo "expected a complaint about 31 files in one folder, but the check said: $output" >&2
  exit 1
fi
