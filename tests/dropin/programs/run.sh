#!/usr/bin/env bash
# Runs the cases in cases/*.sh: other projects' programs under an installed `verbline run`.
# Usage: run.sh BUILD_FOLDER CONDA_FOLDER [--quick] [PATTERN]
#
# It needs root only to prepare. The programs run as `nobody`, in network namespaces of their own:
# `first` has 192.0.2.1 and 2001:db8::1, and `second` the next two. Nothing else can be reached.
set -euo pipefail

usage='usage: run.sh BUILD_FOLDER CONDA_FOLDER [--quick] [PATTERN]'
if [[ ${VERBLINE_TEST_ISOLATED-} != 1 ]]; then
  VERBLINE_TEST_ISOLATED=1 exec unshare --net --mount "${BASH_SOURCE[0]}" "$@"
fi
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
build=$(realpath "${1:?$usage}")
conda_folder=$(realpath "${2:?$usage}")
shift 2
export is_quick=false
if [[ ${1-} == --quick ]]; then
  is_quick=true
  shift
fi
pattern=${1-*}

# `nobody` may not be able to read the checkout, so all that the programs need goes into /run.
mount -t tmpfs -o mode=755 tmpfs /run
export conda=/run/conda scripts=/run/scripts TMPDIR=/run/tmp
umask 022
mkdir "$conda"
mkdir -m 1777 "$TMPDIR"
mount --bind "$conda_folder" "$conda"
cp -r --no-preserve=mode "$here" "$scripts"
cmake --install "$build" --prefix /run/verbline >/dev/null

ip netns add first
ip netns add second
ip link add eth0 netns first type veth peer name eth0 netns second
number=1
for host in first second; do
  ip -n "$host" address add "192.0.2.$number/24" dev eth0
  ip -n "$host" address add "2001:db8::$((number++))/64" dev eth0 nodad
  ip -n "$host" link set eth0 addrgenmode none up
  ip -n "$host" link set lo up
done

failed=()
ran=0
for cases in "$here"/cases/*.sh; do
  while read -r function; do
    name=$(basename "$cases" .sh).${function#test_}
    # shellcheck disable=SC2053 # It is a pattern.
    [[ $name == $pattern ]] || continue
    ran=$((ran + 1)) start=$SECONDS
    if VERBLINE_TEST_VERBS=lo,eth0 timeout 600 ip netns exec first \
      bash "$here/../../cli/run_case.sh" /run/verbline/bin/verbline /bin/false "$cases" \
      "$function" </dev/null; then
      echo "[       OK ] $name ($((SECONDS - start)) s)"
    else
      echo "[  FAILED  ] $name"
      failed+=("$name")
    fi
  done < <(grep -oE '^test_[a-z0-9_]+' "$cases")
done

echo "$ran tests"
if ((ran == 0 || ${#failed[@]} > 0)); then
  echo "FAILED: ${failed[*]-no test has that name}" >&2
  exit 1
fi
