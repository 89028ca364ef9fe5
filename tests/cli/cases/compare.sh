# shellcheck shell=bash disable=SC2154 # run_case.sh sets the variables.
# bench/compare.py, on stand-ins whose figures are known.

compare() { exec "${suite%/*}/../../../bench/compare.py" --cpus 0,1 --verbline ./ours \
  --output results "$@"; }

# Usage: stand_in NAME RATE...    Each run notes its name in `order`, and gives the next rate, in
# millions a second. As a server, it only listens.
stand_in() {
  printf '%s\n' "${@:2}" >"$1.rates"
  cat >"$1" <<END
#!/usr/bin/env bash
[[ \$1 != -[pB] ]] || exec "$verbline_program" echo "127.0.0.1:\$2"
echo $1 >>order
echo "\$*" >>$1.calls
rate=\$(sed -n "\$(grep -cx $1 order)p" $1.rates)
[[ -n \$rate ]] || { echo 'no more rates' >&2 && exit 1; }
if [[ \$1 == bench ]]; then
  echo "{\"mmsg_per_s\": \$rate, \"p99_us\": 2, \"verified\": \${VERIFIED-true},
    \"encrypted\": \$([[ \$VERBLINE_ENCRYPTION == required ]] && echo "\${ENCRYPTS-true}" || echo false),
    \"gb_per_s\": 3, \"bare\": \"loop\", \"bare_gb_per_s\": 4}"
elif [[ \$1 == -P ]]; then
  echo "8 1 =1 16 0.0s 0 \$rate 0"
else
  echo "1,5,0,0,0,0,0,\${rate}000000"
fi
END
  chmod +x "$1"
}

test_ratio_is_the_median_of_turns_against_the_best() {
  stand_in ours 90 30 1
  stand_in old 9 5 4
  stand_in new 30 5 10
  succeeds compare --runs 3 --ucx ./old --ucx ./new 'shm tag_bw 8$'
  matches "$output" 'shm tag_bw 8 +30.000 M/s +3.00 +2.5 +met +UCX #1: 5.000 M/s, UCX #2: 10.000 M/s'
  matches "$(paste -sd ' ' order)" '^(ours old new ?){3}$'
  output=$(cat results/results.json)
  json_holds '.runs == 3 and (.rows | length) == 1'
  json_holds '.rows[0] | .ratio == 3 and .met and .programs[0].rates == [9e7, 3e7, 1e6]'
}

test_missed_target_is_named_and_libfabric_stands_aside() {
  stand_in ours 2
  stand_in ucx 4
  stand_in fabric 0.1
  succeeds compare --runs 1 --ucx ./ucx --fabric ./fabric 'tcp tag_lat'
  matches "$output" 'tcp tag_lat 8 +0.500 us +0.50 +1.1 +MISSED +UCX #1: 0.250 us, libfabric: 0.100 us'
}

test_situations_have_their_own_rivals_and_figures() {
  stand_in ours 1 1 1 6 8
  stand_in ucx 1 1
  succeeds compare --runs 1 --ucx ./ucx 'shm (p99|one_core|pages|qp_lat)'
  matches "$output" 'shm p99 8 +2.000 us +2.50 '
  matches "$output" 'shm pages 32768 .* 0.75 +1.4 +MISSED +bare'
  matches "$output" 'shm qp_lat 8 .* 0.75 +0.7 +met +tag_lat: 0.125 us'
  matches "$(sed -n 1p ucx.calls)" ' -R 99$'
  matches "$(sed -n 2p ours.calls)" ' --cpus 0,0 '
}

test_two_builds_take_turns_and_the_ratio_is_of_pairs() {
  stand_in ours 2 30 8
  stand_in other 1 10 16
  succeeds compare --runs 3 --against ./other 'shm tag_bw 8$'
  matches "$output" 'shm tag_bw 8 +8.000 M/s +2.00 +- +other build: 10.000 M/s'
  matches "$(paste -sd ' ' order)" '^ours other other ours ours other$'
  cmp ours.calls other.calls
}

test_encryption_is_compared_with_plain_tcp_and_ucx_stands_aside() {
  stand_in ours 2 4 2
  stand_in ucx 8
  succeeds compare --runs 1 --ucx ./ucx 'tls tag_bw 8$'
  matches "$output" 'tls tag_bw 8 +2.000 M/s +0.50 +0.7 +MISSED +plain: 4.000 M/s, UCX #1: 8.000 M/s'
  ENCRYPTS=false start script compare --ucx ./ucx 'tls tag_bw 8$'
  ends script 1
  matches "$(stderr_of script)" 'the connection was not encrypted'
}

test_user_jobs_run_on_each_ucx_and_get_a_geometric_mean() {
  mkdir -p prefix/bin
  stand_in ours 1
  stand_in prefix/bin/ucx 1
  cat >verbline_jobs <<'END'
#!/usr/bin/env bash
echo $(($3 == 8 ? 8000000 : 2000000))
END
  cat >ucp_jobs <<'END'
#!/usr/bin/env bash
echo "$UCX_TLS $LD_LIBRARY_PATH $*" >>ucp.calls
echo 1000000
END
  chmod +x verbline_jobs ucp_jobs
  succeeds compare --runs 1 --ucx prefix/bin/ucx 'shm stream (8|256)$'
  matches "$output" 'shm stream 8 +8.000 M/s +8.00 +0.95 +met'
  matches "$output" 'Geometric mean of 2 user jobs: 4.00 \(target 1.7\)'
  matches "$(sed -n 1p ucp.calls)" '^shm /.*/prefix/lib stream shm 8 [0-9]+ 0 1$'
}

test_every_user_job_moves_the_right_bytes() {
  local cpu job transport
  cpu=$(taskset -cp $$ | grep -oE '[0-9]+$')
  for transport in shm tcp; do
    for job in round_trip stream requests page_writes page_reads; do
      succeeds "${verbline_program%/*}/verbline_jobs" "$job" "$transport" 65536 3 "$cpu" "$cpu"
      matches "$output" '^[0-9]+\.[0-9]+$'
    done
  done
}

test_sweep_is_plotted() {
  stand_in ours 4 2
  stand_in ucx 2 2
  succeeds compare --runs 1 --ucx ./ucx 'shm sweep_bw (8|16)$'
  matches "$(cat results/shm-sweep-bw.svg)" '<svg.*verbline.*UCX #1.*</svg>'
}

test_command_offers_the_test_of_every_row() {
  local test
  succeeds verbline bench --help
  while read -r test _; do
    matches "$output" $'\n'"  $test "
  done < <(compare --list | awk -F '\t' '
    $8 != "ucp" && $7 !~ /^ib_/ { print $7 }
    sub(/^verbline /, "", $8) { print $8 }' | sort -u)
}

test_failed_run_gives_no_ratio() {
  stand_in ours 2 2
  stand_in ucx
  start script compare --ucx ./ucx 'shm tag_lat'
  ends script 1
  matches "$(stderr_of script)" 'ucx failed on shm tag_lat 8: no more rates'
  VERIFIED=false start script compare --ucx ./ucx 'shm tag_lat'
  ends script 1
  matches "$(stderr_of script)" 'verbline failed on shm tag_lat 8'
}

test_wrong_calls_get_status_2() {
  local call
  for call in --frobnicate --runs '--runs 0' '--cpus 1,1' no-such-row '(' \
    '--ucx a --against b'; do
    # shellcheck disable=SC2086 # A call is several words.
    start script compare $call
    ends script 2
  done
}
