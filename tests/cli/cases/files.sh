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
