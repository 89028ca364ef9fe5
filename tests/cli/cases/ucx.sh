# shellcheck shell=bash disable=SC2154 # run_case.sh sets the variables.
# The command and UCX.

ucp_peer() { exec "${verbline_program%/*}/ucp_peer" "$@"; }

has_ucx() { grep -qE '/libuc[mpst]\.so' "/proc/$(pid_of "$1")/maps"; }

test_echo_serves_ucp_programs_and_ping_one_after_another() {
  local _
  listen server verbline echo ucx://127.0.0.1:0
  matches "$address" '^ucx://127\.0\.0\.1:[0-9]+$'
  has_ucx server || fail 'UCX is not among the libraries of the server'
  for _ in 1 2; do
    succeeds ucp_peer echo "${address##*:}"
    matches "$output" 'all is well$'
  done
  succeeds verbline ping "$address" --count 3 --size 1M
  matches "$output" '3 replies of 1 MiB from ucx://.* over ucx'
  kills server
}

test_ucx_is_loaded_only_for_its_addresses() {
  listen server verbline echo 127.0.0.1:0
  succeeds verbline ping "$address" --count 1
  ! has_ucx server || fail 'the server has loaded UCX'
  LD_DEBUG=files start info verbline info --json
  ends info 0
  [[ $(stderr_of info) == *libgcrypt* && $(stderr_of info) != *libuc[mpst].so* ]] ||
    fail 'info has loaded UCX'
  output=$(stdout_of info)
  json_holds '.features | map(select(.name == "UCX budget")) | .[0].support == "unsupported"'
}
