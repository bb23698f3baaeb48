PYTHON ?= python3
# cpu or cuda
STACK ?= cpu
RESULTS ?= results
BIN := .venv/bin
INSTALLED := .venv/installed-$(STACK)

.PHONY: bench test history install

bench: install
	$(BIN)/bench run compile-granularity jagged-embedding gauc --preset quick --results $(RESULTS)

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadfile

history: install
	$(BIN)/bench export --results $(RESULTS) --asv .asv/history
	$(BIN)/asv publish --config .asv/history/asv.conf.json

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[$(STACK),dev]'
	$(BIN)/python -m pip install --quiet --no-deps 'torchrec==1.8.*'
	touch $@
