# SPDX-License-Identifier: MIT
# Fault campaigns over a job in C and over PyTorch's, and the pytest plugin.

CAMPAIGN_JOB := $(B)/tests/campaign-job

$(call objects,release,tests/campaign/job.c): PART_CFLAGS += -Ilibnpu/include
$(CAMPAIGN_JOB): $(call objects,release,tests/campaign/job.c) $$(LIBNPU)
	$(call link,release,$(LIBNPU_LINK))

# $(call campaign_tests,NAME,PATTERNS)
campaign_tests = PYTHONPATH=tests/campaign /usr/bin/python3 -B tests/conformance/commands/run.py $(1) $(2)

SUITES += campaign pytest-plugin
FULL_SUITES += campaign-guest campaign-torch pytest-plugin-xdist
campaign.deps = $(NPU_RUN) $(CAMPAIGN_JOB) $(B)/tests/run-sample
campaign.cmd = $(call campaign_tests,campaign)
campaign.seconds = 25
campaign-guest.deps = $(NPU_RUN) $(CAMPAIGN_JOB) $(VM)
campaign-guest.cmd = $(call campaign_tests,campaign_guest)
campaign-torch.deps = $(NPU_RUN) $(PYTHON_ENV)
campaign-torch.cmd = $(call campaign_tests,campaign_torch)
campaign-torch.timeout = 3600
campaign-torch.seconds = 400
pytest-plugin.deps = $(PYTHON_ENV) $(B)/tests/run-sample
pytest-plugin.cmd = $(call campaign_tests,plugin)
pytest-plugin-xdist.deps = $(B)/ecosystem/xdist/stamp $(B)/tests/run-sample
pytest-plugin-xdist.cmd = $(call campaign_tests,plugin_xdist)
