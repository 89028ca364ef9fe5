#!/usr/bin/env bash
# Runs clang-tidy in parallel, and skips a source if it was clean with the same text, headers,
# flags and configuration. A header is checked through a source that includes it.
#
# Most of its time goes on the standard headers, so it is first given several sources joined into
# one, with those headers precompiled. Unless that is clean, each is checked by itself, for the true
# verdict and the true lines.
# Usage: [JOBS=N] tidy.sh BUILD_FOLDER FILE...
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
build=$(realpath "${1:?usage: tidy.sh BUILD_FOLDER FILE...}")
shift
jobs=${JOBS:-$(nproc)}
cache=$root/.cache/clang-tidy
# Huge pages spare clang-tidy most of its page faults.
export GLIBC_TUNABLES=glibc.malloc.hugetlb=1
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
    awk -F '\t' -v source="$1" '$1 == source' "$scratch/commands"
    xargs -d '\n' cat <<<"$inputs"
  } | b2sum | cut -d ' ' -f 1
}

# Usage: run_tidy SOURCE ARGUMENT...    The source decides on the checks.
run_tidy() {
  local options=()
  if [[ $1 == "$root"/src/* ]]; then
    # The analyzer takes every release of a counted reference for the last, hence no NewDelete.
    # The bound on its search keeps it to a few seconds a file.
    options=('--checks=clang-analyzer-*,-clang-analyzer-optin.*,-clang-analyzer-cplusplus.NewDelete*'
      --extra-arg={-Xclang,-analyzer-config,-Xclang,max-nodes=20000})
  fi
  clang-tidy-22 --quiet "--config-file=$root/.clang-tidy" "${options[@]}" "${@:2}" 2>&1
}

# Prints sources as one. Each test, fuzzer and example of one file gets a namespace of its own, and
# an include that an earlier source has is dropped.
join_sources() {
  awk 'FNR == 1 { printf "%s", closing; closing = ""; ++part }
    FILENAME ~ /(_test|\/fuzz\/[^\/]*)\.cpp$/ { sub(/^namespace verbline::test/, "&::part" part) }
    FILENAME ~ /\/fuzz\/[^\/]*$/ {
      sub(/LLVMFuzzerTestOneInput/, "&" part)
      if (/^  /) gsub(/verbline::test::/, "&part" part "::")
    }
    FILENAME ~ /\/examples\/[^\/]*$/ {
      if (/^namespace \{/ && !closing) { print "namespace part" part " {"; closing = "}\n" }
      sub(/^int main/, "extern \"C\" &" part)
    }
    FILENAME ~ /\/package\/[^\/]*$/ { sub(/^int main/, "extern \"C\" &" part) }
    /^#include/ { if ($2 in first && first[$2] != part) next; first[$2] = part }
    { print }
    END { printf "%s", closing }' "$@"
}

# Checks sources of one folder and one kind of target as one.
are_clean_together() {
  local folder
  # The precompiled headers do not fit code without exceptions.
  ! grep -qE -- "^$1"$'\t.* -fno-exceptions' "$scratch/commands" || return 1
  folder=$(mktemp -d -p "$scratch")
  join_sources "$@" >"$folder/joined.cpp" || return 1
  jq --arg file "$1" --arg joined "$folder/joined.cpp" \
    '[first(.[] | select(.file == $file)) | .command |= (split($file) | join($joined)) | .file = $joined]' \
    "$build/compile_commands.json" >"$folder/compile_commands.json"
  # One source's names would shadow another's, and a renamed `main` need not return. The compilers
  # check for both. -O0 and -fPIC are the flags of the precompiled headers.
  run_tidy "$1" -p "$folder" --extra-arg={-Wno-shadow,-Wno-return-type,"-iquote${1%/*}"} \
    --extra-arg={-O0,-fPIC,-include-pch,"$scratch/standard.pch"} \
    "$folder/joined.cpp" >"$folder/output" && return
  echo "one by one: ${1#"$root"/} and the next $(($# - 1)): $(grep -m 1 -o 'error: .*' "$folder/output")"
  return 1
}

tidy() {
  local file output together=false status=0
  local -A keys=()
  for file; do
    output=$(fingerprint "$file")
    if [[ -n $output && -e $cache/$output ]]; then
      touch "$cache/$output"
    else
      keys[$file]=$output
    fi
  done
  ((${#keys[@]} < 2)) || ! are_clean_together "${!keys[@]}" || together=true
  for file in "${!keys[@]}"; do
    if ! $together && ! output=$(run_tidy "$file" -p "$build" "$file"); then
      grep -v 'warnings\? generated\.$' <<<"$output"
      status=1
      continue
    fi
    echo "clean: ${file#"$root"/}"
    # A file that was edited meanwhile has not been checked.
    if [[ -n ${keys[$file]} && ${keys[$file]} == "$(fingerprint "$file")" ]]; then
      touch "$cache/${keys[$file]}"
    fi
  done
  return "$status"
}

{
  clang-tidy-22 --version | grep version
  cat "${BASH_SOURCE[0]}" "$root/.clang-tidy"
} >"$scratch/tool"
jq -r '.[] | .file + "\t" + .command' "$build/compile_commands.json" >"$scratch/commands"

# Lines of "source, tab, a file that it reads". A source that cannot be scanned has none, so it is
# never skipped, and clang-tidy says what is wrong with it.
{
  clang-scan-deps-22 -compilation-database "$build/compile_commands.json" -j "$jobs" \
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

# Lines of up to sixteen files of one folder, one kind of target and as many definitions, with tabs
# between them. The tests of one program count as one folder.
jq -r '.[] | .file + "\t" + (.command | capture("CMakeFiles/(?<target>[^/]+)").target
  | sub("^(example|fuzz)_.*"; "program")) + (.command | [scan(" -D")] | length | tostring)' \
  "$build/compile_commands.json" >"$scratch/targets"
awk -F '\t' '
  NR == FNR { target[$1] = $2; next }
  { kind = $0; if (/\.cpp$/ && $0 in target) sub(/[^\/]*$/, target[$0], kind) }
  /_test\.cpp$/ && $0 in target { kind = target[$0] }
  { group = kind " " int((count[kind]++) / 16); files[group] = files[group] $0 "\t" }
  END { for (group in files) print files[group] }' "$scratch/targets" "$scratch/chosen" |
  sort >"$scratch/groups"

grep -oE '<[a-z_]+>' "$root/cmake/precompile.cmake" | sed 's/^/#include /' >"$scratch/standard.hpp"
clang++-22 -std=c++20 -fPIC -D_GLIBCXX_ASSERTIONS -fpch-instantiate-templates \
  "$scratch/standard.hpp" -o "$scratch/standard.pch"

export root build cache scratch
export -f fingerprint run_tidy join_sources are_clean_together tidy
# shellcheck disable=SC2016 # The inner shell expands it.
xargs -r -d '\n' -n 1 -P "$jobs" bash -euo pipefail -c \
  'IFS=$(printf "\t") read -ra files <<<"$1" && tidy "${files[@]}"' tidy <"$scratch/groups"
