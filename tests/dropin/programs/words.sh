# shellcheck shell=bash disable=SC2154 # run.sh and run_case.sh set the variables.
# What the cases share, besides the words of run_case.sh.

chmod 755 "$scratch"
chmod 1777 .
export HOME=$PWD
unset VERBLINE_RUN_{AS,LINK,COUNTERS,KEY,PORT,FAULTS,QUIRKS,DEVX_FLAG}

# A case may set these for one command.
server_address=192.0.2.1
client_host=first
user=65534

# Usage: on HOST NAME PROGRAM...    Runs it on the device, with its counters in NAME.counters.
on() {
  exec ip netns exec "$1" setpriv --reuid "$user" --regid "$user" --clear-groups \
    "$verbline_program" run --counters "$PWD/$2.counters" -- "${@:3}"
}

# Usage: count FULL QUICK
count() { if $is_quick; then echo "$2"; else echo "$1"; fi; }

# Usage: has_listener tcp|cm PORT
has_listener() {
  if [[ $1 == tcp ]]; then
    [[ -n $(ss -Htl "sport = $2") ]]
  else
    ss -Hxl | grep -qE "@verbline-de[0-9a-f]{8}0[1-9]$(printf %04x "$2") "
  fi
}

listens_or_has_ended() { has_listener "$@" || [[ ! -d /proc/$(pid_of server) ]]; }

# Usage: start_server tcp|cm PORT PROGRAM...
start_server() {
  rm -f ./*.counters
  start server on first server "${@:3}"
  await listens_or_has_ended "$1" "$2"
}

# Usage: run_client PROGRAM...    Both sides must succeed. Sets `output` to the client's.
run_client() {
  start client on "$client_host" client "$@"
  ends client 0
  ends server 0
  output=$(stdout_of client)
  export output
}

# Usage: pair tcp|cm PORT PROGRAM...    For a program that is a client if it is given an address.
pair() {
  start_server "$@"
  run_client "${@:3}" "$server_address"
}

# Usage: counted NAME COUNTER    The sum over NAME's processes.
counted() { jq -s "map(.$2) | add" "$1.counters"; }

# Usage: carried NAME COUNTER LEAST
carried() {
  (($(counted "$1" "$2") >= $3)) || fail "$1 has $(counted "$1" "$2") $2, and not $3"
}

# Usage: report NAME...
report() {
  local name
  for name; do
    echo "  $name: $(counted "$name" requests) requests with $(counted "$name" request_bytes) bytes," \
      "$(counted "$name" receives) receives, $(counted "$name" datagrams_sent) datagrams sent"
  done
}
