# shellcheck shell=bash disable=SC2154 # run_case.sh sets the variables.
# bench/compare.sh, on stand-ins whose figures are known.

compare() { exec "${suite%/*}/../../../bench/compare.sh" --cpus 0,1 --verbline ./ours "$@"; }

# Usage: stand_in NAME RATE...    Each run notes its name in `order`, and gives the next rate, in
# millions a second. As the server of a ucx_perftest, it only listens.
stand_in() {
  printf '%s\n' "${@:2}" >"$1.rates"
  cat >"$1" <<END
#!/usr/bin/env bash
[[ \$1 != -p ]] || exec "$verbline_program" echo "127.0.0.1:\$2"
[[ \$2 != --help ]] || exec printf 'Tests:\n  tag_lat \n  tag_bw \n'
echo $1 >>order
rate=\$(sed -n "\$(grep -cx $1 order)p" $1.rates)
[[ -n \$rate ]] || { echo 'no more rates' >&2 && exit 1; }
if [[ \$1 == bench ]]; then
  echo "{\"mmsg_per_s\": \$rate, \"verified\": \${VERIFIED-true}}"
else
  echo "1,0,0,0,0,0,0,\${rate}000000"
fi
END
  chmod +x "$1"
}

test_ratio_is_of_medians_and_against_the_best() {
  stand_in ours 90 30 1
  stand_in old 99 4 5
  stand_in new 1 10 11
  succeeds compare --runs 3 --ucx ./old --ucx ./new 'shm tag_bw 8$'
  matches "$output" 'shm tag_bw 8 +30.000 M/s +5.000 M/s +10.000 M/s +3.00 +2.5 +met$'
  matches "$(paste -sd ' ' order)" '^(ours old new ?){3}$'
}

test_missed_targets_and_absent_tests_are_named() {
  stand_in ours 2
  stand_in ucx 4
  succeeds compare --runs 1 --ucx ./ucx 'tcp tag_lat' 'tcp read_bw'
  matches "$output" 'tcp tag_lat 8 +0.500 us +0.250 us +0.50 +1.0 +MISSED'
  matches "$output" 'Not run.*tcp read_bw'
}

test_command_offers_the_test_of_every_row() {
  local test
  succeeds verbline bench --help
  while read -r _ test _; do
    matches "$output" $'\n'"  $test "
  done < <(tail -n +2 "${suite%/*}/../../../bench/targets.tsv")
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
  for call in --frobnicate --runs '--runs 0' '--cpus 1,1' no-such-row; do
    # shellcheck disable=SC2086 # A call is several words.
    start script compare $call
    ends script 2
  done
}
