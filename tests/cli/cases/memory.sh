# shellcheck shell=bash disable=SC2154 # run_case.sh sets the variables.
# The memory of `expose`, `write` and `read` does not grow with the file.

# Usage: measured NAME verbline ARGUMENT...    Records the command's peak resident size.
measured() { peer peak "$scratch/$1.peak" "$verbline_program" "${@:3}" --transport "$transport"; }

# Usage: stayed_small NAME...    Each may have 32 MiB more than a command that moves nothing, which
# needs under 16 MiB except in a build with a sanitizer.
stayed_small() {
  local name idle peak
  succeeds peer peak "$scratch/idle.peak" "$verbline_program" info
  idle=$(<"$scratch/idle.peak")
  for name in "$@"; do
    peak=$(<"$scratch/$name.peak")
    ((peak > 0 && peak - idle < 32 * 1024)) || fail "$name had $peak KiB; an idle command has $idle"
  done
}

# 128 MiB in which no piece equals its neighbours.
large_file() {
  random_file "$scratch/part" $((8 * 1024 * 1024 + 1))
  for _ in {1..16}; do cat "$scratch/part"; done >"$1"
}

each_read_of_a_large_file() {
  large_file original
  expose measured owner -- --input original --readers 3
  start first measured first verbline read grant.vl copy
  start second measured second verbline read grant.vl /dev/null
  succeeds into whole peer read grant.vl
  ends first 0
  ends second 0
  ends owner 0
  cmp original copy
  cmp original whole
  stayed_small owner first second
}

each_write_of_a_large_file() {
  large_file original
  expose measured owner -- --size 1T --output copy
  succeeds measured writer verbline write grant.vl original
  ends owner 0
  cmp original copy
  stayed_small owner writer
}

each_single_write_of_another_program() {
  large_file original
  expose measured owner -- --size 1G --output copy
  succeeds peer write_file grant.vl original
  ends owner 0
  cmp original copy
  stayed_small owner
}

each_pipes_of_expose() {
  large_file original
  mkfifo pipe
  start feeder into pipe cat original
  expose measured offer -- --input pipe
  succeeds over read grant.vl copy
  ends owner 0
  ends feeder 0

  start checker cmp original pipe
  expose measured receiver -- --size 1G --output pipe
  succeeds over write grant.vl copy
  ends owner 0
  ends checker 0
  stayed_small offer receiver
}
