# Installs the compilers and libraries that build f8c. common.sh sources this.
#
# They are Debian's packages on Debian 12, and on any other Linux the conda-forge environment of
# environment.yml, which needs no root. F8C_TOOLCHAIN=conda takes that environment on Debian 12 too.

SYSTEM=$(sed -n 's/^PRETTY_NAME=//p' /etc/os-release 2>/dev/null | tr -d '"') || true
is_debian_12() { [[ $SYSTEM == 'Debian GNU/Linux 12 '* ]]; }

[[ $(uname -sm) == 'Linux x86_64' ]] ||
  die "f8c builds on x86-64 Linux alone, and this is $(uname -sm). Use such a machine or container."

CONDA_TOOLCHAIN=$PWD/build-conda/toolchain

# Usage: require_debian WHAT_NEEDS_IT WHAT_TO_DO_INSTEAD
require_debian() {
  [[ $TOOLCHAIN == debian ]] && is_debian_12 ||
    die "$1 needs Debian 12's packages, and this build is with the $TOOLCHAIN toolchain on \
${SYSTEM:-an unknown system}. $2"
}

# Usage: use_toolchain debian|conda
use_toolchain() {
  TOOLCHAIN=$1
  case $TOOLCHAIN in
  debian)
    require_debian F8C_TOOLCHAIN=debian "Unset it, to build with conda-forge's."
    LLVM_BIN=/usr/lib/llvm-22/bin
    LINKER_FLAGS="-B$LLVM_BIN -fuse-ld=lld"
    ;;
  conda)
    [[ $PWD != *[[:space:]]* ]] ||
      die "conda's compilers do not work under a path with spaces. Move the checkout from '$PWD'."
    LINKER_FLAGS=-fuse-ld=lld
    export PATH=$CONDA_TOOLCHAIN/bin:$PATH CMAKE_PREFIX_PATH=$CONDA_TOOLCHAIN
    # A cluster's modules set these, and would mix its own libraries into the build.
    unset CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH CPLUS_INCLUDE_PATH LIBRARY_PATH
    # The toolchain's libstdc++ must precede a cluster's older one. The user's own folders stay,
    # since they may hold the GPU's driver.
    export LD_LIBRARY_PATH=$CONDA_TOOLCHAIN/lib/gcc-runtime${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    ;;
  *) die "Expected debian or conda as F8C_TOOLCHAIN, but got '$TOOLCHAIN'" ;;
  esac
}
use_toolchain "${F8C_TOOLCHAIN:-$(is_debian_12 && echo debian || echo conda)}"

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs those of the given Debian packages that are missing. With conda's toolchain it does nothing.
install_packages() {
  [[ $TOOLCHAIN == debian ]] || return 0
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || command -v sudo >/dev/null ||
    die "Installing ${missing[*]} needs root. To build without root, set F8C_TOOLCHAIN=conda."
  echo "Installing ${missing[*]}"
  # Scripts may run side by side, and apt does not wait for its own locks.
  as_root flock /var/lib/apt apt-get update -qq
  as_root flock /var/lib/apt env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Prints the program that makes conda environments.
conda_program() {
  # After `conda init`, conda is a shell function, and scripts find it only through these variables.
  { type -P micromamba mamba conda "${MAMBA_EXE-}" "${CONDA_EXE-}" || true; } | sed -n 1p | grep . ||
    die "On ${SYSTEM:-this system}, f8c builds with conda-forge's toolchain, which needs no root. \
Install micromamba, mamba or conda, put it on the PATH, and run this again. See docs/install.md."
}

has_conda() { (conda_program) &>/dev/null; }

# Usage: make_conda_python FOLDER VERSION
make_conda_python() {
  local conda
  [[ ! -x $1/bin/python ]] || return 0
  conda=$(conda_program)
  "$conda" create -qy -p "$1" --override-channels -c conda-forge "python=$2" pip >&2
}

make_conda_toolchain() {
  local conda
  cmp -s environment.yml "$CONDA_TOOLCHAIN/environment.yml" && return
  conda=$(conda_program)
  echo "Installing environment.yml in $CONDA_TOOLCHAIN, which takes 4 GiB"
  rm -rf "$CONDA_TOOLCHAIN"
  # Older versions of conda have no -y here.
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    "$conda" env create -q -p "$CONDA_TOOLCHAIN" -f environment.yml >/dev/null
  mkdir "$CONDA_TOOLCHAIN/lib/gcc-runtime"
  ln -s ../lib{stdc++.so.6,gcc_s.so.1,gomp.so.1} "$CONDA_TOOLCHAIN/lib/gcc-runtime"
  python3 scripts/notices.py keep --conda "$CONDA_TOOLCHAIN"
  cp environment.yml "$CONDA_TOOLCHAIN"
}

# Arguments are further Debian packages.
install_build_packages() {
  [[ $TOOLCHAIN == debian ]] || make_conda_toolchain
  install_packages g++ cmake ninja-build ccache lld-22 llvm-22-dev liblld-22-dev libmlir-22-dev \
    libpolly-22-dev mlir-22-tools libdnnl-dev flatbuffers-compiler libflatbuffers-dev \
    nlohmann-json3-dev libcli11-dev libfmt-dev libdlpack-dev libxxhash-dev zlib1g-dev libzstd-dev \
    libopenmpi-dev openmpi-bin dataset-fashion-mnist "$@"
}

install_test_packages() {
  install_build_packages llvm-22-tools libgtest-dev libgmock-dev libboost-context-dev python3 \
    python3-markdown-it "$@"
}

# Fails if the other toolchain has configured $BUILD, since CMake would keep its compiler.
check_tree_toolchain() {
  local built=debian
  [[ -f $BUILD/CMakeCache.txt ]] || return 0
  ! grep -q "^CMAKE_CXX_COMPILER:.*=$CONDA_TOOLCHAIN/" "$BUILD/CMakeCache.txt" || built=conda
  [[ $built == "$TOOLCHAIN" ]] ||
    die "$BUILD/ was not made with the $TOOLCHAIN toolchain. Remove it, or set F8C_TOOLCHAIN=$built."
}
