# SPDX-License-Identifier: MIT
# The collectives. A test's name says what it needs: drm_* the driver, sim_* more devices than a
# guest has, network_* namespaces, and full_* time.

CCL_TESTS := $(B)/tests/conformance-ccl
CCL_TEST_SOURCES := $(wildcard tests/conformance/ccl/*.c)
TEST_PACKAGES += autoconf automake iproute2 libtool libopenmpi-dev openmpi-bin

# Jobs leave most of their fields to default.
$(call objects,$(VARIANTS),$(CCL_TEST_SOURCES)): \
	PART_CFLAGS += -Itests -Ilibnpu/include -Ilibnpu/src -Wno-missing-field-initializers
# The long suites spend their time in its loops, which need the vectoriser.
$(call objects,release,tests/conformance/ccl/checks.c): PART_CFLAGS += -O3

# $(call ccl_tests_in,VARIANT,FOLDER)
define ccl_tests_in
$(2)/tests/conformance-ccl: $(call objects,$(1),$(CCL_TEST_SOURCES) tests/harness.c) \
		$(call objects,$(1),libnpu/src/ccl/digest.c libnpu/src/ccl/frame.c) $(2)/lib/libnpu.so
	$$(call link,$(1),-L$(2)/lib $$(LIBNPU_LINK) $$(shell pkg-config --libs check libsodium))
endef
$(eval $(call ccl_tests_in,release,$(B)))
$(eval $(call ccl_tests_in,asan,$(B)/asan))

# Built here, so that `make` needs no MPI.
MPI_EXAMPLE := $(call objects,release,libnpu/examples/mpi/all_reduce.c)
$(MPI_EXAMPLE): PART_CFLAGS += -Ilibnpu/include $(shell pkg-config --cflags ompi-c 2>/dev/null)
$(B)/examples/mpi_all_reduce: $(MPI_EXAMPLE) $$(LIBNPU)
	$(call link,release,$(LIBNPU_LINK) $(shell pkg-config --libs ompi-c))

$(eval $(call cached,libfabric2,tests/conformance/ccl/build-libfabric2.sh))
WITH_FABRIC2 := LD_LIBRARY_PATH=$(abspath $(B)/vm/libfabric2) FABRIC_MAJOR=2

SUITES += ccl-sim ccl-fabric2 ccl-guest ccl-mpirun
FULL_SUITES += ccl-sim-full ccl-fabric2-full ccl-guest-full ccl-asan
ccl-sim.deps := $(CCL_TESTS)
ccl-sim.cmd := NPU_BACKEND=sim $(CCL_TESTS) '-*.drm_*' '-*.full_*'
ccl-sim-full.deps := $(CCL_TESTS)
ccl-sim-full.cmd := NPU_BACKEND=sim $(CCL_TESTS) '*.full_to_256_mib' 'shrinking.full_*'
ccl-fabric2.deps := $(CCL_TESTS) $(B)/vm/libfabric2.stamp
ccl-fabric2.cmd := NPU_BACKEND=sim $(WITH_FABRIC2) $(CCL_TESTS) 'hosts.*' '*_a_stranger_*' \
	'-*.network_every_*'
ccl-fabric2-full.deps := $(ccl-fabric2.deps)
ccl-fabric2-full.cmd := NPU_BACKEND=sim $(WITH_FABRIC2) $(CCL_TESTS) '*.network_*'
ccl-asan.deps := $(B)/asan/tests/conformance-ccl
ccl-asan.cmd := NPU_BACKEND=sim $(ccl-asan.deps) '-*.drm_*' '-*.full_*' '-*.five_hundred_*'
ccl-guest.deps = $(CCL_TESTS) $(VM)
ccl-guest.cmd := $(B)/bin/npu-vm --npus 2 -- $(CCL_TESTS) '-*.network_*' '-*.full_*' \
	'-*.sim_*' '-*.five_hundred_*'
ccl-guest-full.deps = $(CCL_TESTS) $(VM)
# libfabric takes many seconds to start on the guest's CPU.
ccl-guest-full.cmd := $(B)/bin/npu-vm --npus 4 --root --env CK_TIMEOUT_MULTIPLIER=5 -- \
	$(CCL_TESTS) '*.network_*' '*.five_hundred_*' '*.full_to_16_mib'
ccl-guest-full.timeout := 3600
ccl-mpirun.deps := $(B)/examples/mpi_all_reduce
ccl-mpirun.cmd := NPU_BACKEND=sim tests/conformance/ccl/mpirun.sh $(ccl-mpirun.deps)
