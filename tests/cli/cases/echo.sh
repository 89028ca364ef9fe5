# shellcheck shell=bash disable=SC2154 # run_case.sh sets the variables.
# `echo` and `ping`.

start_echo() { listen echo verbline echo "${1-127.0.0.1}:0"; }

each_messages_of_every_size_come_back() {
  local size
  start_echo
  for size in 0 1 4K 100K 2M; do
    succeeds over ping "$address" --size "$size" --count 3
    matches "$output" "^3 replies .* over $transport: round trip"
  done
  succeeds over ping "$address" --size 64M --count 1
  kills echo TERM
  matches "$(stderr_of echo)" '^$'
}

each_host_may_be_a_name() {
  start_echo localhost
  succeeds over ping "localhost:${address##*:}"
}

each_client_may_send_everything_before_it_receives() {
  start_echo
  succeeds peer burst "$address" "$transport"
}

each_message_over_the_limit_is_dropped() {
  start_echo
  succeeds peer overlong "$address" "$transport"
  matches "$(stderr_of echo)" 'dropped a message of 67108865 bytes'
}

each_client_that_stalls_or_dies_disturbs_no_other() {
  start_echo
  start idler peer idle "$address" "$transport"
  await_line idler out connected
  succeeds over ping "$address"
  kills idler
  await_line echo err 'lost a client'
  succeeds over ping "$address"
}

each_wrong_reply_is_caught() {
  listen liar peer garble 127.0.0.1:0
  fails 1 'differs from what was sent' over ping "$address"
}

# While the echo holds its port on one loopback address, nobody can take it on all of them.
each_nobody_listening_is_reported() {
  start_echo
  fails 1 "127.0.0.2:${address##*:}" over ping "127.0.0.2:${address##*:}"
}

each_echo_that_does_not_answer_times_out() {
  start_echo
  freeze echo
  fails 1 'timed out' over ping "$address" --timeout 0.1
}

test_taken_port_is_reported() {
  start_echo
  fails 1 'in use' verbline echo "$address"
}
