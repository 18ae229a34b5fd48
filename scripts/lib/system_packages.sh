# Sourced by scripts/setup: installs system packages where it may, and otherwise says what is missing.

say() { echo "setup: $*" >&2; }
die() {
  say "$*"
  exit 2
}

# name: Debian's packages | Fedora's and RHEL's
declare -A packages_of=(
  [c++]="g++|gcc-c++"
  [jpeglib.h]="libjpeg-dev|libjpeg-turbo-devel"
  [hwy/highway.h]="libhwy-dev|highway-devel"
  [curl/curl.h]="libcurl4-openssl-dev|libcurl-devel"
  [zlib.h]="zlib1g-dev|zlib-devel"
  [lz4.h]="liblz4-dev|lz4-devel"
  [zstd.h]="libzstd-dev|libzstd-devel"
  [blosc.h]="libblosc-dev|blosc-devel"
  [libdeflate.h]="libdeflate-dev|libdeflate-devel"
  [aarch64-linux-gnu-g++]="g++-aarch64-linux-gnu|gcc-c++-aarch64-linux-gnu"
  [qemu-aarch64]="qemu-user|qemu-user"
  [bindfs]="bindfs|bindfs"
  [chromium]="chromium|chromium"
  [clang++]="clang libclang-rt-dev|clang compiler-rt"
  [fio]="fio|fio"
  [ip]="iproute2|iproute"
)

missing_programs() {
  local name
  for name; do PATH=$PATH:/usr/sbin type -P "$name" >/dev/null || echo "$name"; done
}

missing_headers() {
  local name
  for name; do
    # shellcheck disable=SC2086 # the flags are lists of words
    printf '#include <cstdio>\n#include <%s>\n' "$name" |
      "${CXX:-c++}" ${CPPFLAGS:-} ${CXXFLAGS:-} -x c++ -E - &>/dev/null || echo "$name"
  done
}

# Best effort: callers look again at what is missing.
try_to_install() {
  local name as_root=() debian=() fedora=()
  (($#)) || return 0
  if ((EUID != 0)); then
    sudo -n true 2>/dev/null || return 0
    as_root=(sudo -n)
  fi
  for name; do
    read -ra words <<<"${packages_of[$name]%|*}" && debian+=("${words[@]}")
    read -ra words <<<"${packages_of[$name]#*|}" && fedora+=("${words[@]}")
  done
  if type -P apt-get >/dev/null; then
    say "Installing ${debian[*]}."
    "${as_root[@]}" apt-get update -qq >/dev/null || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${debian[@]}" \
      >/dev/null || true
  elif type -P dnf >/dev/null; then
    say "Installing ${fedora[*]}."
    "${as_root[@]}" dnf install --quiet --assumeyes "${fedora[@]}" || true
  fi
}

missing_for_build() {
  [[ -n "${CXX:-}" ]] || missing_programs c++
  missing_headers jpeglib.h hwy/highway.h zlib.h lz4.h zstd.h blosc.h curl/curl.h "$@"
}

# shellcheck disable=SC2046 # names hold no spaces
install_build_packages() {
  local missing
  try_to_install $(missing_for_build libdeflate.h)
  missing=$(missing_for_build | xargs)
  [[ -z $missing ]] || die "These are missing, and cannot be installed from here: $missing.
Without root, load your site's modules for them, or take them from conda-forge:
  conda create -p \$HOME/dlio-deps -c conda-forge libjpeg-turbo libhwy zlib lz4-c zstd blosc libdeflate libcurl   # and cxx-compiler for c++
  export CMAKE_PREFIX_PATH=\$HOME/dlio-deps CPATH=\$HOME/dlio-deps/include
Then run this again."
  [[ -z $(missing_headers libdeflate.h) ]] ||
    say "libdeflate.h is missing, so the engine will inflate with the slower zlib. See docs/install.md."
}

# shellcheck disable=SC2046
install_test_packages() {
  local programs=(aarch64-linux-gnu-g++ qemu-aarch64 bindfs chromium clang++ fio ip) missing
  try_to_install $(missing_programs "${programs[@]}")
  missing=$(missing_programs "${programs[@]}" | xargs)
  [[ -z $missing ]] || say "Tests and benchmarks that need these programs will be skipped: $missing."
}
