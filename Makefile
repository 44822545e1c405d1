PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test test-slow test-bfloat16 test-windows lint models reference parity benchmark

# uv installs many times faster than pip. Without bytecode, each `import paddle` takes 10 s.
$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --system-certs --compile-bytecode --python $(BIN)/python -e ".[cpu,dev]" \
		|| $(BIN)/python -m pip install --quiet -e ".[cpu,dev]"
	touch $@

demo: $(READY)
	$(BIN)/paddlekit demo

# Tests start hundreds of Pythons, and each would compile the package where none may write bytecode.
test: $(READY)
	$(BIN)/python -m compileall -q paddlekit
	$(BIN)/python -m pytest -n 2 --dist loadfile

test-slow: $(READY)
	$(BIN)/python -m pytest -m slow

test-bfloat16: $(READY)
	ONEDNN_MAX_CPU_ISA=ALL $(BIN)/python -m pytest -k "bfloat16 or mixed_precision"

test-windows: $(READY)
	$(BIN)/python -m pytest -m wine -rP

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

models: $(READY)
	$(BIN)/python docs/write_models.py

reference: $(READY)
	$(BIN)/python docs/write_keywords.py
	$(BIN)/python docs/write_reference.py

benchmark: $(READY)
	$(BIN)/python benchmarks/peers.py

parity: $(READY)
	$(BIN)/python -m pytest -m parity -n 2 -rP
