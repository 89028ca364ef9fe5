#!/usr/bin/env bash
# Runs every static check, and fails if any does.
# Usage: lint.sh BUILD_FOLDER [FILE...]    Without files, it checks the whole project.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
build=$(realpath "${1:?usage: lint.sh BUILD_FOLDER [FILE...]}")
shift
if (($# > 0)); then
  list=$(realpath -e --relative-to="$root" -- "$@")
  cd "$root"
else
  cd "$root"
  list=$(find . \( -path ./build -o -path ./.git -o -path ./.cache \) -prune -o \
    -type f -printf '%P\n' | sort)
fi

code=()
python=()
python_source=()
shell=()
while IFS= read -r file; do
  if [[ $file == *.[ch]pp || $file == *.c ]]; then
    code+=("$file")
  elif [[ $file == *.py || $file == *.pyi ]]; then
    python+=("$file")
    [[ $file == tests/* ]] || python_source+=("$file")
  elif [[ $file == *.sh ]] || { [[ -x $file ]] && grep -qIE '^#!.*\b(ba)?sh$' "$file"; }; then
    shell+=("$file")
  fi
done <<<"$list"

failed=()
check() {
  echo "lint: $1"
  "${@:2}" || failed+=("$1")
}

check layers scripts/check-layers.sh
if ((${#shell[@]} > 0)); then
  check shellcheck shellcheck --external-sources --source-path=SCRIPTDIR "${shell[@]}"
fi
if ((${#python[@]} > 0)); then
  check ruff ruff check --quiet "${python[@]}"
  check ruff-format ruff format --quiet --diff "${python[@]}"
fi
if ((${#python_source[@]} > 0)); then
  check mypy mypy --no-error-summary "${python_source[@]}"
fi
if ((${#code[@]} > 0)); then
  check clang-format clang-format-19 --dry-run --Werror "${code[@]}"
  check clang-tidy scripts/tidy.sh "$build" "${code[@]}"
fi

if ((${#failed[@]} > 0)); then
  echo "lint: failed: ${failed[*]}" >&2
  exit 1
fi
echo "lint: clean"
