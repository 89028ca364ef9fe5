# shellcheck shell=bash
# The packages that each kind of work needs, and the functions that install them.

# What Debian 12 does not have is installed here, and kept between runs.
tools_folder=${XDG_CACHE_HOME:-$HOME/.cache}/verbline

# Prints the Debian packages of the groups that it is given.
packages_of() {
  local group
  for group; do
    case $group in
      library) echo g++ ccache cmake ninja-build pkg-config libfmt-dev libgcrypt20-dev libisal-dev libssl-dev ;;
      interop) echo libucx-dev libasio-dev ;;
      verbs) echo libibverbs-dev librdmacm-dev ibverbs-providers ;;
      verbs_tools) echo ibverbs-utils rdmacm-utils ;;
      verbs_programs) echo perftest ucx-utils libfabric-bin openmpi-bin python3-{pyverbs,cryptography,mpi4py} iproute2 jq ;;
      guest) echo qemu-system-x86 busybox-static cpio kmod xz-utils iproute2 ;;
      cli) echo libcli11-dev nlohmann-json3-dev ;;
      tests) echo libgtest-dev libgmock-dev librapidcheck-dev nlohmann-json3-dev jq iproute2 nftables openssl python3-pygal valgrind ;;
      clang) echo clang-19 libclang-rt-19-dev llvm-19 ;;
      # LLVM 22 comes from bookworm-security.
      lint) echo clang-format-19 clang-22 clang-{tidy,tools}-22 shellcheck jq python3-venv ;;
      package) echo dpkg-dev file ;;
      python) echo python3-dev python3-venv ;;
      git) echo git ;;
      docs) echo doxygen ;;
      bench) echo iproute2 perftest python3-pygal ;;
      fabric) echo libfabric-bin ;;
      ucx) echo ucx-utils ;;
    esac
  done | tr ' ' '\n' | sort -u
}

is_installed() {
  [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

# Runs a command as root, through sudo if need be.
as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    sudo "$@"
  fi
}

can_be_root() {
  ((EUID == 0)) || command -v sudo >/dev/null
}

# Installs what is missing of the groups that it is given. Without apt, it only names them.
need() {
  local packages package missing=()
  mapfile -t packages < <(packages_of "$@")
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "dev: this needs your system's counterparts of these Debian packages: ${packages[*]}" >&2
    return
  fi
  for package in "${packages[@]}"; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ! can_be_root; then
    echo "dev: there is no sudo here; as root, run: apt-get install ${missing[*]}" >&2
    return 1
  fi
  echo "dev: installing ${missing[*]}" >&2
  # One broken source fails the update, though the packages may well be in another.
  as_root apt-get update -qq >&2 || echo "dev: going on with the lists at hand" >&2
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=120 "${missing[@]}" >&2
}

# Installs ruff from PyPI, and puts it on PATH. The version is fixed, since the format follows it.
need_ruff() {
  local version=0.17.8
  local folder=$tools_folder/ruff-$version
  pip_install "$folder" "ruff==$version"
  PATH=$folder/bin:$PATH
}

# Makes the virtual environment in which the Python package is built, checked and tested, and sets
# VERBLINE_VENV to its folder.
need_venv() {
  export VERBLINE_VENV=$tools_folder/python
  pip_install "$VERBLINE_VENV" 'nanobind>=3.1,<4' 'scikit-build-core>=1.2' auditwheel patchelf \
    mypy==2.5.0 pytest pytest-timeout numpy uvloop 'dask[distributed]' cryptography pyzmq
}

# Installs the peers of the Python benchmarks, and sets VERBLINE_PEERS to their environment. It takes
# 7 GB, because NIXL depends on PyTorch with CUDA.
need_python_peers() {
  export VERBLINE_PEERS=$tools_folder/python-peers
  pip_install "$VERBLINE_PEERS" numpy uvloop pyzmq ucxx-cu12 nixl mooncake-transfer-engine-non-cuda
}

# Usage: pip_install FOLDER PACKAGE...    To get newer packages later, delete the folder.
pip_install() {
  local folder=$1 packages=("${@:2}")
  local record=$folder/asked-for
  need python
  [[ ! -f $record || $(<"$record") != "${packages[*]}" ]] || return 0
  echo "dev: installing ${packages[*]} from PyPI into $folder" >&2
  /usr/bin/python3 -m venv "$folder" && "$folder/bin/pip" install -q "${packages[@]}" >&2 &&
    echo "${packages[*]}" >"$record"
}

# Puts promtool on PATH. Debian has it only in the package of the Prometheus server, which would
# start a service, so this takes the one program out of that package.
need_promtool() {
  local folder=$tools_folder/promtool
  PATH=$PATH:$folder/usr/bin
  ! command -v promtool >/dev/null || return 0
  if ! command -v apt-get >/dev/null; then
    echo "dev: the tests of metrics need promtool, which comes with Prometheus" >&2
    return
  fi
  unpack prometheus ./usr/bin/promtool "$folder"
}

# Sets DASK_COMM_TESTS to the file of Dask's own tests of comms, unless it is set. Of Dask's
# packages, only Debian's has the tests.
need_dask_tests() {
  local folder=$tools_folder/dask-tests file=./usr/lib/python3/dist-packages/distributed/comm/tests/test_comms.py
  [[ -z ${DASK_COMM_TESTS-} ]] && command -v apt-get >/dev/null || return 0
  [[ -f $folder/$file ]] || unpack python3-distributed "$file" "$folder"
  export DASK_COMM_TESTS=$folder/$file
}

# Usage: unpack PACKAGE FILE FOLDER    Takes one file out of a Debian package.
unpack() (
  echo "dev: unpacking ${2##*/} into $3" >&2
  mkdir -p "$3"
  cd "$3" || exit
  apt-get download -qq "$1" >&2 || { as_root apt-get update -qq && apt-get download -qq "$1"; } >&2
  dpkg-deb --fsys-tarfile "$1"_*.deb | tar -x "$2"
  rm "$1"_*.deb
)

# Installs the newest g++ and libraries of conda-forge, and sets VERBLINE_CONDA to their folder.
need_conda() {
  export VERBLINE_CONDA=$tools_folder/conda
  conda_install "$VERBLINE_CONDA" gxx 'fmt>=12' rdma-core ucx isa-l libgcrypt-devel openssl cli11 \
    nlohmann_json
}

# Installs a Python that has the stable ABI of nanobind, with PyTorch and the other packages of the
# tests, and sets VERBLINE_CONDA_PYTHON to that interpreter.
need_conda_python() {
  export VERBLINE_CONDA_PYTHON=$tools_folder/conda-python/bin/python
  conda_install "$tools_folder/conda-python" python=3.13 pip 'pytorch=*=cpu_generic*' numpy pytest \
    pytest-timeout uvloop distributed cryptography
}

# Usage: conda_install FOLDER PACKAGE...    To get newer packages later, delete the folder.
conda_install() {
  local folder=$1 packages=("${@:2}")
  local record=$folder/asked-for
  [[ ! -f $record || $(<"$record") != "${packages[*]}" ]] || return 0
  if ! command -v micromamba >/dev/null; then
    echo "dev: this needs micromamba on PATH, to install from conda-forge: ${packages[*]}" >&2
    return 1
  fi
  echo "dev: installing ${packages[*]} from conda-forge into $folder" >&2
  micromamba create --quiet --yes --prefix "$folder" --override-channels \
    --channel conda-forge "${packages[@]}" >&2 && echo "${packages[*]}" >"$record"
}
