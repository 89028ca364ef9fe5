#!/usr/bin/env bash
# Follows each link in the manual to its file and its heading. Run it in the checkout.
set -euo pipefail

anchors_of() {
  sed -n 's/^#\+ //p' "$1" | tr '[:upper:] ' '[:lower:]-' | tr -cd '[:alnum:]_\n-'
}

status=0
count=0
for page in *.md docs/*.md; do
  while IFS='#' read -r file anchor; do
    ((++count))
    target=${file:+$(dirname "$page")/$file}
    target=${target:-$page}
    if [[ ! -e $target ]] || { [[ $anchor ]] && ! grep -qxF "$anchor" <(anchors_of "$target"); }; then
      echo "$page: nothing at $file${anchor:+#$anchor}" >&2
      status=1
    fi
  done < <(awk '/^```/ { code = !code } !code' "$page" | grep -oP '\]\(\K(?!https?:)[^)]+')
done
echo "$count links"
((count > 0 && status == 0))
