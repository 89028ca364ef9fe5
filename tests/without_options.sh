#!/usr/bin/env bash
# Checks a build without the verbs back end and UCX. It borrows build/release, where that takes seconds.
set -euo pipefail
cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/.."
export VERBLINE_INTERFACES=lo
command=build/release/bin/verbline

build_with() {
  cmake --log-level=WARNING --preset release "-DVERBLINE_VERBS=$1" "-DVERBLINE_UCX=$1" >/dev/null
  cmake --build build/release --target verbline_cli
}
trap 'build_with ON' EXIT
build_with OFF

libraries=$(ldd "$command")
if grep -E 'libibverbs|librdmacm|libmlx5' <<<"$libraries"; then
  echo 'FAILED: the command still needs rdma-core' >&2
  exit 1
fi
"$command" info | grep -E 'verbs +unsupported +this build has no verbs back end'
"$command" info | grep -E 'UCX peers +unsupported +this build has no UCX component'
refusal=$(! "$command" echo ucx://127.0.0.1:0 2>&1)
grep 'has no UCX component' <<<"$refusal"
"$command" demo
