#!/usr/bin/env bash
# Gets Verbline in each way that docs/install.md gives, outside the checkout, and runs a program
# built against it. It installs the package on this machine, and purges it afterwards.
# Usage: run.sh DEB STATIC_BUILD_FOLDER
set -Eeuo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
deb=$(realpath -e "${1:?usage: run.sh DEB STATIC_BUILD_FOLDER}")
static_build=$(realpath -e "${2:?usage: run.sh DEB STATIC_BUILD_FOLDER}")
# shellcheck source=../../scripts/packages.sh
source "$root/scripts/packages.sh"
export VERBLINE_INTERFACES=lo UCX_NET_DEVICES=lo LC_ALL=C
unset VERBLINE_TRANSPORTS LD_LIBRARY_PATH PKG_CONFIG_PATH CMAKE_PREFIX_PATH CMAKE_BUILD_TYPE DESTDIR
# Under a git hook, these would name the checkout's own repository.
unset GIT_DIR GIT_INDEX_FILE GIT_WORK_TREE

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# Usage: matches TEXT PATTERN
matches() { [[ $1 =~ $2 ]] || fail "'$1' does not match '$2'"; }

# Usage: lacks TEXT PATTERN
lacks() { ! grep -E "$2" <<<"$1" >&2 || fail "the lines above match '$2'"; }

# Shows a command's output only if it fails.
quietly() {
  "$@" >"$scratch/log" 2>&1 || { cat "$scratch/log" >&2 && fail "$*"; }
}

step() {
  local start=$SECONDS
  "$@"
  echo "package: $1 passed in $((SECONDS - start)) s"
}

apt_get() {
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -y -qq --no-install-recommends -o DPkg::Lock::Timeout=120 "$@"
}

has_package() {
  local status
  status=$(dpkg-query -W -f '${db:Status-Status}' verbline 2>/dev/null) &&
    [[ $status != not-installed ]]
}

clean_up() {
  if has_package; then
    apt_get purge verbline
  fi
  rm -rf "$scratch"
}

# The consumer

# Usage: configure_consumer FOLDER CMAKE_OPTION...
configure_consumer() { quietly cmake -S source -B "$1" -G Ninja "${@:2}"; }

# Usage: runs PROGRAM [ARGUMENT]
runs() {
  local transport said
  for transport in shm tcp; do
    said=$(VERBLINE_TRANSPORTS=$transport "$@") || fail "$1 failed over $transport"
    matches "$said" '^the message and the write arrived$'
  done
}

# Usage: builds_both_ways NAME PREFIX    What is found must be under the prefix.
builds_both_ways() {
  local flags
  configure_consumer "$1"
  matches "$(grep '^verbline_DIR:' "$1/CMakeCache.txt")" "=$2/lib"
  quietly cmake --build "$1"
  runs "$1/consumer"

  matches "$(pkg-config --modversion verbline)" "^$version$"
  matches "$(realpath "$(pkg-config --variable=includedir verbline)")" "^$2/include$"
  read -ra flags < <(pkg-config --cflags --libs verbline)
  quietly "${CXX-c++}" -std=c++20 source/consumer.cpp "${flags[@]}" -o "$1/by_pkg_config"
  runs "$1/by_pkg_config"
}

command_works() {
  local said
  matches "$("$1" --version)" "^verbline $version$"
  said=$(timeout 120 "$1" demo) || fail "$1 demo failed"
  matches "$said" '^shm: .*verified every page.*tcp: .*verified every page'
}

run_shows_the_device() {
  local said
  said=$(timeout 60 "$1" run -- ibv_devinfo) || fail "$1 run -- ibv_devinfo failed"
  matches "$said" 'hca_id:[[:space:]]+verbline0'
}

# Usage: loads PROGRAM PREFIX
loads() {
  local library
  library=$(ldd "$1" | awk -v name="$soname" '$1 == name { print $3 }')
  [[ $library && $(realpath "$library") == "$2"/lib/* ]] || fail "$1 does not load $soname of $2"
}

# Usage: configure_embedded FOLDER CMAKE_OPTION...    As if only the library's needs were installed.
configure_embedded() {
  local targets
  configure_consumer "$@" -DCMAKE_DISABLE_FIND_PACKAGE_{GTest,rapidcheck,CLI11,nlohmann_json}=ON
  targets=$(ninja -C "$1" -t targets all)
  matches "$(grep -E ': [A-Z]+_EXECUTABLE_LINKER' <<<"$targets" | cut -d : -f 1 | sort | xargs)" \
    '^consumer loader$'
  lacks "$targets" '(verbline|verbline-build)/(tests|examples|cli|bench)/'
  quietly cmake --install "$1" --prefix "$1/installed"
  [[ ! -e $1/installed ]] || fail "Verbline installs itself with its parent"
}

# The ways

debian_package() {
  local name
  for name in libfmt libgcrypt libisal libssl 'libstdc\+\+'; do
    matches "$(dpkg-deb --field "$deb" Depends)" "$name"
  done
  lacks "$(dpkg-deb --field "$deb" Depends)" 'ibverbs|rdmacm'
  matches "$(dpkg-deb --field "$deb" Recommends)" 'libibverbs1.*librdmacm1.*ibverbs-providers'
  matches "$(dpkg-deb --field "$deb" Suggests)" libucx0
  matches "$(dpkg-deb --info "$deb" shlibs)" "^libverbline ${version%.*} verbline \(= $version\)$"
  quietly apt_get install "$deb"
  lacks "$(/sbin/ldconfig -p)" /verbline/
  matches "$(/sbin/ldconfig -p | grep -F libverbline)" "$soname"
  [[ -f /usr/share/doc/verbline/docs/install.md ]] || fail 'the package lacks the docs'
  command_works /usr/bin/verbline
  run_shows_the_device /usr/bin/verbline
  builds_both_ways deb /usr
  loads deb/consumer /usr
  loads deb/by_pkg_config /usr
  quietly apt_get purge verbline
  lacks "$(/sbin/ldconfig -p)" libverbline
}

shared_library_under_another_prefix() {
  dpkg-deb --extract "$deb" unpacked
  loads unpacked/usr/bin/verbline "$scratch/unpacked/usr"
  command_works unpacked/usr/bin/verbline
}

moved_static_install() {
  local archive
  quietly cmake --install "$static_build" --prefix "$scratch/first"
  mv first moved
  archive=$(find moved -name libverbline.a)
  [[ $archive ]] || fail "$static_build has no static library"
  lacks "$(cat "${archive%/*}"/{pkgconfig,cmake/verbline}/*)" 'ibverbs|rdma|mlx5'
  command_works moved/bin/verbline
  run_shows_the_device moved/bin/verbline
  CMAKE_PREFIX_PATH=$scratch/moved PKG_CONFIG_PATH=$scratch/${archive%/*}/pkgconfig \
    builds_both_ways static "$scratch/moved"
  runs static/loader static/libplugin.so
}

by_add_subdirectory() { configure_embedded subdirectory "-DFOLDER=$root"; }

by_fetch_content() {
  # A repository of the files as they are now, whether or not they are committed.
  local git=(git -C "$root" "--git-dir=$scratch/verbline.git" --work-tree=.)
  quietly git init --bare --initial-branch=main verbline.git
  quietly "${git[@]}" add --all
  quietly "${git[@]}" -c user.name=test -c user.email=test@verbline.invalid \
    commit --no-gpg-sign --no-verify --message 'The working tree'
  configure_embedded fetched "-DGIT_URL=file://$scratch/verbline.git" -DVERBLINE_{VERBS,UCX}=OFF
  # Huge pages spare a compiler most of its page faults.
  GLIBC_TUNABLES=glibc.malloc.hugetlb=1 quietly cmake --build fetched --parallel "$(nproc)"
  runs fetched/consumer
  runs fetched/loader fetched/libplugin.so
}

can_be_root || fail 'installing the package needs root or sudo'
! has_package || fail 'a verbline package is installed already; purge it first'
version=$(dpkg-deb --field "$deb" Version)
soname=libverbline.so.${version%.*}

scratch=$(realpath "$(mktemp -d)")
trap clean_up EXIT
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND" >&2' ERR
cd "$scratch"
mkdir source
cp "$root"/tests/package/{CMakeLists.txt,consumer.cpp,loader.cpp} source

step debian_package
step shared_library_under_another_prefix
step moved_static_install
step by_add_subdirectory
step by_fetch_content
