# shellcheck shell=bash disable=SC2154 # run.sh and run_case.sh set the variables.
# UCX, libfabric and Open MPI. Each could use another transport, so each case checks the counters.

# shellcheck source=../words.sh
source "$scripts/words.sh"

export UCX_TLS=rc_verbs,ud_verbs UCX_NET_DEVICES=verbline0:1

# Usage: ucx_test BIN_FOLDER TEST SIZE
ucx_test() {
  local rounds
  rounds=$(count 10000 200)
  start_server tcp 13337 "$1/ucx_perftest"
  run_client "$1/ucx_perftest" "$server_address" -t "$2" -s "$3" -n "$rounds" -w 10
  matches "$output" "Final: +$rounds "
  [[ $output$(stdout_of server) != *'UCX  ERROR'* ]] || fail "UCX has logged an error"
  (($(counted client request_bytes) + $(counted server request_bytes) >= rounds * $3)) ||
    fail "the device did not carry the bytes of $2"
  echo "$2 with $3 bytes"
  report client server
}

# Usage: ucx_tests BIN_FOLDER
ucx_tests() {
  ucx_test "$1" tag_lat 8
  ucx_test "$1" tag_bw 262144
  ucx_test "$1" ucp_put_bw 4096
  ucx_test "$1" ucp_get 4096
  ucx_test "$1" ucp_fadd 8
  UCX_TLS=ud_verbs ucx_test "$1" tag_bw 20000
}

test_ucx() { ucx_tests /usr/bin; }
test_ucx_of_conda() { ucx_tests "$conda/bin"; }

test_libfabric() {
  local endpoint rounds
  rounds=$(count 1000 50)
  for endpoint in msg:65536 rdm:262144 dgram:1024; do
    pair tcp 47592 fi_pingpong -p verbs -e "${endpoint%:*}" -S "${endpoint#*:}" -I "$rounds" -c
    (($(counted client request_bytes) + $(counted server request_bytes) >= \
      2 * rounds * ${endpoint#*:})) || fail "the device did not carry the bytes of $endpoint"
    echo "$endpoint"
    report client server
  done
}

# Usage: mpi OPTION...
mpi() {
  start job on first job mpirun -n 4 --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 \
    "$@" /usr/bin/python3 "$scripts/mpi_exchange.py" "$(count 20 2)"
  ends job 0
  [[ $(stdout_of job) =~ verified\ ([0-9]+)\ bytes ]] || fail "the job has verified nothing"
  carried job request_bytes "${BASH_REMATCH[1]}"
  echo "${BASH_REMATCH[0]}"
  report job
}

test_open_mpi_over_ucx() {
  mpi --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any
}

test_open_mpi_over_openib() {
  VERBLINE_RUN_LINK=infiniband mpi --mca pml ob1 --mca btl openib,self --mca btl_openib_allow_ib 1
}
