# shellcheck shell=bash disable=SC2154,SC2034 # compare.sh sets and reads the variables.
# Runs one program once, on the row that is in `transport`, `name`, `size`, `count`, `cores` and
# `figure`. Each `run_` function leaves operations a second in `rate`.

limit=300 # Seconds for one run of one program.
server=

# The measuring side has the first core, and the other side this one.
other_cpu() { if ((cores == 1)); then echo "${cpus%,*}"; else echo "${cpus#*,}"; fi; }

# Usage: run_verbline TEST OPTION...    It also sets `bare_rate`, if the test has a bare loop.
run_verbline() {
  local rates
  rates=$(timeout --foreground "$limit" "$verbline" bench "$@" --transport "$transport" \
    --size "$size" --iterations "$count" --cpus "${cpus%,*},$(other_cpu)" --json |
    jq -er --arg figure "$figure" 'select(.verified)
      | (if $figure == "p99" then 1e6 / .p99_us else .mmsg_per_s * 1e6 end) as $rate
      | "\($rate) \(if .bare then $rate * .bare_gb_per_s / .gb_per_s else 0 end)"') ||
    fail "verbline failed on $transport $name $size"
  read -r rate bare_rate <<<"$rates"
}

stop_server() {
  [[ -n $server ]] || return 0
  kill "$server" 2>/dev/null || true
  wait "$server" 2>/dev/null || true
  server=
}

# Neither rival can pick a port, so this tries some until the server itself listens on one.
# Usage: start_server COMMAND..., where the word PORT stands for it. It sets `port`.
start_server() {
  local _ word call
  for _ in 1 2 3 4 5; do
    port=$((20000 + RANDOM % 10000))
    call=()
    for word; do
      if [[ $word == PORT ]]; then call+=("$port"); else call+=("$word"); fi
    done
    "${call[@]}" >"$scratch/log" 2>&1 &
    server=$!
    for _ in {1..500}; do
      [[ $(ss -Hltnp "sport = :$port") != *"pid=$server,"* ]] || return 0
      kill -0 "$server" 2>/dev/null || break
      sleep 0.02
    done
    stop_server
  done
  fail "'$*' did not start: $(tail -n 1 "$scratch/log")"
}

# Runs the client, and reads its rate with an awk program. Usage: run_client NAME AWK COMMAND...
run_client() {
  if ! timeout --foreground "$limit" "${@:3}" >"$scratch/result" 2>&1 ||
    ! rate=$(awk "$2"' END { print rate; exit !rate }' "$scratch/result"); then
    fail "$1 failed on $transport $name $size: $(tail -n 1 "$scratch/result")"
  fi
  stop_server
}

# Usage: run_ucx PERFTEST TEST OPTION...    Its default windows are those of the table. Its second
# column is a percentile of the latency, and its eighth the overall message rate.
# shellcheck disable=SC2016 # The variables are awk's.
run_ucx() {
  local port value='$8' options=("${@:3}")
  local -x UCX_TLS=$transport
  if [[ $figure == p99 ]]; then
    value='1e6 / $2'
    options+=(-R 99)
  fi
  start_server "$1" -p PORT -c "$(other_cpu)"
  run_client "$1" 'BEGIN { FS = "," } /^ *[0-9]/ && $8 > 0 { rate = '"$value"' }' \
    "$1" 127.0.0.1 -p "$port" -c "${cpus%,*}" -t "$2" -s "$size" -n "$count" \
    -w $((count / 10 + 1)) -f -v "${options[@]}"
}

# Usage: run_fabric FI_PINGPONG    Its seventh column is the microseconds of one message.
# shellcheck disable=SC2016 # The variables are awk's.
run_fabric() {
  local port options=(-m tagged -e rdm -S "$size" -I "$count" -p shm)
  [[ $transport == shm ]] || options+=(-p 'tcp;ofi_rxm' -d lo)
  start_server taskset -c "$(other_cpu)" "$1" -B PORT "${options[@]}"
  run_client "$1" '/^[0-9]/ && $7 > 0 { rate = 1e6 / $7 }' \
    taskset -c "${cpus%,*}" "$1" -P "$port" "${options[@]}" 127.0.0.1
}

# Usage: label_of PERFTEST NUMBER    Names it by the version that the ucx_info beside it gives.
label_of() {
  local info
  info=$(dirname "$(command -v "$1")")/ucx_info
  if [[ -x $info && $("$info" -v) =~ [0-9]+\.[0-9]+\.[0-9]+ ]]; then
    echo "UCX ${BASH_REMATCH[0]}"
  else
    echo "UCX #$2"
  fi
}
