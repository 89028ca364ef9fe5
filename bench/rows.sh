#!/usr/bin/env bash
# Prints every row of the comparison in the columns of situations.tsv: the targets, the situations
# and the sweeps.
set -euo pipefail
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")

awk -v OFS='\t' 'NR > 1 {
  print $1, $2, $3, $7, 2, "mean", $2 " --window " $4 " --memory " $5, "ucx " $6, $8
}' "$here/targets.tsv"

tail -n +2 "$here/situations.tsv"

# Usage: sweep TRANSPORT TEST NANOSECONDS BYTES_A_NANOSECOND SIZE...
# The two figures are a rough cost of one operation, by which each run takes about 0.15 s.
sweep() {
  local size count
  for size in $(printf '%s\n' "${@:5}" | sort -n); do
    count=$((150000000 / ($3 + size / $4)))
    printf '%s\tsweep_%s\t%d\t%d\t2\tmean\t%s\tucx %s\t0.9\n' \
      "$1" "${2#tag_}" "$size" $((count < 10 ? 10 : count)) "$2" "$2"
  done
}

powers_of_two=() powers_of_four=()
for ((power = 3; power <= 26; power++)); do
  powers_of_two+=($((1 << power)))
  ((power % 2 == 1 && power != 3)) || powers_of_four+=($((1 << power)))
done

# Each also has the first size past each of that transport's thresholds, where a cliff would be.
sweep shm tag_bw 80 10 "${powers_of_two[@]}" 49 32769
sweep shm tag_lat 600 4 "${powers_of_four[@]}" 49 32768 32769
sweep tcp tag_bw 2000 3 "${powers_of_two[@]}" 262145
sweep tcp tag_lat 12000 1 "${powers_of_four[@]}" 262145
