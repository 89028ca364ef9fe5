# shellcheck shell=bash disable=SC2154 # run_case.sh sets the variables.
# The command as a whole, `demo`, `info` and `inspect`.

commands=(demo info expose write read inspect echo ping bench)

test_help_names_every_command() {
  local command
  for command in "${commands[@]}"; do
    succeeds verbline --help
    matches "$output" $'\n'"  $command "
    succeeds verbline "$command" --help
    matches "$output" "Usage: verbline $command"
  done
  succeeds verbline --version
  matches "$output" '^verbline [0-9]+\.[0-9]+\.[0-9]+$'
}

test_links_no_library_of_rdma_core() {
  local libraries
  libraries=$(ldd "$verbline_program")
  matches "$libraries" 'libc\.so'
  [[ ! $libraries =~ libibverbs|librdmacm|libmlx5 ]] || fail "the command needs: $libraries"
}

test_wrong_calls_get_status_2() {
  fails 2 'name a command' verbline
  fails 2 frobnicate verbline frobnicate
  fails 2 '--frobnicate' verbline info --frobnicate
  fails 2 'FILE is required' verbline write grant.vl
  fails 2 'needs --input' verbline expose --descriptor grant.vl
  fails 2 'requires --output' verbline expose --descriptor grant.vl --size 1K
  fails 2 excludes verbline expose --descriptor grant.vl --size 1K --output a --input b
  fails 2 'both the descriptor' verbline expose --descriptor same --size 1K --output ./same
  fails 2 'pigeon.*shm.*tcp' verbline demo --transport pigeon
  fails 2 no-port verbline ping no-port
  fails 2 'up to 64 MiB' verbline ping 127.0.0.1:1 --size 65M
  only_files
}

test_malformed_numbers_get_status_2() {
  local value
  for value in -1 12Q K 0x10 99999999999999999999 17000000T; do
    fails 2 'not a size' verbline expose --descriptor grant.vl --output copy "--size=$value"
  done
  for value in 0 -1 nan soon; do
    fails 2 'not a number of seconds' verbline demo "--timeout=$value"
  done
}

test_two_local_processes_do_not_take_the_port_of_the_environment() {
  listen echo verbline echo 127.0.0.1:0
  VERBLINE_TCP_PORT=${address##*:} succeeds verbline demo --transport tcp
}

test_unknown_setting_lists_the_known_ones() {
  VERBLINE_TRANSPORTS=pigeon fails 2 'pigeon.*shm.*tcp' verbline info
}

test_message_stays_one_line() {
  fails 1 'two.*lines' verbline inspect $'two\nlines'
}

test_unwritable_stdout_is_a_failure() {
  fails 1 'standard output: Bad file' without_stdout verbline info
  fails 1 'standard output: Broken pipe' into_broken_pipe verbline info
  fails 1 'standard output: No space' into /dev/full verbline --help
  fails 1 'standard output: Broken pipe' into_broken_pipe verbline demo
  fails 1 'standard output: Broken pipe' into_broken_pipe verbline echo 127.0.0.1:0
}

test_demo_shows_every_step_on_every_transport() {
  local steps='.*messages.*write.*verified every page.*late write +refused'
  succeeds verbline demo
  matches "$output" "^shm: $steps.*"$'\n'"tcp: $steps"
  only_files
}

each_demo_keeps_to_one_transport() {
  succeeds over demo --timeout 300
  matches "$(grep -v '^ ' <<<"$output")" "^$transport: [^"$'\n'"]*$"
}

card_demo_includes_verbs() {
  local steps='.*messages.*write.*verified every page.*late write +refused'
  succeeds verbline demo --timeout 300
  matches "$output" "^shm: $steps.*"$'\n'"verbs: $steps.*"$'\n'"tcp: $steps"
}

card_info_names_the_port_and_its_gid() {
  succeeds verbline info --json
  json_holds '.transports[] | select(.name == "verbs").support == "native"'
  json_holds '[.devices[] | select(.support == "native").reason | test("GID [0-9]+ .*MTU")] == [true]'
}

test_info_lists_transports_with_reasons() {
  succeeds verbline info
  matches "$output" 'shm.*tcp'
  succeeds verbline info --json
  json_holds '[.transports[] | select(.support != "unsupported").name] | contains(["shm", "tcp"])'
  json_holds '.transports + .features | all(.support != "unsupported" or .reason != "")'
  json_holds '(.thresholds | length > 0) and [.interfaces[].name] == ["lo"]'
}

test_inspect_needs_no_owner_and_keeps_the_secret() {
  expose -- --size 12345 --output copy
  kills owner
  matches "$(stat -c %a grant.vl)" '^600$'
  succeeds verbline inspect grant.vl
  matches "$output" grant
  matches "$output" 12345
  matches "$output" write
  [[ ${output,,} != *"$(tr '[:upper:]' '[:lower:]' <grant.vl)"* ]] || fail 'the token is shown'
}

test_inspect_knows_a_queue_pair() {
  succeeds peer queue_pair pair.vl
  succeeds verbline inspect pair.vl
  matches "$output" 'kind: queue pair'
}

test_inspect_reads_a_pasted_descriptor() {
  local expected
  expose -- --size 1K --output copy
  succeeds verbline inspect grant.vl
  expected=$output
  { echo 'Here it is:' && fold -w 40 grant.vl; } | sed 's/$/\r/' >pasted.txt
  succeeds verbline inspect pasted.txt
  [[ $output == "$expected" ]] || fail 'the pasted descriptor reads differently'
}

test_sizes_take_suffixes() {
  local pair
  for pair in 3k=3072 64K=65536 1MiB=1048576 2MB=2000000 1G=1073741824; do
    expose -- --size "${pair%=*}" --output copy
    succeeds verbline inspect grant.vl
    matches "$output" "[^0-9]${pair#*=}([^0-9]|$)"
    kills owner
  done
}
