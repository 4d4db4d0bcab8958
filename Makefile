PYTHON ?= python3
INSTALL = .venv/bin/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
COMPAT = tests/integration/compat

.PHONY: run test test-slow test-containers lint chaos bench pins npm-packages test-packages

run: .venv/run-installed
	@exec .venv/bin/tokentee serve $(ARGS)

test: test-packages
	.venv/bin/pytest --numprocesses 4 --dist loadfile $(ARGS)

test-slow: .venv/dev-installed
	.venv/bin/pytest -m slow $(ARGS)

test-containers: .venv/dev-installed
	.venv/bin/pytest -m slow tests/integration/deploy/test_containers.py $(ARGS)

lint: .venv/dev-installed
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache

chaos: .venv/dev-installed
	.venv/bin/python -m tests.faults.chaos $(ARGS)

bench: .venv/dev-installed
	.venv/bin/python -m benchmarks $(ARGS)

pins: .venv/dev-installed
	.venv/bin/pip freeze --exclude-editable > constraints.txt

# The downloads come before the tests, since on a slow network they outlast a test's time limit.
test-packages: .venv/dev-installed $(if $(shell command -v npm),npm-packages)

npm-packages: $(COMPAT)/node_modules/.installed

$(COMPAT)/node_modules/.installed: $(COMPAT)/package.json
	cd $(COMPAT) && npm install --no-package-lock --ignore-scripts --no-audit --no-fund
	@touch $@

.venv/bin/pip:
	$(PYTHON) -m venv .venv

.venv/run-installed: pyproject.toml constraints.txt | .venv/bin/pip
	$(INSTALL) .
	@touch $@

.venv/dev-installed: pyproject.toml constraints.txt | .venv/bin/pip
	$(INSTALL) '.[dev]'
	@touch $@ .venv/run-installed
