#!/usr/bin/env bash
# Checks that a program built against an rdma-core can be loaded with the facades: they must have its
# symbol versions, its public symbols, and the one private symbol that its tools import. Also checks
# that the preloaded libraries need only libc.
# Usage: symbols_test.sh FACADE_FOLDER RDMA_CORE_LIB_FOLDER
set -euo pipefail
export LC_ALL=C

usage='usage: symbols_test.sh FACADE_FOLDER RDMA_CORE_LIB_FOLDER'
facades=${1:?$usage}
rdma_core=${2:?$usage}
failures=0

# Usage: expect_none PROBLEM LINES
expect_none() {
  if [[ $2 ]]; then
    echo "FAILED: $1: $(paste -sd ' ' <<<"$2")" >&2
    failures=$((failures + 1))
  fi
}

# Prints a line for each symbol: NAME@@VERSION for a default version, and NAME@VERSION for another.
symbols_of() { nm --dynamic --defined-only --with-symbol-versions "$1" | awk '$2 != "A" { print $3 }'; }
versions_of() { readelf --version-info "$1" | awk '/Index:.*Name:/ { print $NF }'; }

# Usage: missing WANTED_LINES PRESENT_LINES
missing() { comm -23 <(sort -u <<<"$1") <(sort -u <<<"$2"); }

[[ -e $rdma_core/libibverbs.so.1 ]] || expect_none "$rdma_core lacks" libibverbs.so.1
for name in ibverbs mlx5 efa mlx4 hns mana ionic; do
  file=lib$name.so.1
  exported=$(symbols_of "$facades/$file")
  [[ $facades/lib$name.so -ef $facades/$file ]] || expect_none "$file has no link" "lib$name.so"
  # Older releases have fewer libraries.
  [[ -e $rdma_core/$file ]] || continue
  real=$(symbols_of "$rdma_core/$file")
  public=$(grep @@ <<<"$real" | grep -v _PRIVATE_)
  expect_none "$file lacks symbols" "$(missing "$public" "$exported")"
  expect_none "$file lacks versions" \
    "$(missing "$(versions_of "$rdma_core/$file")" "$(versions_of "$facades/$file")")"
  if [[ $name == ibverbs ]]; then
    private=$(grep '^ibv_query_gid_type@' <<<"$real")
    expect_none "$file lacks a private symbol" "$(missing "${private//@@/@}" "${exported//@@/@}")"
  fi
  echo "$file: checked $(wc -l <<<"$public") public symbols"
done

for library in "$facades"/lib*.so.1 "$facades"/libverbline-{shim,audit}.so; do
  needed=$(readelf --dynamic "$library" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p')
  expect_none "${library##*/} needs more than libc" \
    "$(grep -vE '^(libc\.so|libdl\.so|ld-linux|ld64\.so)' <<<"$needed" || true)"
done

((failures == 0))
