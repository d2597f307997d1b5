/* SPDX-License-Identifier: MIT */
/*
 * The operator library.
 *
 * An operator checks its arguments, queues its work on the stream, and returns. Outputs come before
 * inputs, and the caller allocates them. Tensors may have any strides, except that an output's
 * elements must be distinct. A tensor marked "optional" may be NULL. A dimension may be negative,
 * counting from the end. A failed call names the argument in npu_last_error().
 */
#ifndef NPU_OPS_H
#define NPU_OPS_H

#include <npu/formula.h>
#include <npu/ops/attention.h>
#include <npu/ops/conv.h>
#include <npu/ops/copy.h>
#include <npu/ops/elementwise.h>
#include <npu/ops/index.h>
#include <npu/ops/loss.h>
#include <npu/ops/matmul.h>
#include <npu/ops/norm.h>
#include <npu/ops/pool.h>
#include <npu/ops/random.h>
#include <npu/ops/reduce.h>
#include <npu/ops/sort.h>
#include <npu/ops/tuning.h>
#include <npu/program.h>
#include <npu/tensor.h>

#endif
