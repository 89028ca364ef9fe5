#!/usr/bin/env bash
# Usage: plot.sh RESULTS_JSON DIR    Draws each sweep that is among the results, as DIR/NAME.svg.
set -euo pipefail
results=$1 folder=$2

# Usage: points TRANSPORT NAME    Prints a column for each program, in GB/s or microseconds.
points() {
  jq -r --arg transport "$1" --arg name "$2" '
    [.rows[] | select(.transport == $transport and .name == $name)]
    | (["size", .[0].programs[].program] | @tsv),
      (.[] | .size as $size
       | [$size, (.programs[].median | if $name == "sweep_bw" then . * $size / 1e9 else 1e6 / . end)]
       | @tsv)' "$results"
}

while read -r transport name; do
  title='Tagged messages, 32 in flight' unit=GB/s
  [[ $name == sweep_bw ]] || title='Tagged messages, half a round trip' unit=microseconds
  {
    cat <<END
set terminal svg size 720,400 font 'sans-serif,13' background 'white' noenhanced
set datafile separator '\t'
set title '$title, on $transport'
set xlabel 'bytes'
set ylabel '$unit'
set logscale xy
set xrange [4:2**27]
set xtics ('8' 8, '64' 64, '512' 512, '4K' 2**12, '32K' 2**15, '256K' 2**18, '2M' 2**21, '16M' 2**24, '64M' 2**26)
set grid
set key top left reverse Left
\$points <<END_OF_POINTS
END
    points "$transport" "$name"
    echo END_OF_POINTS
    # shellcheck disable=SC2016 # The variable is gnuplot's.
    echo 'plot for [column = 2:*] $points using 1:column title columnhead with linespoints \
      pointtype 2 * column + 3 pointsize 0.5 linewidth (column == 2 ? 2.5 : 1.2)'
  } | gnuplot >"$folder/$transport-${name/_/-}.svg"
done < <(jq -r '.rows[] | select(.name | startswith("sweep_")) | "\(.transport) \(.name)"' \
  "$results" | uniq)
