PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs endurance gpu

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

demo: .venv/installed
	$(BIN)/leanfit demo --out demo

test: .venv/installed
	$(BIN)/pytest -q

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

endurance: .venv/installed
	LEANFIT_FUZZ_SECONDS=600 LEANFIT_KILLS=50 $(BIN)/pytest -q -s tests/faults

gpu: .venv/installed
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'PyTorch sees no CUDA GPU'"
	$(BIN)/pytest -q -k gpu
	$(BIN)/pip install --quiet -c constraints.txt catboost optuna
	$(BIN)/python benchmarks/gpu.py --data $(DATA)
