# shellcheck shell=bash disable=SC2154,SC2016 # run_case.sh sets the variables; inner shells expand theirs.
# How `verbline run` starts a program. No program here opens the device, because a device that was
# built with a sanitizer can be loaded only by a program with the same sanitizer.

unset VERBLINE_RUN_{AS,LINK,COUNTERS,KEY,PORT,FAULTS,QUIRKS} LD_PRELOAD LD_AUDIT

# Sets `folder` to the folder of the preloaded libraries.
find_folder() {
  succeeds verbline run printenv LD_LIBRARY_PATH
  folder=${output%%:*}
}

# Usage: copy_installation PREFIX    Sets `copy` to the command, and `copied_folder` to its libraries.
copy_installation() {
  find_folder
  copy=$PWD/$1/bin/verbline
  copied_folder=$(realpath -m "$1/bin/$(realpath --relative-to="${verbline_program%/*}" "$folder")")
  mkdir -p "$1/bin" "$copied_folder"
  cp "$verbline_program" "$copy"
  ln -s "$folder"/* "$copied_folder"
}

# Usage: prints TEXT PROGRAM...
prints() {
  succeeds "${@:2}"
  [[ $output == "$1" ]] || fail "the output is '$output', not '$1'"
}

with_closed_streams() { "$@" <&- 2>&-; }

test_exit_status_is_the_programs() {
  start program verbline run -- sh -c 'exit 42'
  ends program 42
  matches "$(stderr_of program)" '^$'
}

test_program_keeps_the_process_id_and_gets_signals() {
  start program verbline run sh -c 'echo $$; exec sleep 100'
  await_line program out "^$(pid_of program)$"
  kills program TERM
}

test_program_inherits_signal_dispositions_and_mask() {
  local setting show=(grep -E '^Sig(Ign|Blk)' /proc/self/status)
  for setting in --default-signal --ignore-signal={PIPE,XFSZ,INT} --block-signal=USR1; do
    succeeds env --default-signal "$setting" "${show[@]}"
    prints "$output" env --default-signal "$setting" "$verbline_program" run "${show[@]}"
  done
}

test_closed_streams_stay_closed_and_no_file_is_left_open() {
  local show=(sh -c 'for fd in 0 1 2 3 4 5 6; do [ ! -e /proc/$$/fd/$fd ] || echo $fd; done')
  succeeds with_closed_streams "${show[@]}"
  matches "$output" $'^1(\n[3-6])*$'
  prints "$output" with_closed_streams verbline run "${show[@]}"
}

test_arguments_after_the_program_are_not_parsed() {
  local words=(--help --as x -- '' 'a b' --version info '[1,2]')
  local expected='<--help><--as><x><--><><a b><--version><info><[1,2]>'
  prints "$expected" verbline run printf '<%s>' "${words[@]}"
  prints "$expected" verbline run --audit --as=mlx5 --counters run -- printf '<%s>' "${words[@]}"
}

test_program_that_cannot_start_gives_the_status_of_a_shell() {
  touch not_executable
  fails 127 "cannot run 'no-such-program': No such file" verbline run no-such-program
  fails 127 "cannot run '--help': No such file" verbline run -- --help
  fails 126 "cannot run './not_executable': Permission denied" verbline run ./not_executable
}

test_wrong_calls_start_nothing() {
  fails 2 'run needs a program' verbline run
  fails 2 'run needs a program' verbline run --as mlx5 --
  fails 2 "--as: 'mlx4' is not verbline or mlx5" verbline run --as mlx4 touch started
  fails 2 "--link: 'iwarp' is not roce or infiniband" verbline run --link iwarp touch started
  fails 2 "--counters: '' is not a file name" verbline run --counters '' touch started
  fails 2 "--fast.*see 'verbline run --help'" verbline run --fast touch started
  fails 2 "--as.*see 'verbline run --help'" verbline run --as
  VERBLINE_RUN_AS=mlx4 fails 2 VERBLINE_RUN_AS verbline run touch started
  VERBLINE_RUN_QUIRKS=two_ports,slow fails 2 "QUIRKS: unknown quirk 'slow'.*two_ports" verbline run touch started
  only_files
}

test_options_override_inherited_variables() {
  local show=(sh -c 'echo "${VERBLINE_RUN_AS-unset} ${VERBLINE_RUN_LINK-unset} ${VERBLINE_RUN_COUNTERS-unset}"')
  local here
  here=$(pwd -P)
  prints 'unset unset unset' verbline run "${show[@]}"
  export VERBLINE_RUN_AS=mlx5 VERBLINE_RUN_LINK=infiniband VERBLINE_RUN_COUNTERS=$here/old
  prints "mlx5 infiniband $here/old" verbline run "${show[@]}"
  prints "verbline roce $here/new" verbline run --as verbline --link roce --counters new "${show[@]}"
}

test_loader_variables_keep_what_they_had() {
  find_folder
  LD_LIBRARY_PATH='' prints "$folder" verbline run printenv LD_LIBRARY_PATH
  LD_LIBRARY_PATH=/a::/b prints "$folder:/a::/b" verbline run printenv LD_LIBRARY_PATH
  export ASAN_OPTIONS=exitcode=66
  prints verify_asan_link_order=0:exitcode=66 verbline run printenv ASAN_OPTIONS
  ASAN_OPTIONS=verify_asan_link_order=0 succeeds env LD_PRELOAD='libm.so.6 libc.so.6' \
    "$verbline_program" run printenv LD_PRELOAD
  [[ $output == "$folder/libverbline-shim.so:$folder/libibverbs.so.1:"*':libm.so.6 libc.so.6' ]] ||
    fail "LD_PRELOAD is '$output'"
}

test_nested_run_changes_nothing() {
  local show=(printenv LD_PRELOAD LD_LIBRARY_PATH ASAN_OPTIONS VERBLINE_RUN_AS)
  succeeds verbline run --as mlx5 "${show[@]}"
  prints "$output" verbline run --as mlx5 "$verbline_program" run "${show[@]}"
}

test_program_gets_the_facades_but_not_yet_the_device() {
  local name
  succeeds verbline run cat /proc/self/maps
  for name in verbline-shim ibverbs mlx5 efa mlx4 hns mana ionic; do
    matches "$output" "/verbline/lib$name\\.so"
  done
  [[ ! $output =~ libverbline-(device|audit)|libstdc\+\+|libasan ]] || fail "cat loaded ${BASH_REMATCH[0]}"
}

test_audit_redirects_a_library_that_is_loaded_by_path() {
  # The files are not libraries, so the loader complains unless it is redirected.
  touch libibverbs-1a2b3c4d.so.1.14.44.0 libmlx5.so.1 libmlx5-rdmav34.so
  local load=(sh -c 'LD_PRELOAD=$LD_PRELOAD:$PWD/$0 env true 2>&1')
  prints '' verbline run --audit "${load[@]}" libibverbs-1a2b3c4d.so.1.14.44.0
  prints '' verbline run --audit "${load[@]}" libmlx5.so.1
  succeeds verbline run --audit "${load[@]}" libmlx5-rdmav34.so
  matches "$output" 'cannot be preloaded'
  succeeds verbline run "${load[@]}" libmlx5.so.1
  matches "$output" 'cannot be preloaded'
}

test_libraries_are_found_relative_to_the_command() {
  copy_installation moved
  ln -s "$copy" link
  LD_LIBRARY_PATH='' prints "$copied_folder" ./link run printenv LD_LIBRARY_PATH
  rm "$copied_folder/libverbline-device.so"
  fails 1 'cannot load the software RDMA device: .*libverbline-device.so' "$copy" run true
  rm "$copied_folder/libverbline-shim.so"
  fails 1 'cannot load the software RDMA device: .*libverbline-shim.so' "$copy" run true
}

test_folder_that_the_loader_would_split_is_refused() {
  local prefix
  for prefix in 'a b' a:b; do
    copy_installation "$prefix"
    fails 1 "cannot preload libraries from '.*/$prefix/.*': the path has a space" "$copy" run true
  done
}
