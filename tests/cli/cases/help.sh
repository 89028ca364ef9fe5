# shellcheck shell=bash disable=SC2154 # run_case.sh sets the variables.
# `--version`, and the examples in each `--help`.

test_version_is_the_projects() {
  local version
  version=$(sed -n 's/^project(verbline VERSION \([0-9.]*\) .*/\1/p' "${suite%/tests/*}/CMakeLists.txt")
  succeeds verbline --version
  [[ $output == "verbline $version" ]] || fail "'$output' does not give version $version"
}

# Runs a line as a shell would, with the command under test.
as_typed() { eval "$1"; }

# Checks that `verbline run` accepts a line and starts its program. The programs that the examples name
# need not be installed, so a script takes their place.
run_with_stand_ins() {
  mkdir -p programs
  printf '#!/bin/sh\necho started\n' | tee programs/ibv_devinfo >programs/ib_write_bw
  chmod +x programs/*
  if [[ $("$verbline_program" run true 2>&1) == *'this build has no'* ]]; then
    fails 1 'this build has no software RDMA device' as_typed "$1"
  else
    PATH=$PWD/programs:$PATH succeeds as_typed "$1"
    matches "$output" '^started$'
  fi
}

# Usage: run_examples [COMMAND]    Servers run in the background, and on a free port.
run_examples() {
  local line examples address=
  succeeds verbline "$@" --help
  mapfile -t examples < <(sed -n '/^Examples:$/,/^$/s/^  \(verbline .*\)/\1/p' <<<"$output")
  matches "${examples[*]}" "verbline ${1-}"
  for line in "${examples[@]}"; do
    case $line in
      'verbline echo '* | *' --listen '*) listen server as_typed "${line/:7000/:0}" ;;
      'verbline expose '*)
        start owner as_typed "$line"
        await_line owner err '; waiting for a '
        ;;
      'verbline write '* | 'verbline read '*)
        succeeds as_typed "$line"
        ends owner 0
        ;;
      'verbline run '*) run_with_stand_ins "$line" ;;
      *) succeeds as_typed "${line/127.0.0.1:7000/$address}" ;;
    esac
  done
  case ${1-} in
    '' | echo | ping) kills server ;;
    inspect) kills owner ;;
    bench) ends server 0 ;;
  esac
}

test_every_example_runs() {
  local command commands
  random_file original.bin 100000
  succeeds verbline --help
  mapfile -t commands < <(sed -n '/^Commands:$/,/^$/s/^  \([a-z]\+\) .*/\1/p' <<<"$output")
  matches "${commands[*]}" '^demo .* bench'
  run_examples
  for command in "${commands[@]}"; do
    run_examples "$command"
  done
}
