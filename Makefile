PYTHON ?= python3
# cpu or cuda for the pinned stack; newest for the newest matched CPU stack.
STACK ?= cpu
RESULTS ?= results
# Which tests to run; empty for all.
MARKS ?= not slow
BIN := .venv/bin
INSTALLED := .venv/installed-$(STACK)
TORCHREC := $(if $(filter newest,$(STACK)),1.9,1.8)

.PHONY: bench test history site install

bench: install
	$(BIN)/bench run compile-granularity jagged-embedding gauc --preset quick --results $(RESULTS)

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

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[$(STACK),dev]'
	$(BIN)/python -m pip install --quiet --no-deps 'torchrec==$(TORCHREC).*'
	rm -f .venv/installed-* && touch $@
