# `make TARGET BIN=FOLDER` uses an environment that you already have, and sets nothing up.
PYTHON ?= python3
BIN ?= .venv/bin
TORCH := torch==2.13.0
INSTALL := .venv/bin/pip install --quiet --no-compile
needs = $(if $(filter .venv/bin,$(BIN)),.venv/.has-$(1))

DEMO := source.edges=data/generated-demo/edges.npy source.features=data/generated-demo/features.npy \
	source.labels=data/generated-demo/labels.npy workdir=runs/generated-demo

.PHONY: demo test test-gpu lint papers100m bench bench-gpu reproduce experiments

demo: $(call needs,base)
	$(BIN)/python -m benchmarks.graphs data/generated-demo
	$(BIN)/hopstream run $(DEMO) resources.memory=384MiB --until propagate
	$(BIN)/hopstream run $(DEMO) resources.memory=1GiB

# Some tests run make themselves, and must not inherit ARGS.
test: $(call needs,dev)
	MAKEFLAGS= ARGS= OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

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

bench-gpu: $(call needs,base)
	$(BIN)/python -m benchmarks.gpu $(ARGS)

reproduce experiments: $(call needs,base)
	$(BIN)/python -m benchmarks.$@ $(ARGS)

# Without a GPU, take torch's CPU build: from pip's own sources if they have it, else from where uv finds it.
.venv/.has-torch:
	$(PYTHON) -m venv .venv
	nvidia-smi -L >/dev/null 2>&1 \
		|| $(INSTALL) $(TORCH)+cpu \
		|| { $(INSTALL) uv && .venv/bin/uv pip install --python .venv --torch-backend cpu $(TORCH); } \
		|| echo "No CPU build of torch was found; installing the default build."
	$(INSTALL) $(TORCH)
	touch $@

# pip would compile on one core, the packages' tests too. A few of their files are for a later Python.
.venv/.has-%: .venv/.has-torch pyproject.toml
	$(INSTALL) --editable ".$(if $(filter base,$*),,[$*])"
	.venv/bin/python -m compileall -qq -j 0 -x '/tests/' .venv/lib pipeline stages storage train || true
	touch $@ .venv/.has-base
