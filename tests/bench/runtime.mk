# SPDX-License-Identifier: MIT
# Graphs and the pool, each against libnpu itself without it.

# $(call bench_self_peer,X,LABEL): npu-bench's X on sim, as the peer self.X.
define bench_self_peer
self.$(1).label := $(2)
self.$(1).role := ourselves
self.$(1).deps := $(B)/bin/npu-bench
self.$(1).cmd := NPU_BACKEND=sim $(B)/bin/npu-bench --json $(1)
endef
$(eval $(call bench_self_peer,graph_eager,launched one by one))
$(eval $(call bench_self_peer,memory_alloc,uncached))

$(call bench_row,sim.graph_replay,self.graph_eager)
$(call bench_row,sim.pool_alloc,self.memory_alloc)
