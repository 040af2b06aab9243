# A front for CMake. Each target first installs the packages that it lacks.
#   make          build/dunlin and libdunlin; MPI=OFF leaves out support for several ranks
#   make demo     a small model from the hub answers a question
#   make test     every test; PYTEST='-k hub' narrows them, VENV=DIR names a Python environment
#   make lint     formatting, clang-tidy, ruff, mypy and shellcheck
#   make bench    speed beside other engines; BENCH='...' passes options to bench/run

export VENV
MPI ?= ON

.PHONY: all demo test lint bench clean
.NOTPARALLEL:

all:
	@scripts/install-packages build $(if $(filter OFF,$(MPI)),,mpi)
	@scripts/build build all -DDUNLIN_MPI=$(MPI)

demo: all
	build/dunlin run HuggingFaceTB/SmolLM2-360M-Instruct "Why is the sky blue? Answer briefly."

test:
	@scripts/install-packages build test
	@scripts/build build all -DDUNLIN_TESTS=ON
	@scripts/test build $(PYTEST)

lint:
	@scripts/install-packages build test lint
	@scripts/lint

bench: all
	@scripts/install-packages bench
	bench/run $(BENCH)

clean:
	rm -rf build
