#!/usr/bin/env bash
# Compiles each public header by itself, and checks that verbline.hpp includes them.
# Usage, in the checkout: headers_test.sh COMPILER FLAG...
set -euo pipefail
shopt -s failglob

status=0
for header in include/verbline/*.hpp include/verbline/interop/*.hpp; do
  line="#include <${header#include/}>"
  "$@" -fsyntax-only -x c++ - <<<"$line" || status=1
  if [[ $header != */verbline.hpp && $header != */interop/* ]] &&
    ! grep -qxF "$line" include/verbline/verbline.hpp; then
    echo "verbline.hpp lacks: $line" >&2
    status=1
  fi
done
exit "$status"
