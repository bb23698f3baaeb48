PYTHON ?= python3
# cpu or cuda
STACK ?= cpu
BIN := .venv/bin
INSTALLED := .venv/installed-$(STACK)

.PHONY: bench test install

bench: install
	$(BIN)/bench run compile-granularity jagged-embedding gauc --preset quick

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadfile

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[$(STACK),asv,dev]'
	$(BIN)/python -m pip install --quiet --no-deps 'torchrec==1.8.*'
	touch $@
