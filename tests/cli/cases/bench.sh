# shellcheck shell=bash disable=SC2154 # run_case.sh sets the variables.
# `bench`. No speed is judged, only that the figures agree with each other.

# Usage: measures TEST SIZE BYTES_A_MESSAGE OPTION...
# shellcheck disable=SC2016 # The variables are jq's.
measures() {
  succeeds over bench "$1" --size "$2" --json "${@:4}"
  json_holds '.verified and .transport == env.transport and .latency_us > 0
    and (.latency_us * .mmsg_per_s - 1 | fabs) < 1e-6
    and (.gb_per_s * 1e3 / .mmsg_per_s / $bytes - 1 | fabs) < 1e-6' --argjson bytes "$3"
}

# Usage: measures_every_size TEST OPTION...
measures_every_size() {
  local size memory
  for memory in user shared; do
    for size in 8 4099 300000; do
      measures "$1" "$size" "$size" --memory "$memory" --iterations 50 "${@:2}"
    done
  done
}

latency_tests=(tag_lat am_lat write_lat qp_lat qp_ack_lat)
bandwidth_tests=(tag_bw tag_both am_bw stream_bw write_bw read_bw qp_send qp_write qp_read)

each_latency_tests_verify_and_give_percentiles() {
  local test
  for test in "${latency_tests[@]}"; do
    measures_every_size "$test"
    json_holds '0 < .p50_us and .p50_us <= .p99_us'
  done
}

each_bandwidth_tests_verify() {
  local test
  for test in "${bandwidth_tests[@]}"; do
    measures_every_size "$test" --window 7
    json_holds '.window == 7 and .iterations == 50 and (has("p50_us") | not)'
  done
}

# A short form of the two cases above, for an emulated guest.
card_every_test_verifies_at_one_size() {
  local test
  for test in "${latency_tests[@]}"; do
    measures "$test" 8 8 --memory shared --iterations 50
  done
  for test in "${bandwidth_tests[@]}"; do
    measures "$test" 300000 300000 --memory user --iterations 50 --window 7
  done
}

each_fetch_add_verifies_its_counter() {
  local memory
  for memory in user shared; do
    measures fetch_add 8 8 --iterations 500 --memory "$memory"
    json_holds '.window == 1 and 0 < .p50_us and .p50_us <= .p99_us'
    measures fetch_add 8 8 --iterations 500 --memory "$memory" --window 7
  done
}

each_pages_verify() {
  measures pages 100 200000 --iterations 3 --memory shared
  measures pages 1K 2048000 --iterations 3 --memory user --window 2
  json_holds '.bare == "one memcpy" and .bare_gb_per_s > 0'
}

each_cold_messages_verify_after_a_lap_of_their_pool() {
  measures tag_cold 3000001 3000001 --iterations 100 --window 3
  json_holds '.bare_gb_per_s > 0'
}

each_sides_may_sleep_on_their_event_fds() {
  measures tag_lat 8 8 --iterations 200 --sleep
  measures tag_bw 300000 300000 --iterations 50 --sleep
}

each_window_may_exceed_the_iterations() {
  measures tag_bw 8 8 --iterations 1 --window 100
}

each_sides_may_share_one_cpu() {
  local cpu
  cpu=$(awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)
  succeeds over bench tag_lat --iterations 100 --cpus "$cpu,$cpu"
  matches "$output" "^tag_lat over $transport.*latency.*bandwidth.*verified$"
}

each_sides_may_start_apart() {
  listen server verbline bench write_bw --listen 127.0.0.1:0
  measures write_bw 64K 65536 --iterations 20 --connect "$address"
  ends server 0
}

test_sides_of_different_tests_both_fail() {
  listen server verbline bench tag_lat --listen 127.0.0.1:0
  fails 1 'runs tag_lat and the other tag_bw' verbline bench tag_bw --connect "$address"
  ends_saying server 1 'runs tag_lat and the other tag_bw'
}

# Sets `child`.
has_child() {
  child=$(grep -lsx "PPid:.$(pid_of "$1")" /proc/[0-9]*/status | cut -d / -f 3 || true)
  [[ -n $child ]]
}

has_ended() { ! grep -qs '^State:.[^Z]' "/proc/$1/status"; }

each_death_of_one_side_ends_the_other() {
  start bench over bench write_lat --iterations 1000000000000
  await has_child bench
  kill -KILL "$child"
  ends_saying bench 1 'second process was killed'

  start bench over bench write_lat --iterations 1000000000000
  await has_child bench
  kills bench
  await has_ended "$child"
}

test_bad_settings_are_refused() {
  fails 2 "unknown test 'tag'.*tag_lat.*pages" verbline bench tag
  fails 2 '--size' verbline bench tag_bw --size 0
  fails 2 '--size must be 8 for fetch_add' verbline bench fetch_add --size 16
  fails 2 '--iterations' verbline bench tag_bw --iterations 0
  fails 2 '--window must be 1' verbline bench tag_lat --window 2
  fails 2 'user or shared' verbline bench tag_bw --memory gpu
  fails 2 '--cpus' verbline bench tag_bw --cpus 0,x
  fails 1 'CPU 99999' verbline bench tag_bw --cpus 99999,99999
}

test_transforms_verify_against_their_bare_loops() {
  local test block
  for test in dif crc32c crc64 xts dif_xts; do
    for block in 512 520 4096; do
      succeeds verbline bench "$test" --block "$block" --iterations 3 --json
      json_holds ".verified and .block == $block and .size % .block == 0"
      json_holds '(.ratio * .bare_gb_per_s / .gb_per_s - 1 | fabs) < 1e-6'
      json_holds '(.gb_per_s * 1e3 * .latency_us / .size - 1 | fabs) < 1e-6'
    done
  done
  succeeds verbline bench dif --size 8K --iterations 1
  matches "$output" '^dif: 8 KiB in blocks of 4096.*bare loop.*crc16_t10dif.*ratio.*verified$'
}

test_bad_settings_of_a_transform_are_refused() {
  fails 2 '--block must be one of 512, ' verbline bench dif --block 1K
  fails 2 '--size must be a multiple' verbline bench xts --size 5000
  fails 2 'no other side' verbline bench crc64 --transport tcp
  fails 2 '--block is for the transforms' verbline bench tag_bw --block 512
}
