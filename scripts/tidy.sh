#!/usr/bin/env bash
# Runs clang-tidy in parallel, and skips a source if it was clean with the same text, headers,
# flags and configuration. A header is checked through a source that includes it.
# Usage: [JOBS=N] tidy.sh BUILD_FOLDER FILE...
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
build=$(realpath "${1:?usage: tidy.sh BUILD_FOLDER FILE...}")
shift
jobs=${JOBS:-$(nproc)}
cache=$root/.cache/clang-tidy
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$cache"
find "$cache" -type f -mtime +30 -delete

# Prints a hash of all that the verdict on a source depends on, or nothing if that is not known.
fingerprint() {
  local inputs
  inputs=$(awk -F '\t' -v source="$1" '$1 == source { print $2 }' "$scratch/inputs")
  [[ -n $inputs ]] || return 0
  {
    cat "$scratch/tool"
    clang-tidy-19 --dump-config "$1" --
    jq -r --arg file "$1" '.[] | select(.file == $file) | .command' "$build/compile_commands.json"
    xargs -d '\n' cat <<<"$inputs"
  } | sha256sum | cut -d ' ' -f 1
}

tidy() {
  local file=$1 key output options=()
  key=$(fingerprint "$file")
  if [[ -n $key && -e $cache/$key ]]; then
    touch "$cache/$key"
    return
  fi
  if [[ $file == "$root"/src/* ]]; then
    # The analyzer takes every release of a counted reference for the last, hence no NewDelete.
    # The bound on its search keeps it to a few seconds a file.
    options=('--checks=clang-analyzer-*,-clang-analyzer-optin.*,-clang-analyzer-cplusplus.NewDelete*'
      --extra-arg={-Xclang,-analyzer-config,-Xclang,max-nodes=20000})
  fi
  if ! output=$(clang-tidy-19 -p "$build" --quiet "${options[@]}" "$file" 2>&1); then
    grep -v 'warnings\? generated\.$' <<<"$output"
    return 1
  fi
  echo "clean: ${file#"$root"/}"
  # A file that was edited meanwhile has not been checked.
  if [[ -n $key && $key == "$(fingerprint "$file")" ]]; then
    touch "$cache/$key"
  fi
}

{
  clang-tidy-19 --version | grep version
  cat "${BASH_SOURCE[0]}"
} >"$scratch/tool"

# Lines of "source, tab, a file that it reads". A source that cannot be scanned has none, so it is
# never skipped, and clang-tidy says what is wrong with it.
{
  clang-scan-deps-19 -compilation-database "$build/compile_commands.json" -j "$jobs" \
    -format experimental-full 2>/dev/null || true
} | jq -r '."translation-units"[].commands[] | ."input-file" + "\t" + ."file-deps"[]' \
  >"$scratch/inputs"

realpath -e -- "$@" >"$scratch/wanted"
# The sources asked for; then, for each header that none of those reads, the first source that
# does, or failing that the header itself.
awk -F '\t' '
  NR == FNR { wanted[$0] = 1; if (/\.cpp$/) chosen[$0] = 1; next }
  $1 in wanted { covered[$2] = 1 }
  !($2 in reader) { reader[$2] = $1 }
  END {
    for (file in wanted)
      if (!(file in chosen) && !(file in covered)) chosen[file in reader ? reader[file] : file] = 1
    for (file in chosen) print file
  }' "$scratch/wanted" "$scratch/inputs" | sort >"$scratch/chosen"

export root build cache scratch
export -f fingerprint tidy
# shellcheck disable=SC2016 # The inner shell expands it.
xargs -r -d '\n' -n 1 -P "$jobs" bash -euo pipefail -c 'tidy "$1"' tidy <"$scratch/chosen"
