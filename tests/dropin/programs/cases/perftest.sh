# shellcheck shell=bash disable=SC2154 # run.sh and run_case.sh set the variables.
# perftest, with its own exchange over TCP and with rdma_cm.

# shellcheck source=../words.sh
source "$scripts/words.sh"

# Usage: each_tool tcp|cm OPTION...
each_tool() {
  local tool rounds
  rounds=$(count 5000 200)
  for tool in ib_{send,write,read,atomic}_{bw,lat}; do
    pair "$1" 18515 "$tool" --CPU-freq --iters "$rounds" "${@:2}"
    matches "$output" $'\n'" [0-9]+ +$rounds +[0-9]"
    carried client requests "$rounds"
  done
}

test_all_tools() { each_tool tcp; }
test_all_tools_with_rdma_cm() { each_tool cm -R; }

test_sizes_up_to_8_mib() {
  local tool
  for tool in ib_{send,write,read}_bw; do
    # perftest spends a fifth of a second on its clock for each size.
    pair tcp 18515 "$tool" --CPU-freq "$(count --all --size=8388608)" --iters "$(count 200 20)"
    matches "$output" $'\n 8388608 '
  done
}

test_other_types_of_queue_pair() {
  pair tcp 18515 ib_send_bw --CPU-freq --connection UD
  pair tcp 18515 ib_send_bw --CPU-freq --connection UC --bidirectional
  pair tcp 18515 ib_send_bw --CPU-freq --use-srq --qp 4
  pair tcp 18515 ib_send_lat --CPU-freq --events
  VERBLINE_RUN_AS=mlx5 pair tcp 18515 ib_write_bw --CPU-freq
}
