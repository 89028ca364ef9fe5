#!/usr/bin/env bash
# Checks the structure that docs/architecture.md describes:
#   - a folder of src/ includes only itself and the folders before it in `layers`;
#   - only a transport's own folder and the registry include or name that transport;
#   - the two kinds of queue pair are independent of each other, and of endpoints;
#   - no folder of src/ holds more than 30 files;
#   - a public header includes only public and standard headers, unless it is in interop/;
#   - examples/ uses the public API alone, and cli/ the public API and src/util.
# Usage: check-layers.sh [PROJECT_FOLDER]
set -euo pipefail
cd "${1:-$(dirname "${BASH_SOURCE[0]}")/..}"

layers=(util runtime offload net memory descriptor ib transport connect endpoint qp worker ucx api dropin)
registry=src/transport/registry.cpp
max_files=30
declare -A rank
for index in "${!layers[@]}"; do
  rank[${layers[index]}]=$index
done

# Every folder of src/transport is a transport, except the link that injects faults into any of them.
declare -A is_transport=()
for folder in src/transport/*/; do
  name=$(basename "$folder")
  [[ ! -d $folder || $name == fault ]] || is_transport[$name]=1
done

violations=0
complain() {
  echo "$1: $2" >&2
  violations=$((violations + 1))
}

# Sets `target` to the project file that an include names, as the compiler would find it, or to
# nothing for any other header. A header of a layer counts even if it does not exist.
resolve() {
  local file=$1 opener=$2 header=$3
  if [[ $opener == '"' && -f ${file%/*}/$header ]]; then
    target=${file%/*}/$header
  elif [[ $header == verbline/* ]]; then
    target=include/$header
  elif [[ $header == */* && -n ${rank[${header%%/*}]-} || -f src/$header ]]; then
    target=src/$header
  else
    target=
  fi
  if [[ $target == *./* ]]; then
    target=$(realpath -ms --relative-to=. "$target")
  fi
}

check_library() {
  local place=$1 file=$2 from from_part to to_part
  case $target in
    '' | include/*) return ;;
    src/*) ;;
    *) complain "$place" "the library includes $target" && return ;;
  esac
  IFS=/ read -r _ from from_part _ <<<"$file"
  IFS=/ read -r _ to to_part _ <<<"$target"
  if [[ -z ${rank[$from]-} || -z ${rank[$to]-} ]]; then
    return # Reported once, as a stray.
  elif ((${rank[$to]} > ${rank[$from]})); then
    complain "$place" "$from includes $target, of a later layer"
  elif [[ $to == transport && -n ${is_transport[$to_part]-} && $file != "$registry" &&
    $from/$from_part != "$to/$to_part" ]]; then
    complain "$place" "it includes $target, of a transport"
  elif [[ $from == qp && ($to == endpoint || $to == connect) ]]; then
    complain "$place" "qp includes $target, which is for endpoints and handshakes"
  elif [[ $from == qp && $target == src/qp/*/* && $to_part != "$from_part" ]]; then
    complain "$place" "it includes $target, of one kind of queue pair"
  fi
}

check_public() {
  local place=$1 file=$2 header=$3 interop=include/verbline/interop
  if [[ -n $target && $target != include/* ]]; then
    complain "$place" "a public header includes $target, which is private"
  elif [[ $file == "$interop"/* ]]; then
    return
  elif [[ $target == "$interop"/* ]]; then
    complain "$place" "a public header includes $target, which users must opt in to"
  elif [[ -z $target && ! $header =~ ^[a-z_]+$ ]]; then
    complain "$place" "a public header includes $header, which is not standard"
  fi
}

check_user() {
  local place=$1 file=$2
  if [[ $file == cli/* && $target == src/util/* ]]; then
    return
  elif [[ -n $target && $target != "${file%%/*}"/* && $target != include/* ||
    $target == include/verbline/detail/* ]]; then
    complain "$place" "${file%%/*} includes $target, which is not public"
  fi
}

search() {
  grep -rnE --include='*.[ch]pp' --include='*.h' "$@"
}

while IFS=/ read -r _ layer rest; do
  if [[ -z ${rank[$layer]-} ]]; then
    complain "src/$layer${rest:+/$rest}" "it is in no layer"
  fi
done < <(find src -name '*.[ch]pp' -o -name '*.h')

while read -r count folder; do
  ((count <= max_files)) || complain "$folder" "it has $count files, and the limit is $max_files"
done < <(find src -type f -printf '%h\n' | sort | uniq -c)

# Usage: check_named PATTERN NAME FOLDER    Comments may name a transport.
check_named() {
  local file line text
  while IFS=: read -r file line text; do
    if [[ $file != "$3"/* && $file != "$registry" && ${text%%//*} =~ $1 ]]; then
      complain "$file:$line" "it names the transport $2"
    fi
  done < <(search "$1" src)
}

for name in "${!is_transport[@]}"; do
  check_named "\\b(Transport::$name\\b|$name::)" "$name" "src/transport/$name"
done
check_named '\bTransport::ucx\b' ucx src/ucx

directive='^[[:space:]]*#[[:space:]]*include[[:space:]]*([<"])([^>"]+)'
while IFS=: read -r file line text; do
  [[ $text =~ $directive ]]
  header=${BASH_REMATCH[2]}
  resolve "$file" "${BASH_REMATCH[1]}" "$header"
  case $file in
    src/*) check_library "$file:$line" "$file" ;;
    include/*) check_public "$file:$line" "$file" "$header" ;;
    *) check_user "$file:$line" "$file" ;;
  esac
done < <(search "$directive" src include cli examples)

while IFS=: read -r file line _; do
  complain "$file:$line" "${file%%/*} uses the namespace detail, which is not public"
done < <(search '\b(vl|verbline)::detail\b|(^|[^:_[:alnum:]])detail::' examples)

((violations == 0))
