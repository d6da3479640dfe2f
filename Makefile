# Each target first installs what it needs and this machine lacks (Debian or Ubuntu).
TOOLS := .venv/bin
DENO := DENO_NO_UPDATE_CHECK=1 $(TOOLS)/deno
JOBS ?= $(shell nproc)
TARGETS ?= $(notdir $(wildcard fuzz/corpus/*))
SECONDS = 600
CXX_FILES = $(shell find src app tests fuzz python examples -name '*.cc' -o -name '*.h')
FRAMEWORKS := $(foreach name,maxtext levanter vllm,build-envs/$(name).stamp)
# Each gets a wheel. The last one's serves every later Python too.
PYTHONS := 3.10 3.11 3.12
RELEASE := build-release
# Runs targets at the same time, and shows the output of each when it has ended.
SIDE_BY_SIDE = --no-print-directory --jobs=$(JOBS) --output-sync=target --keep-going
# The tests install the package from copies of this tree, which then share its objects.
export CCACHE_BASEDIR := $(CURDIR)

.PHONY: demo build test lint format fuzz sanitize bench bench-frameworks bench-scores accuracy frozen browser configure \
  configure-python clean build-all test-cpp test-command test-jax test-jax-old test-torch libtpu wheel test-wheel \
  bench-install picture

demo: build
	build/hbmfit examples/train-step.log

configure:
	@scripts/install-packages build
	@test -f build/build.ninja || cmake --preset release

configure-python: configure .venv/python.stamp
	cmake --preset release -DHBMFIT_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/$(TOOLS)/python > /dev/null

build: configure
	cmake --build --preset release --target hbmfit_command --parallel $(JOBS)

# A suite takes about one core, and shares no file or port with another. The longest comes first,
# and the downloads go on while the library compiles.
test:
	@$(MAKE) $(SIDE_BY_SIDE) test-command test-jax test-jax-old test-torch test-cpp

build-all: configure-python
	cmake --build --preset release --parallel $(JOBS)

test-cpp: build-all
	ctest --preset release --parallel $(JOBS) --quiet --output-log build/ctest.log \
	  || { grep -v ' Passed \|  Start ' build/ctest.log; exit 1; }
	@tail -n 3 build/ctest.log

test-command: build-all libtpu browser build-envs/torch.stamp $(FRAMEWORKS)
	$(TOOLS)/pytest

test-jax: build-all libtpu
	$(TOOLS)/pytest -o cache_dir=.pytest_cache/jax tests/python/frameworks/test_jax*.py

test-jax-old: build-all libtpu build-envs/jax-old.stamp
	build-envs/jax-old/bin/pytest -o cache_dir=.pytest_cache/jax-old tests/python/frameworks/test_jax*.py

test-torch: build-all libtpu build-envs/torch.stamp
	build-envs/torch/bin/pytest -o cache_dir=.pytest_cache/torch tests/python/frameworks/test_torch*.py

# The last thing to be installed in .venv, so every suite waits for it.
libtpu: .venv/test.stamp
	@$(TOOLS)/pip install --quiet --disable-pip-version-check -r requirements/tpu.txt \
	  || echo "libtpu cannot be installed, so the tests against the TPU's compiler are skipped."

wheel: $(RELEASE)/tools.stamp $(RELEASE)/sources.stamp $(PYTHONS:%=$(RELEASE)/python-%.stamp)
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) scripts/build-release $(PYTHONS)

test-wheel:
	@$(MAKE) $(SIDE_BY_SIDE) wheel $(RELEASE)/debian.stamp
	$(RELEASE)/tools/bin/pytest tests/release/test_dist.py
	$(RELEASE)/tools/bin/uv pip install --quiet --python $(RELEASE)/tools --reinstall --no-cache \
	  --no-index --find-links dist hbmfit
	PATH=$(CURDIR)/$(RELEASE)/tools/bin:$$PATH scripts/test-installed

# clang-tidy takes each file alone, and so also shows that it includes what it uses.
lint: configure .venv/lint.stamp build-envs/actionlint.stamp
	@scripts/install-packages lint
	cmake --preset release -B build-lint -DHBMFIT_UNITY=OFF -DHBMFIT_PYTHON=ON \
	  -DPython_EXECUTABLE=$(CURDIR)/$(TOOLS)/python > /dev/null
	clang-format-19 --dry-run --Werror $(CXX_FILES)
	$(TOOLS)/ruff format --check
	$(TOOLS)/ruff check
	$(TOOLS)/mypy
	build-envs/actionlint/bin/actionlint -shellcheck build-envs/actionlint/bin/shellcheck .github/workflows/*.yml
	build-envs/actionlint/bin/shellcheck .ci/run $(filter-out %.py,$(wildcard scripts/*))
	$(DENO) fmt --check
	$(DENO) lint
	$(DENO) check src/page/main.js
	printf '%s\n' $(filter %.cc,$(CXX_FILES)) | xargs -P $(JOBS) -n 4 \
	  clang-tidy-22 -p build-lint --quiet --extra-arg=-Wno-unknown-warning-option \
	  --extra-arg=-fno-caret-diagnostics

format: .venv/lint.stamp
	@scripts/install-packages lint
	clang-format-19 -i $(CXX_FILES)
	$(DENO) fmt
	$(TOOLS)/ruff format

fuzz: configure
	@scripts/install-packages sanitize
	cmake --preset sanitize > /dev/null
	cmake --build --preset sanitize --target hbmfit_fuzzer --parallel $(JOBS)
	printf '%s\n' $(TARGETS) | xargs -P $(JOBS) -n 1 fuzz/run $(SECONDS)

sanitize: configure
	@scripts/install-packages sanitize
	cmake --preset threads > /dev/null
	cmake --build --preset threads --target hbmfit_threads_test --parallel $(JOBS)
	build-threads/tests/hbmfit_threads_test

# docs/figures.md says what each part measures. `make bench-dumps` runs one alone.
BENCH_PARTS := log_scan dumps scaling models placement large_page iree_peak iree_fit fit torch-fit \
  rehearse slices frameworks install scores
SHARED ?= ../shared
ifneq ($(filter bench% accuracy,$(MAKECMDGOALS)),)
.NOTPARALLEL:
endif

bench: $(addprefix bench-,$(BENCH_PARTS)) accuracy

bench-%: bench/%.py build .venv/test.stamp
	$(TOOLS)/python $< build/hbmfit

bench-dumps bench-fit: .venv/bench.stamp
bench-large_page: browser
bench-rehearse: build-envs/maxtext.stamp build-envs/levanter.stamp

browser:
	@scripts/install-packages browser

bench-torch-fit: configure-python .venv/test.stamp build-envs/torch.stamp
	cmake --build --preset release --target hbmfit_python --parallel $(JOBS)
	HBMFIT_PYTHON=$(TOOLS)/python PYTHONPATH=build/python build-envs/torch/bin/python bench/torch_fit.py
bench-frameworks: build .venv/test.stamp $(FRAMEWORKS)
	HBMFIT_PYTHON=$(TOOLS)/python PYTHONPATH=bench $(TOOLS)/python -m frameworks build/hbmfit $(CASES)

picture: build browser .venv/test.stamp
	$(TOOLS)/python scripts/page_picture.py build/hbmfit docs/page.png

bench-install: wheel $(RELEASE)/debian.stamp
	PYTHONPATH=tests/release $(RELEASE)/tools/bin/python bench/install.py

bench-scores: build
	@if test -x $(SHARED)/check; then $(SHARED)/check --binary build/hbmfit; \
	  else echo "There is no $(SHARED), so the scores on outside data are skipped."; fi

# For a redesign: no estimate may differ from bench/accuracy/frozen.json. FREEZE=--write renews that.
frozen: build .venv/test.stamp
	bench/accuracy/run frozen build/hbmfit $(if $(wildcard $(SHARED)),--outside $(SHARED)) $(FREEZE)

accuracy: build .venv/test.stamp
	bench/accuracy/run

# A change of Python starts the environment afresh.
.venv/python.stamp: requirements/python.txt scripts/find-python
	@scripts/install-packages python
	"$$(scripts/find-python build-python)" -m venv --clear .venv
	$(TOOLS)/pip install --quiet --disable-pip-version-check -r $<
	touch $@

.venv/%.stamp: requirements/%.txt .venv/python.stamp
	$(TOOLS)/uv pip install --quiet --python .venv -r $<
	touch $@

# For frameworks that cannot share .venv. PyTorch is 7 GB, which uv unpacks in about a minute.
build-envs/%.stamp: requirements/%.txt .venv/python.stamp
	$(TOOLS)/uv venv --quiet --clear --python $(TOOLS)/python build-envs/$*
	$(TOOLS)/uv pip install --quiet --python build-envs/$* -r $<
	touch $@

# Only its parser is used, with the PyTorch of build-envs/torch.
build-envs/vllm.stamp: requirements/vllm.txt .venv/python.stamp
	$(TOOLS)/uv pip install --quiet --no-deps --python $(TOOLS)/python --target build-envs/vllm -r $<
	touch $@

build-envs/actionlint.stamp: scripts/conda-env
	scripts/conda-env build-envs/actionlint actionlint=1.7.12 shellcheck=0.11.0
	touch $@

# The release has tools of its own: a compiler that links against glibc 2.28, whatever this machine
# has, and Pythons that also run in the bare Debian.
$(RELEASE)/tools.stamp: requirements/release.txt requirements/python.txt scripts/conda-env
	@scripts/install-packages release
	platform=linux-$(subst x86_64,64,$(shell uname -m)); scripts/conda-env $(RELEASE)/tools \
	  gxx_impl_$$platform=14 sysroot_$$platform=2.28 patchelf python=3.12 pip
	$(RELEASE)/tools/bin/pip install --quiet --disable-pip-version-check --root-user-action=ignore -r $<
	touch $@

$(RELEASE)/python-%.stamp: $(RELEASE)/tools.stamp
	scripts/conda-env $(RELEASE)/python-$* python=$* pip
	$(RELEASE)/tools/bin/uv pip install --quiet --python $(RELEASE)/python-$* \
	  --constraints requirements/python.txt nanobind scikit-build-core
	touch $@

$(RELEASE)/sources.stamp: scripts/get-sources
	@scripts/install-packages release
	scripts/get-sources $(RELEASE)/sources
	touch $@

$(RELEASE)/debian.stamp: scripts/bootstrap-debian
	@scripts/install-packages debian
	scripts/bootstrap-debian $(RELEASE)/debian
	touch $@

.PRECIOUS: .venv/%.stamp

clean:
	rm -rf build build-envs build-lint build-python build-release build-sanitize build-threads \
	  build-wheel dist .venv
