PYTHON ?= python3
# cpu or cuda for the pinned stack; newest for the newest matched CPU stack.
STACK ?= cpu
RESULTS ?= results
# How often `make controls` runs each pair of twins.
TRIALS ?= 1
# Which tests to run; empty for all.
MARKS ?= not slow
# For `make wheels` and `make gpu`.
WHEELS ?= wheels
GPU_PYTHON ?= 3.12
CARRIED ?= click msgspec psutil pyperf tabulate tqdm numpy scipy pytest pytest-xdist hypothesis
DEVICE ?= cuda
OUT ?= .
BIN := .venv/bin
INSTALLED := .venv/installed-$(STACK)
TORCHREC := $(if $(filter newest,$(STACK)),1.9,1.8)

.PHONY: bench controls test history site install wheels gpu

bench: install
	$(BIN)/bench run compile-granularity jagged-embedding gauc jagged-attention \
		--preset quick --results $(RESULTS)

controls: install
	$(BIN)/bench calibrate --only twins --trials $(TRIALS)

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 --dist loadfile -m '$(MARKS)'

history: install
	$(BIN)/bench export --results $(RESULTS) --asv .asv/history
	$(BIN)/asv publish --config .asv/history/asv.conf.json

site: install
	$(BIN)/bench site --results $(RESULTS)

wheels:
	$(PYTHON) -m pip download --quiet --dest $(WHEELS) --only-binary :all: \
		--python-version $(GPU_PYTHON) --platform manylinux_2_28_x86_64 \
		--platform manylinux2014_x86_64 $(CARRIED)

# It installs nothing, and uses .venv only if that is already there.
gpu:
	$(if $(filter file,$(origin PYTHON)),$(or $(wildcard $(BIN)/python),$(PYTHON)),$(PYTHON)) \
		tools/gpu_run.py --device $(DEVICE) --wheels $(WHEELS) --out $(OUT)

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[$(STACK),runtimes,dev]'
	$(BIN)/python -m pip install --quiet --no-deps 'torchrec==$(TORCHREC).*'
	rm -f .venv/installed-* && touch $@
