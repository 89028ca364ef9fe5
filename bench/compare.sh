#!/usr/bin/env bash
# Runs each row of rows.sh with `verbline bench` and with its rivals, and reports the ratios.
set -euo pipefail
export LC_ALL=C

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
# shellcheck source=programs.sh
source "$here/programs.sh"

usage() {
  cat <<'END'
Usage: ./dev bench [OPTION...] [PATTERN...]

Runs the rows of bench/targets.tsv and bench/situations.tsv, and sweeps from 8 bytes to 64 MiB, with
`verbline bench` and with its rivals: in turn, over loopback and on the same two cores. The ratio is
our median rate over that of the fastest rival. It writes results.json, and SVG plots of the sweeps.

  PATTERN          Only rows whose "TRANSPORT NAME SIZE" matches one of these extended regular
                   expressions, as in: 'shm tag_bw 8$' 'tcp sweep_bw' qp_
  --ucx PATH       A ucx_perftest to compare with; may be repeated (default: the one on PATH)
  --fabric PATH    libfabric's fi_pingpong, to show beside tag_lat (./dev gives the one on PATH)
  --output DIR     Where the results go (default build/bench)
  --runs N         Runs of each program for each row (default 5)
  --cpus A,B       The two cores (default: the first two that this process may use)
  --iterations N   Instead of each row's own count
  --verbline PATH  The command to measure (default build/release/bin/verbline)
  --verbose        Print the figure of each run on standard error

Exit status: 0 even if a target is missed, 1 if a run fails, 2 for a wrong call.
END
}

fail() {
  echo "compare: $1" >&2
  exit "${2-1}"
}

wrong_call() { fail "$1; see --help" 2; }

first_two_cpus() {
  awk '/^Cpus_allowed_list/ {
    for (i = 1; i <= split($2, ranges, ","); i++) {
      last = split(ranges[i], ends, "-")
      for (cpu = ends[1] + 0; cpu <= ends[last] + 0 && found < 2; cpu++) cpus[found++] = cpu
    }
    if (found == 2) print cpus[0] "," cpus[1]
  }' /proc/self/status
}

verbline=$here/../build/release/bin/verbline
perftests=() patterns=() runs=5 cpus='' iterations='' fabric='' verbose=false
output=$(realpath -m "$here/../build/bench")
while (($# > 0)); do
  case $1 in
    -h | --help) usage && exit ;;
    --verbose) verbose=true ;;
    --ucx | --fabric | --output | --runs | --cpus | --iterations | --verbline)
      [[ -n ${2-} ]] || wrong_call "$1 needs a value"
      case $1 in
        --ucx) perftests+=("$2") ;;
        --verbline | --fabric | --output) declare "${1#--}=$2" ;;
        --cpus)
          [[ $2 =~ ^([0-9]+),([0-9]+)$ && ${BASH_REMATCH[1]} != "${BASH_REMATCH[2]}" ]] ||
            wrong_call "--cpus: '$2' is not two different CPUs, such as 0,1"
          cpus=$2
          ;;
        *)
          [[ $2 =~ ^[1-9][0-9]{0,14}$ ]] || wrong_call "$1: '$2' is not a whole number above 0"
          declare "${1#--}=$2"
          ;;
      esac
      shift
      ;;
    -*) wrong_call "unknown option '$1'" ;;
    *) patterns+=(-e "$1") ;;
  esac
  shift
done
((${#perftests[@]} > 0)) || perftests=(ucx_perftest)
((${#patterns[@]} > 0)) || patterns=(-e '')
rows=()
while IFS= read -r row; do
  if grep -qE "${patterns[@]}" <<<"$(cut -f 1-3 --output-delimiter ' ' <<<"$row")"; then
    rows+=("$row")
  fi
done < <("$here/rows.sh")
((${#rows[@]} > 0)) || wrong_call "no row matches"
for program in "$verbline" "${perftests[@]}" ${fabric:+"$fabric"} jq ss gnuplot; do
  command -v "$program" >/dev/null || fail "cannot find the program '$program'"
done
cpus=${cpus:-$(first_two_cpus)}
[[ -n $cpus ]] || fail "the comparison needs two cores"

export VERBLINE_INTERFACES=lo UCX_NET_DEVICES=lo UCX_WARN_UNUSED_ENV_VARS=n FI_TCP_IFACE=lo
scratch=$(mktemp -d)
trap 'stop_server; rm -rf "$scratch"' EXIT
mkdir -p "$output"

# Notes `rate` for the row. Usage: record PROGRAM ROLE, where ROLE is ours, rival or aside.
record() {
  echo "{\"program\": \"$1\", \"role\": \"$2\", \"rate\": $rate}" >>"$scratch/runs"
  if $verbose; then
    printf '  %s %s %s, %s: %.0f a second\n' "$transport" "$name" "$size" "$1" "$rate" >&2
  fi
}

# Runs each program of the row once.
run_round() {
  local index
  run_verbline "${ours[@]}"
  record verbline ours
  case ${rival[0]} in
    bare) rate=$bare_rate && record bare rival ;;
    verbline) run_verbline "${rival[@]:1}" && record "${rival[1]}" rival ;;
    ucx)
      for index in "${!perftests[@]}"; do
        run_ucx "${perftests[index]}" "${rival[@]:1}"
        record "${labels[index]}" rival
      done
      ;;
  esac
  if [[ -n $fabric && $name == tag_lat ]]; then
    run_fabric "$fabric"
    record libfabric aside
  fi
}

compare_row() {
  local run
  : >"$scratch/runs"
  for ((run = 0; run < runs; run++)); do
    run_round
  done
  jq -L "$here" -cs --arg transport "$transport" --arg name "$name" --argjson size "$size" \
    --arg test "${ours[0]}" --arg target "$target" 'include "report"; row($ARGS.named)' \
    "$scratch/runs" | tee -a "$scratch/rows" | jq -L "$here" -r 'include "report"; line'
}

labels=()
for index in "${!perftests[@]}"; do
  labels+=("$(label_of "${perftests[index]}" $((index + 1)))")
done
processor=$(awk -F ': ' '/^model name/ { name = $2 } END { print name ? name : "this machine" }' \
  /proc/cpuinfo)

echo "Median of $runs, on CPUs $cpus of $processor"
jq -L "$here" -nr 'include "report"; heading'
for row in "${rows[@]}"; do
  IFS=$'\t' read -r transport name size count cores figure our_call their_call target <<<"$row"
  read -ra ours <<<"$our_call"
  read -ra rival <<<"$their_call"
  count=${iterations:-$count}
  compare_row
done
jq -s --arg processor "$processor" --arg kernel "$(uname -r)" --arg cpus "$cpus" \
  --argjson runs "$runs" '$ARGS.named + {rows: .}' "$scratch/rows" >"$output/results.json"
"$here/plot.sh" "$output/results.json" "$output"
echo "The results are in $output"
