# SPDX-License-Identifier: MIT
# Throughput and launch cost, against the host's own libraries.

BENCH_PACKAGES += libopenblas0-pthread libblis4-openmp pocl-opencl-icd ocl-icd-opencl-dev

pocl.libs := -lOpenCL
loops.libs := -fopenmp
$(call objects,release,tests/bench/loops.c): PART_CFLAGS += -O3 -march=native -fopenmp

$(call bench_peer,blas.openblas,OpenBLAS)
$(call bench_peer,blas.blis,BLIS)
$(call bench_peer,loops.add_f32,vectorised loop)
$(call bench_peer,loops.copy,memcpy)

$(foreach wait,sync queued,\
	$(call bench_peer,pocl.$(wait)_one_thread,PoCL$(comma) one thread)\
	$(call bench_peer,pocl.$(wait)_one_cpu,PoCL$(comma) one thread on the same CPU)\
	$(call bench_peer,pocl.$(wait)_all_threads,PoCL$(comma) all threads)\
	$(call bench_peer,pocl.$(wait)_inline,PoCL in the calling thread)\
	$(eval pocl.$(wait)_inline.role := limit))
pocl_peers = $(addprefix pocl.$(1)_,one_thread one_cpu all_threads inline)

$(call bench_row,guest.matmul_f32,blas.openblas blas.blis $(call cpu_peers,matmul_f32,torch_matmul.py))
$(call bench_row,guest.add_f32,loops.add_f32)
$(call bench_row,guest.copy_h2d,loops.copy)
$(call bench_row,guest.copy_d2h,loops.copy)
$(call bench_row,guest.launch_sync,$(call pocl_peers,sync))
$(call bench_row,guest.launch_queued,$(call pocl_peers,queued))
$(call bench_row,sim.launch_sync,$(call pocl_peers,sync))
$(call bench_row,sim.launch_queued,$(call pocl_peers,queued))
