BIN := .venv/bin

.PHONY: lint

# mypy cannot follow package-dir, so it reads the four folders through links laid out as they install.
lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf .typing && mkdir -p .typing/hopstream
	cd .typing/hopstream && ln -s ../../pipeline/* ../../stages ../../storage . && ln -s ../../train training
	$(BIN)/mypy
