/* SPDX-License-Identifier: MIT */
/* The whole runtime. Operators are in npu/ops.h and collectives in npu/ccl.h. */
#ifndef NPU_NPU_H
#define NPU_NPU_H

#include <npu/address.h>
#include <npu/base.h>
#include <npu/checker.h>
#include <npu/copy.h>
#include <npu/device.h>
#include <npu/event.h>
#include <npu/graph.h>
#include <npu/inject.h>
#include <npu/memory.h>
#include <npu/module.h>
#include <npu/pool.h>
#include <npu/stream.h>
#include <npu/trace.h>

#endif
