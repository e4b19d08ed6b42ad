PYTHON ?= python3
VENV ?= .venv
BUILDER ?= buildah
IMAGE ?= nsgate:0.1.0
BIN := $(VENV)/bin

# The editable install links each source file, so it is redone when the set of files changes.
PACKAGES := admin certs cli controller core decorator deploy keeper proxy webhook
SOURCES := $(sort $(shell find $(PACKAGES) -name '*.py'))
INSTALLED := $(VENV)/installed-$(firstword $(shell echo $(SOURCES) | cksum))

.PHONY: install demo sandbox test quick interop e2e node slow soak lint faults bench base reference image

# The tests start hundreds of processes, and spend much of their CPU on compiling Python and on Go's runtime.
unexport PYTHONDONTWRITEBYTECODE
test interop slow: export GOGC = 400
test: export GODEBUG = madvdontneed=0,gcshrinkstackoff=1
test: export GOMAXPROCS = 1
test: export KUBERC = $(abspath tests/kuberc.yaml)

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[sandbox,dev]' --config-settings editable_mode=strict
	@rm -f $(VENV)/installed-* && touch $@

demo sandbox: install
	@$(BIN)/nsgate $@

# More workers than cores, as the integration tests spend much of their time waiting.
test: lint
	$(BIN)/pytest -n 5 --dist loadfile --no-loadscope-reorder --durations=15 --ignore tests/faults --ignore tests/interop --ignore tests/slow --ignore tests/soak --ignore tests/e2e

quick: lint
	$(BIN)/pytest -q -n 2 tests/unit tests/cli tests/released

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy $(PACKAGES:%=-p nsgate.%)
	$(BIN)/mypy examples
	$(BIN)/lint-imports

# KubeRay is built first, so that no test's time limit covers its build.
interop: install
	cd tests && ../$(BIN)/python -c 'from interop import operators; operators.kuberay()'
	NSGATE_FLIPS=$(or $(FLIPS),8) $(BIN)/pytest -n 2 -rP --dist loadfile tests/interop

e2e: install
	NSGATE_OPT_INS=$(or $(OPT_INS),50) $(BIN)/pytest -v --durations=10 $(or $(TESTS),tests/e2e)

node: install
	@cd tests && $(abspath $(BIN))/python -m e2e.node

slow: install
	$(BIN)/pytest -n 2 -rP --dist loadfile tests/slow

soak: install
	NSGATE_SOAK_SEED=$(or $(SEED),1) $(BIN)/pytest -q -s tests/soak

faults: install
	NSGATE_FAULT_ROUNDS=$(or $(ROUNDS),3) $(BIN)/pytest -q -s tests/faults

bench: install
	$(BIN)/python benchmarks/run.py $(if $(QUICK),--quick)

base: install
	$(BIN)/nsgate manifests -f deploy/config.yaml > deploy/base/nsgate.yaml
	$(BIN)/nsgate chart -f deploy/config.yaml deploy/chart

reference: install
	$(BIN)/python docs/generate.py

image:
	$(BUILDER) build $(BUILD_FLAGS) -f deploy/Dockerfile -t $(IMAGE) .
