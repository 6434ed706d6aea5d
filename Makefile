PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
DATA ?= ../shared/data
TYPED = build/typed/ppaudit

.PHONY: demo test lint benchmark docs

$(VENV)/.runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.runtime
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(VENV)/.runtime
	$(BIN)/ppaudit demo

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# mypy and import-linter don't follow setuptools' package-dir, so they get a tree laid out as the wheel is.
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p $(TYPED) && cp -r ppaudit/. attacks defenses reports $(TYPED)
	cd build/typed && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../mypy -p ppaudit
	cd build/typed && $(abspath $(BIN))/lint-imports --config ../../pyproject.toml --no-cache
	$(BIN)/check-jsonschema --builtin-schema vendor.github-actions action.yml
	$(BIN)/check-jsonschema --builtin-schema vendor.github-workflows examples/github-workflow.yml
	$(BIN)/check-jsonschema --builtin-schema vendor.gitlab-ci examples/gitlab-ci.yml

benchmark: $(VENV)/.dev
	for name in power weights adapters names unread protect speed calibration passes kinds shipped studies; do $(BIN)/python benchmarks/$$name.py --data $(DATA) || exit; done

docs: $(VENV)/.runtime
	$(BIN)/python docs/tables.py
	$(BIN)/ppaudit schema > docs/report.schema.json
	$(BIN)/ppaudit schema --comparison > docs/comparison.schema.json
