# shellcheck shell=bash
# The set-up that scripts/run, scripts/test and .ci/run share. Source it.
#
#   WEFT_BUILD_DIR     where to build (build/ by default)
#   WEFT_CMAKE_FLAGS   more flags for CMake, such as -DLLVM_ROOT=/opt/llvm-19
#   WEFT_JOBS          compilers at once (by default one for each core, if memory allows)

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${WEFT_BUILD_DIR:-$root/build}
weft=$build/bin/weft
# shellcheck disable=SC2034
torch_environment=$(realpath -m "$build")/torch-environment

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }

has_command() { command -v "$1" >/dev/null; }
has_header() { printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" | "${CXX:-c++}" -x c++ -E - &>/dev/null; }
has_python_module() { python3 -c "import $1" &>/dev/null; }
has_python_headers() { [[ -f $(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]]; }
# The places where jit/cpu/llvm_api.cc looks.
has_llvm() {
  [[ -n ${WEFT_LLVM_LIBRARY:-} || ${WEFT_CMAKE_FLAGS:-} == *LLVM_ROOT* ]] ||
    [[ $(PATH=$PATH:/sbin ldconfig -p) == *libLLVM.so.19.1* ]]
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif has_command sudo; then
    sudo "$@"
  else
    die "this needs root, and there is no sudo: $*"
  fi
}

# Each line of standard input has a Debian package, and a test that passes if the machine has its like.
require() {
  local package test argument missing=()
  while read -r package test argument; do
    "$test" "$argument" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ! has_command apt-get; then
    die "these are missing (by their Debian names); install them and run this again: ${missing[*]}"
  fi
  say "Installing ${missing[*]}"
  # One unreachable source fails the update, but seldom the install.
  as_root apt-get update -qq || true
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y -qq \
    --no-install-recommends "${missing[@]}" >&2 ||
    die "could not install ${missing[*]}. Debian 12 and 13 have them all."
}

require_build_packages() {
  require <<'PACKAGES'
g++                 has_command c++
gcc                 has_command cc
cmake               has_command cmake
ninja-build         has_command ninja
libllvm19           has_llvm
libabsl-dev         has_header absl/strings/str_cat.h
libcli11-dev        has_header CLI/CLI.hpp
libtomlplusplus-dev has_header toml++/toml.h
libdlpack-dev       has_header dlpack/dlpack.h
libxxhash-dev       has_header xxhash.h
nlohmann-json3-dev  has_header nlohmann/json.hpp
libpcre2-dev        has_header pcre2.h
libutf8proc-dev     has_header utf8proc.h
libzstd-dev         has_header zstd.h
zlib1g-dev          has_header zlib.h
libgtest-dev        has_header gtest/gtest.h
libgmock-dev        has_header gmock/gmock.h
PACKAGES
}

job_count() {
  local cores by_memory
  cores=$(nproc)
  by_memory=$(awk '/^MemAvailable/ { print int($2 / 1200000) + 1 }' /proc/meminfo)
  echo "${WEFT_JOBS:-$((cores < by_memory ? cores : by_memory))}"
}

build_target() {
  local flags
  read -ra flags <<<"${WEFT_CMAKE_FLAGS:-}"
  # A folder that plain CMake has configured keeps its generator, and its separate units.
  [[ -f $build/CMakeCache.txt ]] || flags=(-G Ninja -DCMAKE_UNITY_BUILD=ON "${flags[@]}")
  say "Building in $build"
  cmake -S "$root" -B "$build" --log-level=WARNING --no-warn-unused-cli -DWEFT_BUILD_TESTS=ON "${@:2}" "${flags[@]}" >&2
  cmake --build "$build" --target "$1" --parallel "$(job_count)" >&2
}

# The NVIDIA driver's major version, or nothing without a driver.
driver_version() {
  { nvidia-smi --query-gpu=driver_version --format=csv,noheader || cat /proc/driver/nvidia/version || true; } 2>/dev/null |
    awk 'match($0, /[0-9][0-9][0-9]+\.[0-9]/) && !found++ { print int(substr($0, RSTART)) }'
}

# Whether the library $1 (NVRTC or NCCL) is missing, or too old for the GPU or for the tests' Hopper kernels.
weft_lacks() {
  local lacking="$1 +not found"
  [[ $1 != NVRTC ]] || lacking+='|NVRTC +12\.0 at|is NVRTC [0-9.]+, '
  [[ $("$weft" devices) =~ $lacking ]]
}

# If weft lacks the library $1, takes it from NVIDIA's own wheel, and puts it where weft looks.
require_cuda_library() {
  weft_lacks "$1" || return 0
  local driver cuda=13 wheel unpacked folder=${XDG_DATA_HOME:-$HOME/.local/share}/weft/cuda/lib
  driver=$(driver_version)
  ((${driver:-580} >= 580)) || cuda=12
  case $1-$cuda in
    NVRTC-13) wheel='nvidia-cuda-nvrtc==13.0.*' ;;
    NVRTC-12) wheel='nvidia-cuda-nvrtc-cu12==12.8.*' ;;
    NCCL-*) wheel="nvidia-nccl-cu$cuda==2.*" ;;
  esac
  require <<<'python3-pip has_python_module pip'
  say "Installing $1 ($wheel) in $folder"
  mkdir -p "$folder"
  unpacked=$(mktemp -d "$folder/../unpacked.XXXXXX")
  if PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check --no-deps --only-binary :all: \
    --target "$unpacked" "$wheel" >&2; then
    find "$unpacked" -name 'lib*.so*' ! -name '*.alt.*' -exec mv -t "$folder" {} +
  fi
  rm -rf "$unpacked"
  ! weft_lacks "$1"
}

# Installs what is missing, and builds the target $1, which includes the weft program. The rest are flags for CMake.
set_up() {
  local library
  require_build_packages
  build_target "$@"
  [[ -n $(driver_version) ]] || return 0
  for library in NVRTC NCCL; do
    require_cuda_library "$library" || say "Could not get $library: \`$weft devices\` says why"
  done
}
