PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
CHOSEN := not long and not models

.DEFAULT_GOAL := help
.PHONY: help install demo lint quick test test-all test-models test-stack test-embedded test-server browser minio prometheus format lock

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-12s %s\n", $$1, $$2}' Makefile

install: .venv/installed ## install mediastorm and its tools into .venv

demo: install ## index real photos through Flink, and find one from a cropped, turned copy
	$(BIN)/mediastorm demo

lint: install ## ruff, mypy and the import rules; edits nothing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

quick: install ## the tests that need no JVM
	$(BIN)/pytest -q -m "not stack and not slow and not models"

# The stack's tests spend much of their time waiting, so the others run beside them.
test: ## all that CI runs; starts Kafka, HBase and Flink, and stops them again
	@$(MAKE) --no-print-directory --jobs=3 install browser minio
	@$(MAKE) --no-print-directory prometheus
	@$(MAKE) --no-print-directory --jobs=2 --keep-going --output-sync test-stack lint test-embedded test-server

test-all: ## the same, the extra cases that are marked long, and test-models
	@$(MAKE) --no-print-directory test CHOSEN="not models"
	@$(MAKE) --no-print-directory test-models

test-models: install ## the tests of neural models; adds PyTorch to .venv, and downloads 1.5 GB of weights
	$(UV) pip install -q --python $(BIN)/python -c requirements.lock -e '.[timm,transformers]'
	$(BIN)/pytest -q -m models

test-stack: install
	$(BIN)/pytest -q -m "stack and $(CHOSEN)" --durations=15

test-embedded: install
	nice -n 5 $(BIN)/pytest -q -m "not stack and $(CHOSEN)" --durations=15 --ignore tests/server

# Apart, so that it takes the core that test-stack leaves.
test-server: install
	nice -n 5 $(BIN)/pytest -q -m "not stack and $(CHOSEN)" --durations=5 tests/server

# Only as root, as in a container. Elsewhere the browser's tests say how to install it.
browser:
	@command -v chromium >/dev/null || ! [ "$$(id -u)" = 0 ] || ! command -v apt-get >/dev/null \
		|| { apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
		apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core >/dev/null; }

# The tests' S3 server and Prometheus. Without micromamba, those tests say how to install them.
minio: $(UV)
	@command -v minio >/dev/null || [ -x .venv/minio/bin/minio ] || ! command -v micromamba >/dev/null \
		|| micromamba create -y -q -p $(CURDIR)/.venv/minio -c conda-forge minio-server >/dev/null

prometheus: $(UV)
	@command -v prometheus >/dev/null || [ -x .venv/prometheus/bin/prometheus ] || ! command -v micromamba >/dev/null \
		|| micromamba create -y -q -p $(CURDIR)/.venv/prometheus -c conda-forge prometheus >/dev/null

format: install ## format the code, and mend what ruff can
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

lock: $(UV) ## pin the dependencies of pyproject.toml in requirements.lock
	$(UV) pip compile -q --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml -o requirements.lock

$(UV):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)])' \
		|| { echo "mediastorm needs Python 3.11 or 3.12; name one, as in: make demo PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv

.venv/installed: requirements.lock pyproject.toml | $(UV)
	$(UV) pip install -q --python $(BIN)/python --compile-bytecode -r requirements.lock
	$(UV) pip install -q --python $(BIN)/python --no-deps -e .
	touch $@
