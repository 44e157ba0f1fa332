# All that builds and tests f8c on any x86-64 Linux with glibc 2.28 or later, without root.
# The scripts make this environment by themselves. docs/install.md also shows its use by hand.
name: f8c
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The toolchain. Its sysroot sets the oldest glibc that the programs run on.
  - gxx=14
  - binutils
  - sysroot_linux-64=2.28
  - cmake>=3.30
  - ninja
  - ccache
  - python=3.12
  - pip

  # The compiler
  - mlir=21.1
  - llvmdev=21.1
  - lld=21.1
  - zlib
  - zstd

  # The runtime and the tools
  - onednn=3.13.*=omp*
  - cli11>=2.6,<3
  - dlpack=1
  - flatbuffers=25
  - fmt=12
  - nlohmann_json=3
  - openmpi=5
  - xxhash

  # CUDA's headers, and the libraries that tests compare with. CMake finds the toolkit by its nvcc.
  - cuda-version=13.0
  - cuda-nvcc-tools
  - cuda-crt-dev_linux-64
  - cuda-cudart-dev
  - cuda-driver-dev
  - cuda-nvrtc-dev
  - libcublas-dev
  - nccl

  # The tests
  - gmock
  - libboost-devel
  - lit
  - llvm-tools
  - markdown-it-py
