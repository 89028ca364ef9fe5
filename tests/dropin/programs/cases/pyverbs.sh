# shellcheck shell=bash disable=SC2154 # run.sh and run_case.sh set the variables.
# rdma-core's own test suite, from Debian's python3-pyverbs.

# shellcheck source=../words.sh
source "$scripts/words.sh"

test_suite_under_mlx5() {
  cp -r /usr/share/doc/rdma-core/tests .
  gunzip tests/*.gz
  /usr/bin/python3 "$scripts/crypto_keys.py" >keys.json
  export MLX5_CRYPTO_TEST_INFO=$PWD/keys.json VERBLINE_RUN_AS=mlx5
  start suite on first suite /usr/bin/python3 tests/run_tests.py -v
  ends suite 0

  # One line for each test: its file, and "ok" or "skipped REASON".
  stderr_of suite | awk '
    /^test_.* \(tests\./ { split($2, parts, "."); file = parts[2] }
    /(^|\.\.\. )(ok$|skipped )/ { sub(/.*\.\.\. /, ""); print file, $0 }' >results
  local passed offloads
  passed=$(grep -c ' ok$' results)
  offloads=$(grep -cE '^test_mlx5_(mkey|dma_memcpy|raw_wqe|dc|crypto) ok$' results)
  echo "Of $(wc -l <results) tests, $passed pass, $offloads of them on the mlx5 offloads. Skipped:"
  sed -nE 's/^[^ ]+ skipped .(.*).$/\1/p' results | sort | uniq -c | sort -rn | tee skips
  matches "$(stderr_of suite)" "Ran $(wc -l <results) tests"
  ((passed >= 152 && offloads >= 25)) || fail "fewer tests pass than used to"
  if grep -viEf <(grep '^[^#]' "$scripts/allowed_skips.txt") skips; then
    fail "allowed_skips.txt does not have the reasons above"
  fi
}
