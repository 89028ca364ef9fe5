# shellcheck shell=bash disable=SC2154 # run_case.sh sets the variables.
# `expose`, `write` and `read`, when all goes well.

# Nothing, one byte, exactly one piece of 4 MiB, and a piece and a bit.
sizes=(0 1 4194304 5000001)

each_write_saves_exactly_the_file() {
  local size
  for size in "${sizes[@]}"; do
    random_file original "$size"
    expose -- --size 8M --output copy
    succeeds over write grant.vl original
    matches "$output" "^wrote .* over $transport$"
    cmp original copy
    ends owner 0
    matches "$(stdout_of owner)" "^saved .* to 'copy'$"
    only_files copy grant.vl original
  done
}

each_write_may_fill_the_grant() {
  local size
  for size in "${sizes[@]}"; do
    random_file original "$size"
    expose -- --size "$size" --output copy
    succeeds over write grant.vl original
    ends owner 0
    cmp original copy
  done
}

each_read_fetches_exactly_the_file() {
  local size
  for size in "${sizes[@]}"; do
    random_file original "$size"
    expose -- --input original
    succeeds over read grant.vl copy
    matches "$output" "^read .* over $transport$"
    ends owner 0
    cmp original copy
    only_files copy grant.vl original
  done
}

each_pipes_carry_the_data_and_nothing_else() {
  random_file original 5000001
  mkfifo pipe
  start feeder into pipe cat original
  expose -- --size 8M --output -
  succeeds from pipe over write grant.vl -
  ends owner 0
  stdout_of owner | cmp original -

  start feeder into pipe cat original
  expose -- --input pipe
  succeeds into copy over read grant.vl -
  ends owner 0
  cmp original copy
}

each_owner_chooses_the_transport() {
  random_file original 1000
  expose -- --input original --transport "$transport"
  succeeds verbline read grant.vl copy
  matches "$output" "over $transport$"
  ends owner 0
}

test_replaced_file_keeps_its_mode_and_its_links() {
  random_file original 1000
  random_file old 2000
  chmod 640 old
  ln -s old link
  expose -- --input original
  succeeds verbline read grant.vl link
  ends owner 0
  cmp original old
  matches "$(stat -c %a old) $(readlink link)" '^640 old$'
  only_files grant.vl link old original
}

test_link_to_a_missing_file_stays_and_its_target_is_made() {
  random_file original 1000
  mkdir folder
  ln -s folder/next link
  ln -s target folder/next
  expose -- --input original
  succeeds verbline read grant.vl link
  ends owner 0
  cmp original folder/target
  rm folder/target
  expose -- --size 1K --output link
  succeeds verbline write grant.vl original
  ends owner 0
  cmp original folder/target
  matches "$(readlink link) $(readlink folder/next)" '^folder/next target$'
  rm folder/target
  fails 2 'both the descriptor and the data' verbline expose --descriptor folder/target --size 1K --output link
}

# Usage: after_reading BYTES PROGRAM...
after_reading() {
  dd bs="$1" count=1 of=/dev/null status=none
  "${@:2}"
}

each_write_takes_the_rest_of_standard_input() {
  random_file original 4000
  expose -- --size 3000 --output copy
  fails 1 '3001 bytes' from original after_reading 999 over write grant.vl -
  succeeds from original after_reading 1000 over write grant.vl -
  ends owner 0
  tail -c 3000 original | cmp - copy
}

each_expose_offers_the_rest_of_standard_input() {
  random_file original 20000
  expose from original after_reading 5000 -- --input -
  succeeds over read grant.vl copy
  ends owner 0
  tail -c 15000 original | cmp - copy
}

test_expose_offers_a_file_that_cannot_be_mapped() {
  expose -- --input /proc/version
  succeeds verbline read grant.vl copy
  ends owner 0
  [[ $(<copy) == "$(</proc/version)" ]] || fail 'the copy differs'
}

test_unlimited_readers_are_served_until_a_signal() {
  local name
  random_file original 1000
  expose -- --input original --readers unlimited
  for name in a b c; do
    succeeds verbline read grant.vl "$name"
    cmp original "$name"
  done
  kills owner TERM
  fails 2 'above 0, or unlimited' verbline expose --descriptor grant.vl --input original --readers 0
  fails 2 'requires --input' verbline expose --descriptor grant.vl --size 1K --output d --readers 2
}

test_expose_listens_on_the_given_port() {
  local port
  random_file original 1000
  listen holder verbline echo 127.0.0.1:0
  port=${address##*:}
  fails 1 "$port" verbline expose --descriptor grant.vl --input original --port "$port"
  kills holder
  expose -- --input original --port "$port"
  succeeds verbline inspect grant.vl
  matches "$output" "127.0.0.1:$port"
  succeeds verbline read grant.vl copy --transport tcp
  ends owner 0
  cmp original copy
  fails 2 'not a port' verbline expose --descriptor grant.vl --input original --port 65536
}

each_descriptor_travels_through_a_pipe() {
  random_file original 1000
  mkfifo pipe
  start owner into pipe verbline expose --descriptor - --input original
  succeeds from pipe over read - copy
  ends owner 0
  cmp original copy
  matches "$(stderr_of owner)" 'served 1000 bytes'
  only_files copy original pipe
}

test_dash_for_a_descriptor_is_a_standard_stream() {
  random_file original 1000
  start owner verbline expose --descriptor - --size 1K --output copy
  await_line owner err '; waiting for a '
  stdout_of owner >grant.vl
  succeeds from grant.vl verbline inspect -
  matches "$output" 'grant'
  fails 2 'both the descriptor and the data' from grant.vl verbline write - -
  succeeds from grant.vl verbline write - original
  ends owner 0
  cmp original copy
  stdout_of owner | cmp grant.vl -
  fails 2 'both the descriptor and the data' verbline expose --descriptor - --size 1K --output -
  fails 2 'both the descriptor and the data' verbline expose --descriptor - --size 1K --output /dev/stdout
  only_files copy grant.vl original
}

each_write_reaches_another_programs_grant() {
  echo -n 'from a file' >original
  start owner peer own grant.vl
  await test -e grant.vl
  succeeds over write grant.vl original
  ends owner 0
  matches "$(stdout_of owner)" '^from a file$'
}

each_another_program_writes_to_expose() {
  expose -- --size 1K --output copy --transport "$transport"
  succeeds peer write grant.vl 'from a program'
  ends owner 0
  matches "$(<copy)" '^from a program$'
}
