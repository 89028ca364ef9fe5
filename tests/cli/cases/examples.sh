# shellcheck shell=bash disable=SC2154 # run_case.sh sets the variables.
# The programs in examples/. A requester and its responder run as two processes.

# The examples are built into the command's folder.
example() { VERBLINE_TRANSPORTS=$transport exec "${verbline_program%/*}/example_$1" "${@:2}"; }

# Usage: ends_printing NAME TEXT    It must have logged a worker's whole life.
ends_printing() {
  ends "$1" 0
  matches "$(stdout_of "$1")" "^$2$"
  matches "$(sed -n 's/^Worker: //p' "$logs/$1.err" | paste -sd ,)" \
    '^idle -> starting,starting -> running,running -> stopping,stopping -> idle$'
}

# Usage: one_sided OPERATION REQUESTER_TEXT RESPONDER_TEXT    Enter is pressed only at the end.
one_sided() {
  mkfifo "$scratch/keyboard"
  exec 8<>"$scratch/keyboard"
  start responder from "$scratch/keyboard" example "$1_responder"
  start requester example "$1_requester"
  ends_printing requester "$2"
  await_line responder err '^Press Enter'
  [[ $(stderr_of responder) != *stopping* ]] || fail 'the responder did not wait'
  echo >&8
  ends_printing responder "$3"
  only_files
}

each_write_lands_while_the_responder_waits_for_a_key() {
  one_sided write 'Wrote: Hello through a write' 'The requester wrote: Hello through a write'
}

each_read_is_served_while_the_responder_waits_for_a_key() {
  one_sided read 'Read: Hello through a read' 'Offering: Hello through a read'
}

each_send_carries_its_immediate_whichever_side_starts() {
  local order
  for order in 'requester responder' 'responder requester'; do
    start "${order% *}" example "send_${order% *}"
    await_line "${order% *}" err '; waiting for '
    start "${order#* }" example "send_${order#* }"
    ends_printing requester 'Sent: Hello through a send'
    ends_printing responder $'Received: Hello through a send\nImmediate: 42'
    only_files
  done
}

each_storage_names_the_block_with_a_flipped_bit() {
  start storage example storage
  ends storage 0
  matches "$(stdout_of storage)" "^Target: flipping a bit of block 11
Client: read what it wrote, and the target calls it intact
Target: block 11 has the guard 0x[0-9a-f]+, and should have 0x[0-9a-f]+
Client: read failed with bad signature, and the target calls it damaged
The disk holds no plaintext$"
}

each_kv_cache_reuses_the_blocks_of_killed_late_and_stopped_clients() {
  start cache example kv_cache
  ends cache 0
  matches "$(stdout_of cache)" "^Three clients have stored and checked blocks of 80 layers over $transport
Blocks taken back: 1 from a killed client, 2 from clients that were late or stopped
All 16 blocks hold new data, while one of those clients is still stopped
It has gone on and been refused, and all 16 blocks are intact$"
  only_files
}

each_rpc_server_outlasts_killed_late_and_stopped_clients() {
  start server example rpc_server
  ends server 0
  matches "$(stdout_of server)" "^Three clients have checked their responses over $transport, while another was stopped
A late response has been dropped, and 1 client has been killed
The stopped client has gone on, and has checked its responses too$"
  only_files
}

test_promtool_accepts_the_metrics_of_the_rpc_server() {
  start server example rpc_server metrics.txt
  ends server 0
  grep -q '^verbline_peer_messages_received_total{' metrics.txt
  promtool check metrics <metrics.txt
}

each_tour_of_the_guide_runs() {
  succeeds example tour
  matches "$output" "^Message: hello
Nothing came in time
Granted memory holds: page
A late write is refused
Queue pair received: ping
Stored 512 bytes as 520, with an intact field$"
}

each_epoll_loop_drives_a_worker() {
  succeeds example epoll
  matches "$output" $'^Tick 1\nTick 2\nTick 3$'
}

each_asio_context_drives_a_worker() {
  succeeds example asio
  matches "$output" $'^The timer cancelled the receive\nHello from Asio$'
}
