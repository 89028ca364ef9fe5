#!/usr/bin/env bash
# Shows that the first cpp block of a page is the example that the build compiles.
# Usage: readme_test.sh PAGE EXAMPLE
set -euo pipefail
awk 'inside && /^```/ { exit } inside; /^```cpp$/ { inside = 1 }' "$1" | diff -u "$2" -
