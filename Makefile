# Each target first installs what it needs and this machine lacks (Debian or Ubuntu).
TOOLS := .venv/bin
DENO := DENO_NO_UPDATE_CHECK=1 $(TOOLS)/deno
JOBS ?= $(shell nproc)
CXX_FILES = $(shell find src app tests -name '*.cc' -o -name '*.h')

.PHONY: demo build test lint format bench configure clean

demo: build
	build/hbmfit examples/train-step.log

configure:
	@scripts/install-packages build
	@test -f build/build.ninja || cmake --preset release

build: configure
	cmake --build --preset release --target hbmfit_command --parallel $(JOBS)

test: configure .venv/test.stamp
	cmake --build --preset release --parallel $(JOBS)
	ctest --preset release --parallel $(JOBS) --quiet --output-log build/ctest.log \
	  || { grep -v ' Passed \|  Start ' build/ctest.log; exit 1; }
	@tail -n 3 build/ctest.log
	@scripts/install-packages browser
	$(TOOLS)/pytest

lint: configure .venv/lint.stamp
	@scripts/install-packages lint
	clang-format-19 --dry-run --Werror $(CXX_FILES)
	$(TOOLS)/ruff format --check
	$(TOOLS)/ruff check
	$(TOOLS)/mypy
	$(DENO) fmt --check
	$(DENO) lint
	$(DENO) check src/page/main.js
	cmake --preset release > /dev/null
	printf '%s\n' $(filter %.cc,$(CXX_FILES)) | xargs -P $(JOBS) -n 4 \
	  clang-tidy-22 -p build --quiet --extra-arg=-Wno-unknown-warning-option \
	  --extra-arg=-fno-caret-diagnostics

format: .venv/lint.stamp
	@scripts/install-packages lint
	clang-format-19 -i $(CXX_FILES)
	$(DENO) fmt
	$(TOOLS)/ruff format

bench: build .venv/test.stamp .venv/bench.stamp
	$(TOOLS)/python bench/log_scan.py build/hbmfit
	$(TOOLS)/python bench/dumps.py build/hbmfit
	$(TOOLS)/python bench/placement.py build/hbmfit
	@scripts/install-packages browser
	$(TOOLS)/python bench/large_page.py build/hbmfit

.venv/%.stamp: requirements/%.txt
	@scripts/install-packages python
	test -x $(TOOLS)/pip || python3 -m venv .venv
	$(TOOLS)/pip install --quiet --disable-pip-version-check -r $<
	touch $@

clean:
	rm -rf build build-sanitize .venv
