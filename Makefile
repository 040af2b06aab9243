# A front for CMake. Each target first installs the packages that it lacks.
#   make          build/dunlin and libdunlin; MPI=OFF leaves out support for ranks on several hosts
#   make demo     a small model from the hub answers a question
#   make install  into PREFIX (/usr/local), under DESTDIR if that is set
#   make package  build/dunlin_VERSION_ARCH.deb
#   make test     the tests; PYTEST='-k hub' narrows them, VENV=DIR names a Python environment
#   make test-full  the same with the long sweeps
#   make cuda-emulator  build/cuda-emulator/libcuda.so.1, which runs the CUDA kernels on the CPU
#   make lint     formatting, clang-tidy, ruff, mypy and shellcheck
#   make coverage the share of the lines of src/ that the tests run
#   make bench    speed beside other engines; BENCH='...' passes options to bench/run
#   make bench-kernels  checks and times each CPU kernel beside its limit; BENCH='...' narrows it
#   make card-bundle  build/dunlin-card.tar.gz, which checks and times a machine with an NVIDIA GPU

export VENV DESTDIR
MPI ?= ON
PREFIX ?= /usr/local
# No shell expands the tilde in PREFIX=~/.local.
prefix = $(patsubst ~/%,$(HOME)/%,$(PREFIX))

.PHONY: all demo install package test test-full cuda-emulator lint coverage bench bench-kernels \
        card-bundle clean
.NOTPARALLEL:

all:
	@scripts/install-packages build $(if $(filter OFF,$(MPI)),,mpi)
	@scripts/build build all -DDUNLIN_MPI=$(MPI) -DCMAKE_INSTALL_PREFIX:PATH="$(prefix)"

demo: all
	build/dunlin run HuggingFaceTB/SmolLM2-360M-Instruct "Why is the sky blue? Answer briefly."

install: all
	@cmake --install build --strip
	@if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ]; then ldconfig; fi

package: PREFIX = /usr
package: all
	@scripts/install-packages package
	@cd build && cpack

test:
	@scripts/install-packages build test package
	@scripts/build build all -DDUNLIN_TESTS=ON
	@scripts/test build $(PYTEST)

test-full: override PYTEST += --full
test-full: test
	@scripts/test-devices build

cuda-emulator:
	@scripts/install-packages build test
	@scripts/build build all -DDUNLIN_TESTS=ON
	@test -e build/cuda-emulator/libcuda.so.1 || { echo "The emulator needs nvcc 12 or later." >&2; false; }

lint:
	@scripts/install-packages build test lint
	@scripts/lint

coverage:
	@scripts/install-packages build test
	@scripts/coverage

bench: all
	@scripts/install-packages bench
	bench/run $(BENCH)

bench-kernels: all
	@scripts/build build bench_kernels
	@set -f; build/bench_kernels $(BENCH)

card-bundle: all
	@scripts/build build card_programs
	@scripts/card-bundle build

clean:
	rm -rf build
