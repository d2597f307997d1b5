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
$(call bench_peer,pocl.launch_sync,PoCL)
$(call bench_peer,pocl.launch_queued,PoCL)

torch.matmul_f32.label := PyTorch CPU
torch.matmul_f32.deps = $(PYTHON_BASE)
torch.matmul_f32.cmd = $(ENV_PYTHON) tests/bench/torch_matmul.py

$(call bench_row,guest.matmul_f32,blas.openblas blas.blis torch.matmul_f32)
$(call bench_row,guest.add_f32,loops.add_f32)
$(call bench_row,guest.copy_h2d,loops.copy)
$(call bench_row,guest.copy_d2h,loops.copy)
$(call bench_row,guest.launch_sync,pocl.launch_sync)
$(call bench_row,guest.launch_queued,pocl.launch_queued)
$(call bench_row,sim.launch_sync,pocl.launch_sync)
$(call bench_row,sim.launch_queued,pocl.launch_queued)
