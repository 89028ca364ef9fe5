#!/usr/bin/env bash
# Runs the rows of targets.tsv with `verbline bench` and with ucx_perftest, and prints the ratios.
set -euo pipefail
export LC_ALL=C

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
limit=300 # Seconds for one run of one program.

usage() {
  cat <<'END'
Usage: ./dev bench [OPTION...] [PATTERN...]

Runs each row of bench/targets.tsv with `verbline bench` and with ucx_perftest, in turn, over
loopback and on the same two cores. The ratio is our median rate over that of the fastest UCX.

  PATTERN          Only rows whose "TRANSPORT TEST SIZE" matches one of these extended regular
                   expressions, as in: tcp 'shm tag_bw 8$'
  --ucx PATH       A ucx_perftest to compare with; may be repeated (default: the one on PATH)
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
perftests=() patterns=() runs=5 cpus='' iterations='' verbose=false
while (($# > 0)); do
  case $1 in
    -h | --help) usage && exit ;;
    --verbose) verbose=true ;;
    --ucx | --runs | --cpus | --iterations | --verbline)
      [[ -n ${2-} ]] || wrong_call "$1 needs a value"
      case $1 in
        --ucx) perftests+=("$2") ;;
        --verbline) verbline=$2 ;;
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
mapfile -t names < <(awk 'NR > 1 { print $1, $2, $3 }' "$here/targets.tsv" | grep -E "${patterns[@]}")
((${#names[@]} > 0)) || wrong_call "no row matches"
for program in "$verbline" "${perftests[@]}" jq ss; do
  command -v "$program" >/dev/null || fail "cannot find the program '$program'"
done
cpus=${cpus:-$(first_two_cpus)}
[[ -n $cpus ]] || fail "the comparison needs two cores"

export VERBLINE_INTERFACES=lo UCX_NET_DEVICES=lo UCX_WARN_UNUSED_ENV_VARS=n
scratch=$(mktemp -d)
server=
stop_server() {
  [[ -n $server ]] || return 0
  kill "$server" 2>/dev/null || true
  wait "$server" 2>/dev/null || true
  server=
}
trap 'stop_server; rm -rf "$scratch"' EXIT

# The functions below work on the row in these variables, and leave operations a second in `rate`.
transport='' test='' size='' window='' memory='' ucx_test='' count='' target='' rate=''

run_verbline() {
  rate=$(timeout --foreground "$limit" "$verbline" bench "$test" --transport "$transport" \
    --size "$size" --window "$window" --memory "$memory" --iterations "$count" --cpus "$cpus" \
    --json | jq -e 'select(.verified) | .mmsg_per_s * 1e6') ||
    fail "verbline failed on $transport $test $size"
}

# ucx_perftest cannot pick a port, so this tries some until the server itself listens on one.
start_server() {
  local _
  for _ in 1 2 3 4 5; do
    port=$((20000 + RANDOM % 10000))
    UCX_TLS=$transport "$1" -p "$port" -c "${cpus#*,}" >"$scratch/log" 2>&1 &
    server=$!
    for _ in {1..500}; do
      [[ $(ss -Hltnp "sport = :$port") != *"pid=$server,"* ]] || return 0
      kill -0 "$server" 2>/dev/null || break
      sleep 0.02
    done
    stop_server
  done
  fail "$1 did not start: $(tail -n 1 "$scratch/log")"
}

# Its default windows are those of the table. The eighth column is the overall message rate.
run_ucx() {
  local port
  start_server "$1"
  if ! UCX_TLS=$transport timeout --foreground "$limit" "$1" 127.0.0.1 -p "$port" \
    -c "${cpus%,*}" -t "$ucx_test" -s "$size" -n "$count" -w $((count / 10 + 1)) -f -v \
    >"$scratch/result" 2>&1 ||
    ! rate=$(awk -F, '/^ *[0-9]/ && $8 > 0 { rate = $8 } END { print rate; exit !rate }' \
      "$scratch/result"); then
    fail "$1 failed on $transport $ucx_test $size: $(tail -n 1 "$scratch/result")"
  fi
  stop_server
}

# Prints a rate in the unit that suits the row.
figure() {
  awk -v rate="$1" -v test="$test" -v size="$size" 'BEGIN {
    if (test ~ /_lat$/) printf "%.3f us", 1e6 / rate
    else if (size < 1024) printf "%.3f M/s", rate / 1e6
    else printf "%.2f GB/s", rate * size / 1e9
  }'
}

# Usage: record PROGRAM_NUMBER NAME
record() {
  echo "$rate" >>"$scratch/rates.$1"
  if $verbose; then
    echo "  $transport $test $size, $2: $(figure "$rate")" >&2
  fi
}

median() {
  sort -g "$1" | awk '{ all[NR] = $1 }
    END { printf "%.3f\n", (all[int((NR + 1) / 2)] + all[int(NR / 2) + 1]) / 2 }'
}

# Usage: print_line NAME FIGURE... RATIO TARGET VERDICT
print_line() {
  printf '%-22s' "$1"
  printf ' %13s' "${@:2:$#-4}"
  printf ' %7s %7s%s\n' "${@: -3:2}" "${!#:+  ${!#}}"
}

compare_row() {
  local run index medians=() figures=() ratio verdict
  rm -f "$scratch"/rates.*
  for ((run = 0; run < runs; run++)); do
    run_verbline
    record 0 verbline
    for index in "${!perftests[@]}"; do
      run_ucx "${perftests[index]}"
      record $((index + 1)) "${labels[index]}"
    done
  done
  for ((index = 0; index <= ${#perftests[@]}; index++)); do
    medians+=("$(median "$scratch/rates.$index")")
    figures+=("$(figure "${medians[index]}")")
  done
  read -r ratio verdict < <(awk -v target="$target" '{
    for (i = 2; i <= NF; i++) if ($i > best) best = $i
    printf "%.2f %s\n", $1 / best, ($1 / best >= target ? "met" : "MISSED")
  }' <<<"${medians[*]}")
  print_line "$transport $test $size" "${figures[@]}" "$ratio" "$target" "$verdict"
}

# Names a ucx_perftest by the version that the ucx_info beside it gives, or else by its place.
label_of() {
  local info
  info=$(dirname "$(command -v "${perftests[$1]}")")/ucx_info
  if [[ -x $info && $("$info" -v) =~ [0-9]+\.[0-9]+\.[0-9]+ ]]; then
    echo "UCX ${BASH_REMATCH[0]}"
  else
    echo "UCX #$(($1 + 1))"
  fi
}

labels=()
for index in "${!perftests[@]}"; do
  labels+=("$(label_of "$index")")
done
offered=$("$verbline" bench --help)
absent=()

echo "Median of $runs, on CPUs $cpus of $(awk -F ': ' '/^model name/ { name = $2 }
  END { print name ? name : "this machine" }' /proc/cpuinfo)"
print_line row verbline "${labels[@]}" ratio target ''
for name in "${names[@]}"; do
  read -r transport test size window memory ucx_test count target _ \
    < <(grep -F "${name// /$'\t'}"$'\t' "$here/targets.tsv")
  count=${iterations:-$count}
  if [[ $offered == *$'\n'"  $test "* ]]; then
    compare_row
  else
    absent+=("$name")
  fi
done
for name in "${absent[@]}"; do
  echo "Not run, since verbline bench has no such test: $name"
done
