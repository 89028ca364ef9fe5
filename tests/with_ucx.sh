#!/usr/bin/env bash
# Builds the UCX component against the UCX in a folder, and runs its tests with that. It borrows
# build/release, where that takes a minute.
# Usage: with_ucx.sh PREFIX
set -euo pipefail
prefix=$(realpath "${1:?usage: with_ucx.sh PREFIX}")
cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/.."

build_with() {
  cmake --log-level=WARNING --preset release -U 'VERBLINE_UC[XP]_*' "$@" >/dev/null
  cmake --build build/release --target verbline_cli verbline_ucx_tests
}
trap build_with EXIT
build_with "-DVERBLINE_UCX_INCLUDE_DIR=$prefix/include"

build/release/bin/verbline info | grep 'UCX peers'
LD_LIBRARY_PATH=$prefix/lib ctest --preset release -R '^(UcpProgram|OverUcx|UcxExports|Cli\.ucx)\.'
