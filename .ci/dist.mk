# SPDX-License-Identifier: MIT
# `make dist`: an installation, with all that it takes from Debian, as one archive.

DIST_PACKAGES := busybox-static patchelf
DIST_TREE := $(B)/dist/npu-stack-$(VERSION)

.PHONY: dist
dist: ## build an archive for any Linux that has Python, in build/dist
	@.ci/dist.sh check
	@$(MAKE) $(PARALLEL) all
	$(Q)rm -rf $(B)/dist
	$(Q)$(MAKE) $(if $(V),,--silent) install DESTDIR= PREFIX=$(DIST_TREE)
	$(Q)install -D -t $(DIST_TREE)/examples $(EXAMPLES)
	$(Q).ci/dist.sh pack $(B) $(DIST_TREE)
