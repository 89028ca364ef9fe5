# shellcheck shell=bash disable=SC2154 # run_case.sh sets the variables.
# `expose`, `write` and `read`, with bad input and with peers that fail.

# Starts `writer` on a pipe, and returns once it has written one piece and waits for more. The pipe
# stays open as file descriptor 7.
start_stalled_writer() {
  mkfifo pipe
  start writer from pipe over write grant.vl -
  exec 7>pipe
  rm pipe
  head -c 6M /dev/zero >&7
}

# Starts `reader` on a pipe, and returns once it has read one piece and waits for room. The pipe
# stays open as file descriptor 7.
start_stalled_reader() {
  mkfifo pipe
  start reader over read grant.vl pipe
  exec 7<pipe
  rm pipe
  head -c 1 <&7 >/dev/null
}

# The `owner` of a write grant must still take a file.
owner_still_serves() {
  random_file good 1000
  succeeds over write grant.vl good
  ends owner 0
  cmp good copy
}

each_bad_descriptor_is_named() {
  local token middle file
  random_file original 10
  expose -- --size 1K --output copy
  token=$(<grant.vl)
  middle=$((${#token} / 2))
  : >empty.vl
  echo 'Dear reader' >prose.vl
  echo "${token:0:middle}" >cut.vl
  echo "${token:0:middle}$(tr -c 2 2 <<<"${token:middle:4}" | head -c 4)${token:middle+4}" >altered.vl
  mkdir folder.vl
  for file in {missing,empty,prose,cut,altered,folder}.vl; do
    fails 1 "$file" over write "$file" original
    fails 1 "$file" over read "$file" fetched
    fails 1 "$file" verbline inspect "$file"
  done
  only_files altered.vl cut.vl empty.vl folder.vl grant.vl original prose.vl
  owner_still_serves
}

each_descriptor_of_the_wrong_kind_is_refused() {
  random_file original 10
  succeeds peer address worker.vl
  fails 1 'names a worker' over write worker.vl original
  succeeds peer queue_pair pair.vl
  fails 1 "'pair.vl' names a queue pair, not a grant" over write pair.vl original
  fails 1 "'pair.vl' names a queue pair, not a grant" over read pair.vl fetched
  expose -- --input original
  fails 1 'allows read, not write' over write grant.vl original
  kills owner
  expose -- --size 1K --output copy
  fails 1 'allows write, not read' over read grant.vl fetched
  only_files grant.vl original pair.vl worker.vl
}

each_unreadable_input_is_named() {
  fails 1 "'missing': No such file" over expose --descriptor grant.vl --input missing
  only_files
  expose -- --size 1K --output copy
  fails 1 "'missing': No such file" over write grant.vl missing
  fails 1 'directory' over write grant.vl .
  owner_still_serves
}

each_unwritable_output_is_found_before_any_transfer() {
  fails 1 "'none/copy': No such" over expose --descriptor grant.vl --size 1K --output none/copy
  fails 1 'none/grant.vl' over expose --descriptor none/grant.vl --size 1K --output copy
  only_files
  random_file original 10
  expose -- --input original
  fails 1 "'none/copy': No such" over read grant.vl none/copy
  fails 1 'Is a directory' over read grant.vl .
  succeeds over read grant.vl copy
  ends owner 0
}

each_file_larger_than_the_grant_is_refused() {
  random_file large 1025
  expose -- --size 1K --output copy
  fails 1 'larger than the grant' over write grant.vl large
  fails 1 'larger than the grant' over write grant.vl /dev/zero
  only_files grant.vl large
  owner_still_serves
}

each_owner_that_has_gone_is_reported() {
  random_file original 10
  expose -- --size 1K --output copy
  kills owner
  fails 1 connect over write grant.vl original
  expose -- --input original
  kills owner
  fails 1 connect over read grant.vl copy
  only_files grant.vl original
}

each_owner_that_does_not_answer_times_out() {
  random_file original 10
  expose -- --input original
  freeze owner
  fails 1 'timed out' over read grant.vl copy --timeout 0.1
  only_files grant.vl original
}

test_sides_without_a_common_transport_say_so() {
  random_file original 10
  expose -- --input original --transport shm
  fails 1 transport verbline read grant.vl copy --transport tcp
  only_files grant.vl original
}

test_expose_gives_up_at_its_timeout() {
  expose -- --size 1K --output copy --timeout 0.05
  ends_saying owner 1 'timed out'
  only_files grant.vl
}

each_full_disk_at_the_owner_fails_both_sides() {
  random_file original 5000000
  echo old >copy
  # The limit applies to shared memory too, so it leaves room for an emulated device's segments.
  expose with_room 4096 -- --size 8M --output copy
  fails 1 "could not save.*'copy': File too large" over write grant.vl original
  ends_saying owner 1 "'copy': File too large"
  matches "$(<copy)" '^old$'

  fails 1 'No space' verbline expose --descriptor grant.vl --size 1M --output /dev/full
  only_files copy grant.vl original
}

each_full_disk_at_the_reader_leaves_the_offer_open() {
  random_file original 100000
  expose -- --input original
  fails 1 "'copy': File too large" with_room 64 over read grant.vl copy
  fails 1 'No space' over read grant.vl /dev/full
  fails 1 'standard output: Broken pipe' into_broken_pipe over read grant.vl -
  fails 1 'standard output: Bad file' without_stdout over read grant.vl -
  only_files grant.vl original
  succeeds over read grant.vl copy
  ends owner 0
  cmp original copy
}

each_file_that_shrinks_under_the_writer_is_not_saved() {
  random_file original 5000001
  expose -- --size 8M --output copy
  freeze owner
  start writer over write grant.vl original
  await has_socket writer
  truncate -s 4500000 original
  thaw owner
  ends_saying writer 1 "'original' changed its size"
  only_files grant.vl original
  owner_still_serves
}

each_file_that_changed_under_the_owner_is_not_served() {
  random_file exposed 100000
  expose -- --input exposed
  truncate -s 0 exposed
  fails 1 "could not serve.*'exposed' changed its size" over read grant.vl copy
  ends_saying owner 1 "'exposed' changed its size"
  only_files exposed grant.vl
}

each_file_that_shrinks_during_a_read_fails_both_sides() {
  random_file original 9000000
  expose -- --input original
  start_stalled_reader
  truncate -s 4500000 original
  cat <&7 >/dev/null
  ends_saying reader 1 "could not serve.*'original' changed its size"
  ends_saying owner 1 "'original' changed its size"
}

each_file_that_is_modified_after_its_last_piece_fails_both_sides() {
  random_file original 4000000
  touch -d yesterday original
  expose -- --input original
  start_stalled_reader
  echo new | dd of=original conv=notrunc status=none
  cat <&7 >/dev/null
  ends_saying reader 1 "could not serve.*'original' was modified"
  ends_saying owner 1 "'original' was modified"
}

each_file_that_is_replaced_under_the_owner_is_served_as_it_was() {
  random_file original 100000
  cp original exposed
  expose -- --input exposed
  echo new >next
  mv next exposed
  succeeds over read grant.vl copy
  ends owner 0
  cmp original copy
}

test_temporary_file_that_cannot_be_written_is_named() {
  mkdir spool
  TMPDIR=missing fails 1 "temporary file in 'missing': No such" \
    verbline expose --descriptor grant.vl --size 1K --output -
  TMPDIR=spool fails 1 "'/dev/zero' to a temporary file in 'spool': File too large" \
    with_room 4096 verbline expose --descriptor grant.vl --input /dev/zero
  only_files spool
}

each_file_that_fits_is_saved_although_the_grant_would_not_fit() {
  expose with_room 4096 -- --size 1T --output copy
  owner_still_serves
}

each_writer_that_dies_sends_nothing_to_a_pipe() {
  expose -- --size 16M --output -
  start_stalled_writer
  kills writer
  random_file good 1000
  succeeds over write grant.vl good
  ends owner 0
  stdout_of owner | cmp good -
}

each_writer_that_dies_is_reported_and_the_wait_goes_on() {
  expose -- --size 16M --output copy
  start_stalled_writer
  kills writer
  await_line owner err 'a writer left before it had finished'
  only_files grant.vl
  owner_still_serves
}

each_reader_that_dies_is_reported_and_the_wait_goes_on() {
  random_file original 5000001
  expose -- --input original
  start_stalled_reader
  kills reader
  await_line owner err 'a reader left before it had finished'
  succeeds over read grant.vl copy
  ends owner 0
  cmp original copy
}

each_owner_that_dies_fails_the_writer_and_leaves_no_file() {
  expose -- --size 16M --output copy
  start_stalled_writer
  kills owner
  exec 7>&-
  ends_saying writer 1 peer
  only_files grant.vl
}

each_owner_that_dies_fails_the_reader() {
  random_file original 5000001
  expose -- --input original
  start_stalled_reader
  kills owner
  cat <&7 >/dev/null
  ends_saying reader 1 peer
}

each_second_writer_cannot_mix_its_file_in() {
  random_file other 1000
  expose -- --size 16M --output copy
  start_stalled_writer
  fails 1 'timed out' over write grant.vl other --timeout 0.2
  exec 7>&-
  ends writer 0
  ends owner 0
  head -c 6M /dev/zero | cmp - copy
}

each_stalled_reader_does_not_hold_up_the_others() {
  random_file original 9000000
  expose -- --input original --readers 3
  start_stalled_reader
  succeeds over read grant.vl first
  succeeds over read grant.vl second
  fails 1 'timed out' over read grant.vl too_many --timeout 0.2
  cat <&7 >rest
  ends reader 0
  ends owner 0
  cmp original first
  cmp original second
  tail -c +2 original | cmp - rest
  matches "$(stdout_of owner | grep -c '^served ')" '^3$'
}

each_reader_that_dies_is_not_counted() {
  random_file original 5000001
  expose -- --input original --readers 2
  start_stalled_reader
  succeeds over read grant.vl first
  kills reader
  succeeds over read grant.vl second
  ends owner 0
  cmp original second
}
