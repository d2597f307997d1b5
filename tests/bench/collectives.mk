# SPDX-License-Identifier: MIT
# All-reduce on 2 ranks, against Open MPI over shared memory.

BENCH_PACKAGES += libopenmpi-dev openmpi-bin

mpi.libs = $(shell pkg-config --libs ompi-c)
$(call objects,release,tests/bench/mpi.c): PART_CFLAGS += $(shell pkg-config --cflags ompi-c 2>/dev/null)

# $(call mpi_peer,NAME,BENCHMARK,LABEL,MPIRUN'S OPTIONS)
define mpi_peer
mpi.$(1).label := $(3)
mpi.$(1).deps := $(B)/bench/mpi
mpi.$(1).cmd := mpirun --allow-run-as-root -n 2 --use-hwthread-cpus --bind-to hwthread \
	--mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo $(4) $(B)/bench/mpi $(2)
endef
MPI_ALGORITHM := --mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_allreduce_algorithm

$(eval $(call mpi_peer,large,allreduce_64m,Open MPI))
$(eval $(call mpi_peer,large_ring,allreduce_64m,Open MPI (segmented ring),$(MPI_ALGORITHM) 5 \
	--mca coll_tuned_allreduce_algorithm_segmentsize 524288))
$(eval $(call mpi_peer,small,allreduce_1k,Open MPI))

$(call bench_row,sim.allreduce_64m,mpi.large mpi.large_ring)
$(call bench_row,guest.allreduce_64m,mpi.large mpi.large_ring,--npus 2)
$(call bench_row,sim.allreduce_1k,mpi.small)
