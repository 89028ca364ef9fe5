#!/usr/bin/env bash
# Checks who includes whom:
#   - a folder of src/ includes only itself and those before it in `layers`;
#   - a back end includes no other, and protocol includes none;
#   - a public header includes only public and standard headers, unless it is in interop/;
#   - cli/ and examples/ use the public API alone.
# Usage: check-layers.sh [PROJECT_FOLDER]
set -euo pipefail
cd "${1:-$(dirname "${BASH_SOURCE[0]}")/..}"

layers=(base async offload memory transport queues engine backends protocol ucx api)
declare -A rank
for index in "${!layers[@]}"; do
  rank[${layers[index]}]=$index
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
  local place=$1 file=$2 from from_backend to to_backend
  case $target in
    '' | include/*) return ;;
    src/*) ;;
    *) complain "$place" "the library includes $target" && return ;;
  esac
  IFS=/ read -r _ from from_backend _ <<<"$file"
  IFS=/ read -r _ to to_backend _ <<<"$target"
  if [[ -z ${rank[$from]-} || -z ${rank[$to]-} ]]; then
    return # Reported once, as a stray.
  elif ((${rank[$to]} > ${rank[$from]})); then
    complain "$place" "$from includes $target, of a later layer"
  elif [[ $to == backends && $from == protocol ]]; then
    complain "$place" "protocol includes $target, of a back end"
  elif [[ $to == backends && $from == backends && $to_backend != "$from_backend" ]]; then
    complain "$place" "$from_backend includes $target, of another back end"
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
  if [[ -n $target && $target != "${file%%/*}"/* && $target != include/* ||
    $target == include/verbline/detail/* ]]; then
    complain "$place" "${file%%/*} includes $target, which is not public"
  fi
}

search() {
  grep -rnE --include='*.[ch]pp' --include='*.h' "$@"
}

while IFS=/ read -r _ layer rest; do
  if [[ -z ${rank[$layer]-} || $layer == backends && $rest != */* ]]; then
    complain "src/$layer${rest:+/$rest}" "it is in no layer"
  fi
done < <(find src -name '*.[ch]pp' -o -name '*.h')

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
done < <(search '\b(vl|verbline)::detail\b|(^|[^:_[:alnum:]])detail::' cli examples)

((violations == 0))
