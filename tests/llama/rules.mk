# SPDX-License-Identifier: MIT
# llama.cpp, unedited. Its programs and the model are in the cache. Its CANN back end is built here,
# since it includes our headers, and the programs load it from GGML_BACKEND_PATH.

LLAMA_PACKAGES := cmake ninja-build g++ python3-venv
FULL_TEST_PACKAGES += $(LLAMA_PACKAGES)
BENCH_PACKAGES += $(LLAMA_PACKAGES)
suite-llama.packages = $(python-env.packages) $(LLAMA_PACKAGES)

LLAMA_B := $(B)/llama
LLAMA_BACKEND := $(LLAMA_B)/ggml/bin/libggml-cann.so

# Each script returns at once if the cache has its entry.
$(LLAMA_B)/source: tests/llama/fetch-source.sh
$(LLAMA_B)/bin: tests/llama/build-programs.sh | $(LLAMA_B)/source
$(LLAMA_B)/native: tests/llama/build-native.sh | $(LLAMA_B)/source
$(LLAMA_B)/models: tests/llama/make-models.sh $(PYTHON_BASE) | $(LLAMA_B)/bin
$(addprefix $(LLAMA_B)/,source bin native models): FORCE
	$(Q)mkdir -p $(@D) && entry=$$($(filter %.sh,$^) $(ENV_PYTHON)) && ln -sfn "$$entry" $@

# It is configured as a user would: it finds the toolkit and the chip through npu-run.
$(LLAMA_BACKEND): $(TOOLKIT) $(NPU_RUN) $(B)/bin/npu-smi | $(LLAMA_B)/source
	$(call say,CMAKE)
	$(Q)env -u ASCEND_TOOLKIT_HOME NPU_BACKEND=sim $(NPU_RUN) -- tests/llama/build-backend.sh \
		$(LLAMA_B)/source $(LLAMA_B)/ggml

LLAMA := $(addprefix $(LLAMA_B)/,bin native models) $(LLAMA_BACKEND)

FULL_SUITES += llama
llama.deps = $(LLAMA) $(VM)
llama.cmd = PYTHONPATH=tests/llama /usr/bin/python3 -B tests/conformance/commands/run.py llama $(TESTS)
llama.timeout = 7200
llama.seconds = 1000
