# `make TARGET BIN=FOLDER` uses an environment that you already have, and sets nothing up.
PYTHON ?= python3
BIN ?= .venv/bin
TORCH := torch==2.13.0
# The CUDA 13.0 build needs driver 580 and cards of sm_75. The 12.6 build needs driver 525.
TORCH_BUILD ?= $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
	| LC_ALL=C awk -F, '$$1 + 0 >= 525 { cards++; old += $$1 + 0 < 580 || $$2 + 0 < 7.5 } \
		END { print old ? "cu126" : cards ? "cu130" : "cpu" }')
LOWEST ?= .venv/lowest
INSTALL := .venv/bin/pip install --quiet --no-compile
needs = $(if $(filter .venv/bin,$(BIN)),.venv/.has-$(1))

DEMO := source.edges=data/generated-demo/edges.npy source.features=data/generated-demo/features.npy \
	source.labels=data/generated-demo/labels.npy workdir=runs/generated-demo train.effort=quick

.PHONY: demo test test-lowest test-gpu lint papers100m bench bench-gpu accuracy reproduce experiments

demo: $(call needs,base)
	$(BIN)/python -m benchmarks.graphs data/generated-demo
	$(BIN)/hopstream run $(DEMO) resources.memory=384MiB --until propagate
	$(BIN)/hopstream run $(DEMO) resources.memory=1GiB

# Some tests run make themselves, and must not inherit ARGS.
test: $(call needs,dev) $(call needs,triton)
	MAKEFLAGS= ARGS= OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

# The tests with every dependency at its lower bound. The second install only adds the tools.
test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable .
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --compile-bytecode --editable '.[dev]'
	$(MAKE) test BIN=$(LOWEST)/bin

test-gpu: $(call needs,dev)
	$(BIN)/pytest -m gpu $(ARGS)

# mypy cannot follow package-dir, so it reads the four folders through links laid out as they install.
lint: $(call needs,dev)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf .typing && mkdir -p .typing/hopstream
	cd .typing/hopstream && ln -s ../../pipeline/* ../../stages ../../storage . && ln -s ../../train training
	$(BIN)/mypy

papers100m: $(call needs,base)
	$(BIN)/hopstream plan pipeline.yaml $(ARGS)
	$(BIN)/hopstream run pipeline.yaml $(ARGS)

bench: $(call needs,bench)
	$(BIN)/python -m benchmarks.speed $(ARGS)

accuracy: $(call needs,bench)
	$(BIN)/python -m benchmarks.accuracy $(ARGS)

bench-gpu: $(call needs,base)
	$(BIN)/python -m benchmarks.gpu $(ARGS)

reproduce experiments: $(call needs,base)
	$(BIN)/python -m benchmarks.$@ $(ARGS)

# cu130 is the default build. Another comes from pip's own sources if they have it, else from where uv finds it.
.venv/.has-torch:
	$(PYTHON) -m venv .venv
	test $(TORCH_BUILD) = cu130 \
		|| $(INSTALL) $(TORCH)+$(TORCH_BUILD) \
		|| { $(INSTALL) uv && .venv/bin/uv pip install --python .venv --torch-backend $(TORCH_BUILD) $(TORCH); } \
		|| echo "No $(TORCH_BUILD) build of torch was found; installing the default build."
	$(INSTALL) $(TORCH)
	touch $@

# Triton lets the tests interpret and compile the GPU kernel on a machine without a GPU.
.venv/.has-triton: pyproject.toml | .venv/.has-dev
	$(INSTALL) --editable ".[triton]" \
		|| echo "Triton could not be installed, so its tests are skipped. Delete $@ to try again."
	touch $@

# pip would compile on one core, the packages' tests too. A few of their files are for a later Python.
# Of the hundreds of models in transformers, the few that are imported are compiled then.
# `dev` does not list `text`, which would raise some dependencies above their bounds in test-lowest.
.venv/.has-%: .venv/.has-torch pyproject.toml
	$(INSTALL) --editable ".$(if $(filter base,$*),,[$(*:dev=dev,text)])"
	.venv/bin/python -m compileall -qq -j 0 -x '/tests/|/transformers/models/' \
		.venv/lib pipeline stages storage train || true
	touch $@ .venv/.has-base
