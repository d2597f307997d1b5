/* SPDX-License-Identifier: MIT */
/*
 * The operator library. These rules hold for every operator, unless its comment says otherwise.
 *
 * Arguments. Outputs come before inputs. Tensors may have any strides, except that an output's
 * elements must be distinct. A tensor marked "optional" may be NULL. A dimension may be negative,
 * counting from the end.
 *
 * Ownership. The caller allocates every tensor, the outputs too. Descriptions, arrays and options
 * are read during the call, and are not kept. The tensors' memory is used when the work runs, so it
 * must stay until then. An operator takes temporary memory from the stream's pool, and gives it
 * back itself.
 *
 * Blocking. An operator checks its arguments, queues its work on the stream, and returns. It waits
 * only while the stream is full or the pool is short of memory, or under NPU_LAUNCH_BLOCKING. Any
 * thread may call one, and a graph can capture it.
 *
 * Failure. A bad argument gives NPU_ERROR_INVALID_ARGUMENT, and npu_last_error() names it. A call
 * can also fail with NPU_ERROR_OUT_OF_MEMORY, NPU_ERROR_LIMIT or NPU_ERROR_INTERRUPTED, or with the
 * failure that has stopped the device. Part of its work may have been queued by then, so its
 * outputs are undefined. A fault in the work itself is reported by a later call or wait.
 */
#ifndef NPU_OPS_H
#define NPU_OPS_H

#include <npu/formula.h>
#include <npu/ops/attention.h>
#include <npu/ops/complex.h>
#include <npu/ops/conv.h>
#include <npu/ops/copy.h>
#include <npu/ops/elementwise.h>
#include <npu/ops/fft.h>
#include <npu/ops/index.h>
#include <npu/ops/linalg.h>
#include <npu/ops/loss.h>
#include <npu/ops/matmul.h>
#include <npu/ops/norm.h>
#include <npu/ops/pool.h>
#include <npu/ops/quantized.h>
#include <npu/ops/random.h>
#include <npu/ops/reduce.h>
#include <npu/ops/scaled.h>
#include <npu/ops/sort.h>
#include <npu/ops/special.h>
#include <npu/ops/spectral.h>
#include <npu/ops/tuning.h>
#include <npu/program.h>
#include <npu/tensor.h>

#endif
