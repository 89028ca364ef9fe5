#!/usr/bin/env bash
# Installs the Python package as users do, in new virtual environments outside the checkout.
# Usage: python.sh WHEEL_FOLDER NEWER_PYTHON    That interpreter has the packages of the tests.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
wheels=$1
newer_python=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export VERBLINE_INTERFACES=lo

awk '/^```/ { if (inside) exit; inside = $0 == "```python"; next } inside' "$root/docs/python.md" >first.py

# Usage: check_installed ENVIRONMENT
check_installed() {
  [[ $(timeout 60 "$1/bin/python" first.py) == 499500.0 ]]
  timeout 60 "$1/bin/verbline" demo >/dev/null
  [[ $(timeout 60 "$1/bin/verbline" run -- ibv_devices) == *verbline* ]]
}

echo "python.sh: the wheel for Python 3.11"
/usr/bin/python3 -m venv wheel
wheel/bin/pip install -q numpy "$wheels"/*-cp311-*.whl
check_installed wheel
# Besides its own copies, the module may need only the runtimes of C and C++.
ldd wheel/lib/*/site-packages/verbline/{_native*.so,bin/verbline} | awk -v own="$scratch" '
  /=>/ && index($3, own) != 1 && $1 !~ /^lib(c|m|stdc\+\+|gcc_s|z)\.so/ { print "needs " $1; bad = 1 }
  END { exit bad }'

echo "python.sh: the abi3 wheel, with all tests"
"$newer_python" -m venv --system-site-packages abi3
abi3/bin/pip install -q "$wheels"/*-cp312-abi3-*.whl
check_installed abi3
abi3/bin/python -c 'import torch'
"$root/scripts/in-own-network" abi3/bin/python -m pytest -q "$root/tests/python"
"$root/scripts/in-own-network" env VERBLINE_TEST_TRANSPORTS=verbs abi3/bin/verbline run --as mlx5 -- \
  abi3/bin/python -m pytest -q "$root"/tests/python/test_{messages,cancellation,memory,buffers}.py

echo "python.sh: the last commit, from a git URL, with the extra for Dask"
/usr/bin/python3 -m venv git
git/bin/pip install -q "verbline[dask] @ git+file://localhost$root"
check_installed git
git/bin/python -c 'from distributed.comm.registry import get_backend; get_backend("verbline")'
