#!/usr/bin/env bash
# Runs fuzzers: by default each for a fixed number of inputs from a fixed seed. With --seconds the
# seed is random, and what they learn is kept in BUILD_FOLDER/corpus. A failing input is saved in
# BUILD_FOLDER; give it to the fuzzer as its argument to run it again.
# Usage: run.sh BUILD_FOLDER [--seconds N] [NAME...]
set -euo pipefail
usage='usage: run.sh BUILD_FOLDER [--seconds N] [NAME...]'
build=$(realpath "${1:?$usage}")
shift
seconds=
if [[ ${1-} == --seconds ]]; then
  seconds=${2:?$usage}
  shift 2
fi
declare -A runs=([descriptor]=30000 [handshake]=8000 [frames]=4000 [queue_pair]=2000 [wqe]=100000)
(($# > 0)) || set -- "${!runs[@]}"
export VERBLINE_INTERFACES=lo VERBLINE_LOG=off

for name; do
  if [[ -z ${runs[$name]-} ]]; then
    echo "there is no fuzzer '$name'; the known ones are ${!runs[*]}" >&2
    exit 2
  fi
  effort=(-seed=1 "-runs=${runs[$name]}")
  if [[ -n $seconds ]]; then
    mkdir -p "$build/corpus/$name"
    effort=("-max_total_time=$seconds" "$build/corpus/$name")
  fi
  # No input this short may cost much memory or time.
  if ! "$build/bin/fuzz_$name" -max_len=1024 -len_control=0 -malloc_limit_mb=16 -timeout=30 \
    "-artifact_prefix=$build/$name-" "${effort[@]}" 2>"$build/$name.log"; then
    tail -n 100 "$build/$name.log" >&2
    exit 1
  fi
  echo "$name: $(grep DONE "$build/$name.log")"
done
