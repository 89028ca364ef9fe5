# shellcheck shell=bash disable=SC2154 # run.sh and run_case.sh set the variables.
# The example programs of rdma-core, from Debian and from conda-forge.

# shellcheck source=../words.sh
source "$scripts/words.sh"

# Usage: pingpong PROGRAM OPTION...
pingpong() {
  local rounds
  rounds=$(count 10000 300)
  pair tcp 18515 "$@" --gid-idx 0 --iters "$rounds" --chk
  matches "$output" "$rounds iters in"
  [[ $(stdout_of server) != *invalid* ]] || fail "the server got wrong data"
  carried server receives "$rounds"
}

# Usage: all_pingpongs BIN_FOLDER
all_pingpongs() {
  local type
  for type in rc uc ud srq; do
    pingpong "$1/ibv_${type}_pingpong"
    pingpong "$1/ibv_${type}_pingpong" --events
  done
  pingpong "$1/ibv_rc_pingpong" --new_send --size 1000000
}

# Usage: validated_rping BIN_FOLDER [ADDRESS]
validated_rping() {
  local rounds
  rounds=$(count 5000 200)
  local options=(-a "${2-$server_address}" -p 7174 -C "$rounds" -S 4000 -V)
  start_server cm 7174 "$1/rping" -s "${options[@]}"
  run_client "$1/rping" -c "${options[@]}"
  carried server request_bytes $((2 * rounds * 4000))
}

# Usage: devinfo BIN_FOLDER
devinfo() {
  succeeds on first tool "$1/ibv_devinfo" -v
  matches "$output" 'hca_id:.verbline0.*PORT_ACTIVE.*Ethernet.*::ffff:192\.0\.2\.1, RoCE v2'
  VERBLINE_RUN_AS=mlx5 VERBLINE_RUN_LINK=infiniband succeeds on first tool "$1/ibv_devinfo"
  matches "$output" 'hca_id:.mlx5_0.*vendor_id:.*0x02c9.*link_layer:[[:space:]]*InfiniBand'
}

test_devinfo() { devinfo /usr/bin; }
test_devinfo_of_conda() { devinfo "$conda/bin"; }
test_pingpongs() { all_pingpongs /usr/bin; }
test_pingpongs_of_conda() { all_pingpongs "$conda/bin"; }
test_rping() { validated_rping /usr/bin; }
test_rping_of_conda() { validated_rping "$conda/bin"; }
test_rping_over_ipv6() { validated_rping /usr/bin 2001:db8::1; }

test_pingpongs_with_a_lid_alone() {
  export VERBLINE_RUN_LINK=infiniband
  pair tcp 18515 ibv_rc_pingpong
  pair tcp 18515 ibv_ud_pingpong
  carried server receives 1000
}

test_pingpong_with_delayed_frames() {
  VERBLINE_RUN_FAULTS=delay_chance=0.2,max_delay_us=200 pingpong ibv_rc_pingpong
}

test_rsockets_carry_verified_data() {
  local options=(-p 7471 -S 100000 -C "$(count 1000 50)" -I 1 -T v)
  start_server cm 7471 rstream "${options[@]}"
  run_client rstream -s "$server_address" "${options[@]}"
  carried client request_bytes 5000000
}

test_other_host_with_the_key_gets_in() {
  export VERBLINE_RUN_KEY='a key that both hosts have'
  client_host=second
  pingpong ibv_rc_pingpong
  pingpong ibv_ud_pingpong --events
  validated_rping /usr/bin
  validated_rping /usr/bin 2001:db8::1
}

# Usage: client_is_refused CAUSE
client_is_refused() {
  VERBLINE_LOG=info start client on "$client_host" client \
    ibv_rc_pingpong --gid-idx 0 "$server_address"
  ends client 1
  matches "$(stderr_of client)" "$1"
}

test_other_host_needs_a_key() {
  client_host=second
  start_server cm 7174 rping -s -p 7174
  VERBLINE_LOG=info start client on second client rping -c -a "$server_address" -p 7174
  ends client 255
  matches "$(stderr_of client)" 'another host, which needs VERBLINE_RUN_KEY'
  [[ -z $(ss -Htl) ]] || fail "the device listens on TCP without a key"
}

test_other_host_with_another_key_is_refused() {
  client_host=second
  VERBLINE_RUN_KEY='the key of the first host' start_server tcp 18515 ibv_rc_pingpong --gid-idx 0
  VERBLINE_RUN_KEY='the key of the second host' client_is_refused 'VERBLINE_RUN_KEY.*transport retry counter'
}

test_other_user_is_refused() {
  start_server tcp 18515 ibv_rc_pingpong --gid-idx 0
  user=65533 client_is_refused 'transport retry counter'
}
