#!/usr/bin/env bash
# Runs one function of a suite in an empty folder, and gives it the words below to work with.
# Usage: run_case.sh VERBLINE PEER SUITE FUNCTION [TRANSPORT]
set -Eeuo pipefail

verbline_program=$(realpath "$1")
peer_program=$(realpath "$2")
suite=$(realpath "$3")
export transport=${5-}
export VERBLINE_INTERFACES=${VERBLINE_TEST_VERBS-lo} UCX_NET_DEVICES=lo LC_ALL=C
unset VERBLINE_TRANSPORTS VERBLINE_LOG VERBLINE_DIRECT VERBLINE_ENCRYPTION
unset VERBLINE_TCP_PORT VERBLINE_ADVERTISE

scratch=$(mktemp -d)
logs=$scratch/logs
mkdir "$logs" "$scratch/work"
declare -A pids=()

clean_up() {
  local status=$?
  if ((${#pids[@]} > 0)); then
    { kill -KILL "${pids[@]}" && wait "${pids[@]}"; } 2>/dev/null || true
  fi
  if ((status != 0)); then
    tail -v -c 8000 "$logs"/* >&2 || true
  fi
  rm -rf "$scratch"
}
trap clean_up EXIT
trap 'fail "it was terminated, as at a time limit"' TERM
trap 'echo "FAILED at ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND" >&2' ERR

fail() {
  local frame
  echo "FAILED: $*" >&2
  for ((frame = 1; frame < ${#FUNCNAME[@]} - 1; frame++)); do
    echo "  in ${FUNCNAME[frame]}, ${BASH_SOURCE[frame]##*/}:${BASH_LINENO[frame - 1]}" >&2
  done
  exit 1
}

# Programs. Each replaces its shell, so that `start` knows its pid; use them through `start`.

verbline() { exec "$verbline_program" "$@"; }
peer() { exec "$peer_program" "$@"; }

# Usage: over COMMAND ARGUMENT...    A command of verbline, on this case's transport.
over() { verbline "$@" --transport "$transport"; }

# Usage: into FILE PROGRAM...    and likewise for the other redirections.
into() { "${@:2}" >"$1"; }
from() { "${@:2}" <"$1"; }
without_stdout() { "$@" >&-; }

# With standard output on a pipe whose reader has gone.
into_broken_pipe() {
  local pipe=$scratch/broken.$BASHPID
  mkfifo "$pipe"
  # shellcheck disable=SC2094 # The reader is there only so that the writer can open the pipe.
  "$@" 9<>"$pipe" >"$pipe" 9<&-
}

# Usage: with_room KIB PROGRAM...    No file may grow past that, as on a disk that fills up.
with_room() {
  ulimit -f "$1"
  "${@:2}"
}

# Processes

# Usage: start NAME PROGRAM...
start() {
  : >"$logs/$1.out"
  : >"$logs/$1.err"
  "${@:2}" >>"$logs/$1.out" 2>>"$logs/$1.err" &
  pids[$1]=$!
}

pid_of() { echo "${pids[$1]}"; }
stdout_of() { cat "$logs/$1.out"; }
stderr_of() { cat "$logs/$1.err"; }

# Usage: ends NAME STATUS
ends() {
  local status=0
  wait "${pids[$1]}" 2>/dev/null || status=$?
  unset "pids[$1]"
  ((status == $2)) || fail "$1 ended with status $status, not $2"
}

# Usage: kills NAME [SIGNAL]    It must have been alive.
kills() {
  kill "-${2-KILL}" "${pids[$1]}"
  ends "$1" $((128 + $(kill -l "${2-KILL}")))
}

# Usage: await CONDITION...
await() {
  local deadline=$((SECONDS + 60))
  until "$@"; do
    ((SECONDS < deadline)) || fail "waited in vain for: $*"
    sleep 0.005
  done
}

# Usage: await_line NAME out|err PATTERN
await_line() { await grep -qE -- "$3" "$logs/$1.$2"; }

has_socket() { [[ -n $(find "/proc/${pids[$1]}/fd" -lname 'socket:*' 2>/dev/null) ]]; }
is_stopped() { grep -q '^State:.T' "/proc/${pids[$1]}/status"; }

freeze() {
  kill -STOP "${pids[$1]}"
  await is_stopped "$1"
}
thaw() { kill -CONT "${pids[$1]}"; }

# Usage: listen NAME PROGRAM...    Sets `address` to where it listens.
listen() {
  start "$@"
  await_line "$1" out '^listening on .*:[0-9]+$'
  address=$(sed 's/^listening on //' "$logs/$1.out")
  export address
}

# Usage: expose [WRAPPER...] -- OPTION...    Starts `owner`, and waits for its grant.vl.
expose() {
  local wrapper=()
  while [[ $1 != -- ]]; do
    wrapper+=("$1")
    shift
  done
  rm -f grant.vl
  start owner "${wrapper[@]}" verbline expose --descriptor grant.vl "${@:2}"
  await_line owner err '; waiting for a '
}

# Checks

# Usage: matches TEXT PATTERN
matches() { [[ $1 =~ $2 ]] || fail "'$1' does not match '$2'"; }

# Usage: succeeds PROGRAM...    It must give no message. Sets `output`.
succeeds() {
  start last "$@"
  ends last 0
  matches "$(stderr_of last)" '^$'
  output=$(stdout_of last)
  export output
}

# Usage: ends_saying NAME STATUS PATTERN    With one line, besides what `expose` says at its start.
ends_saying() {
  local said
  ends "$1" "$2"
  said=$(sed '1{/^verbline: granted /d}' "$logs/$1.err")
  matches "$said" $'^verbline: [^\n]+$'
  matches "$said" "$3"
}

# Usage: fails STATUS PATTERN PROGRAM...    It must print no result.
fails() {
  start last "${@:3}"
  ends_saying last "$1" "$2"
  matches "$(stdout_of last)" '^$'
}

# Usage: only_files NAME...    In alphabetical order, hidden ones included.
only_files() {
  local found
  found=$(find . -mindepth 1 -printf '%P\n' | sort | paste -sd ' ')
  [[ $found == "$*" ]] || fail "the folder holds '$found', not '$*'"
}

# Usage: json_holds FILTER [JQ_OPTION...]    About `output`, which must be one object.
json_holds() {
  jq -es "${@:2}" "length == 1 and (.[0] | $1)" <<<"$output" >/dev/null || fail "untrue: $1"
}

# Usage: random_file NAME SIZE
random_file() { head -c "$2" /dev/urandom >"$1"; }

cd "$scratch/work"
# shellcheck source=/dev/null
source "$suite"
"$4"
