/* SPDX-License-Identifier: GPL-2.0-only */
#if !defined(NPU_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define NPU_TRACE_H

#include <linux/dma-fence.h>
#include <linux/tracepoint.h>

#include "npu_bo.h"
#include "npu_context.h"
#include "npu_device.h"
#include "npu_queue.h"

#undef TRACE_SYSTEM
#define TRACE_SYSTEM npu

/* The N of /dev/accel/accelN. */
#define npu_trace_minor(ndev) ((ndev)->drm.accel->index)

TRACE_EVENT(npu_fw_boot,
	TP_PROTO(struct npu_device *ndev, u64 state),
	TP_ARGS(ndev, state),
	TP_STRUCT__entry(
		__field(int, dev)
		__field(u64, state)
	),
	TP_fast_assign(
		__entry->dev = npu_trace_minor(ndev);
		__entry->state = state;
	),
	TP_printk("dev=%d state=%llu",
		  __entry->dev, __entry->state)
);

TRACE_EVENT(npu_fw_call,
	TP_PROTO(struct npu_device *ndev, const struct npu_request *request, u32 status),
	TP_ARGS(ndev, request, status),
	TP_STRUCT__entry(
		__field(int, dev)
		__field(u16, command)
		__field(u16, context)
		__field(int, status)
	),
	TP_fast_assign(
		__entry->dev = npu_trace_minor(ndev);
		__entry->command = le16_to_cpu(request->command);
		__entry->context = le16_to_cpu(request->context);
		__entry->status = status;
	),
	TP_printk("dev=%d command=%u context=%u status=%d",
		  __entry->dev, __entry->command, __entry->context, __entry->status)
);

TRACE_EVENT(npu_fault,
	TP_PROTO(struct npu_device *ndev, const struct npu_fault_event *event),
	TP_ARGS(ndev, event),
	TP_STRUCT__entry(
		__field(int, dev)
		__field(u16, context)
		__field(u16, queue)
		__field(u32, reason)
		__field(u64, address)
	),
	TP_fast_assign(
		__entry->dev = npu_trace_minor(ndev);
		__entry->context = le16_to_cpu(event->context);
		__entry->queue = le16_to_cpu(event->queue);
		__entry->reason = le32_to_cpu(event->reason);
		__entry->address = le64_to_cpu(event->address);
	),
	TP_printk("dev=%d context=%u queue=%u reason=%u address=%#llx",
		  __entry->dev, __entry->context, __entry->queue, __entry->reason,
		  __entry->address)
);

TRACE_EVENT(npu_reset,
	TP_PROTO(struct npu_device *ndev, u32 cause),
	TP_ARGS(ndev, cause),
	TP_STRUCT__entry(
		__field(int, dev)
		__field(u32, cause)
	),
	TP_fast_assign(
		__entry->dev = npu_trace_minor(ndev);
		__entry->cause = cause;
	),
	TP_printk("dev=%d cause=%u",
		  __entry->dev, __entry->cause)
);

TRACE_EVENT(npu_power,
	TP_PROTO(struct npu_device *ndev, bool awake),
	TP_ARGS(ndev, awake),
	TP_STRUCT__entry(
		__field(int, dev)
		__field(bool, awake)
	),
	TP_fast_assign(
		__entry->dev = npu_trace_minor(ndev);
		__entry->awake = awake;
	),
	TP_printk("dev=%d awake=%d",
		  __entry->dev, __entry->awake)
);

TRACE_EVENT(npu_inject,
	TP_PROTO(struct npu_device *ndev, u64 kind, u32 context, u64 after),
	TP_ARGS(ndev, kind, context, after),
	TP_STRUCT__entry(
		__field(int, dev)
		__field(u64, kind)
		__field(u32, context)
		__field(u64, after)
	),
	TP_fast_assign(
		__entry->dev = npu_trace_minor(ndev);
		__entry->kind = kind;
		__entry->context = context;
		__entry->after = after;
	),
	TP_printk("dev=%d kind=%#llx context=%u after=%llu",
		  __entry->dev, __entry->kind, __entry->context, __entry->after)
);

TRACE_EVENT(npu_context_state,
	TP_PROTO(struct npu_context *ctx),
	TP_ARGS(ctx),
	TP_STRUCT__entry(
		__field(int, dev)
		__field(u32, context)
		__field(u64, client)
		__field(u32, state)
		__field(u32, cause)
	),
	TP_fast_assign(
		__entry->dev = npu_trace_minor(ctx->ndev);
		__entry->context = ctx->id;
		__entry->client = ctx->client_id;
		__entry->state = ctx->info.state;
		__entry->cause = ctx->info.cause;
	),
	TP_printk("dev=%d context=%u client=%llu state=%u cause=%u",
		  __entry->dev, __entry->context, __entry->client, __entry->state,
		  __entry->cause)
);

DECLARE_EVENT_CLASS(npu_bo,
	TP_PROTO(struct npu_device *ndev, struct npu_bo *bo),
	TP_ARGS(ndev, bo),
	TP_STRUCT__entry(
		__field(int, dev)
		__field(void *, bo)
		__field(u32, placement)
		__field(size_t, size)
		__field(size_t, extents)
	),
	TP_fast_assign(
		__entry->dev = npu_trace_minor(ndev);
		__entry->bo = bo;
		__entry->placement = bo->placement;
		__entry->size = npu_bo_gem(bo)->size;
		__entry->extents = bo->extent_count;
	),
	TP_printk("dev=%d bo=%p placement=%u size=%zu extents=%zu",
		  __entry->dev, __entry->bo, __entry->placement, __entry->size,
		  __entry->extents)
);

DEFINE_EVENT(npu_bo, npu_bo_create,
	TP_PROTO(struct npu_device *ndev, struct npu_bo *bo),
	TP_ARGS(ndev, bo)
);

DEFINE_EVENT(npu_bo, npu_bo_free,
	TP_PROTO(struct npu_device *ndev, struct npu_bo *bo),
	TP_ARGS(ndev, bo)
);

TRACE_EVENT(npu_vm_bind,
	TP_PROTO(struct npu_context *ctx, const struct drm_npu_vm_bind *args, int error),
	TP_ARGS(ctx, args, error),
	TP_STRUCT__entry(
		__field(int, dev)
		__field(u32, context)
		__field(u32, op)
		__field(u64, address)
		__field(u64, size)
		__field(int, error)
	),
	TP_fast_assign(
		__entry->dev = npu_trace_minor(ctx->ndev);
		__entry->context = ctx->id;
		__entry->op = args->op;
		__entry->address = args->address;
		__entry->size = args->size;
		__entry->error = error;
	),
	TP_printk("dev=%d context=%u op=%u address=%#llx size=%#llx error=%d",
		  __entry->dev, __entry->context, __entry->op, __entry->address,
		  __entry->size, __entry->error)
);

DECLARE_EVENT_CLASS(npu_queue,
	TP_PROTO(struct npu_queue *queue, int error),
	TP_ARGS(queue, error),
	TP_STRUCT__entry(
		__field(int, dev)
		__field(u32, context)
		__field(u32, id)
		__field(u32, hw_id)
		__field(int, error)
	),
	TP_fast_assign(
		__entry->dev = npu_trace_minor(queue->ctx->ndev);
		__entry->context = queue->ctx->id;
		__entry->id = queue->id;
		__entry->hw_id = queue->hw_id;
		__entry->error = error;
	),
	TP_printk("dev=%d context=%u id=%u hw_id=%u error=%d",
		  __entry->dev, __entry->context, __entry->id, __entry->hw_id,
		  __entry->error)
);

DEFINE_EVENT(npu_queue, npu_queue_start,
	TP_PROTO(struct npu_queue *queue, int error),
	TP_ARGS(queue, error)
);

DEFINE_EVENT(npu_queue, npu_queue_stop,
	TP_PROTO(struct npu_queue *queue, int error),
	TP_ARGS(queue, error)
);

TRACE_EVENT(npu_job_submit,
	TP_PROTO(struct npu_context *ctx, const struct drm_npu_submit *args,
		 struct dma_fence *fence),
	TP_ARGS(ctx, args, fence),
	TP_STRUCT__entry(
		__field(int, dev)
		__field(u32, context)
		__field(u32, queue)
		__field(u64, address)
		__field(u32, size)
		__field(u64, seqno)
	),
	TP_fast_assign(
		__entry->dev = npu_trace_minor(ctx->ndev);
		__entry->context = ctx->id;
		__entry->queue = args->queue;
		__entry->address = args->address;
		__entry->size = args->size;
		__entry->seqno = fence->seqno;
	),
	TP_printk("dev=%d context=%u queue=%u address=%#llx size=%u seqno=%llu",
		  __entry->dev, __entry->context, __entry->queue, __entry->address,
		  __entry->size, __entry->seqno)
);

DECLARE_EVENT_CLASS(npu_job,
	TP_PROTO(struct dma_fence *fence, int error),
	TP_ARGS(fence, error),
	TP_STRUCT__entry(
		__field(u64, ring)
		__field(u64, position)
		__field(int, error)
	),
	TP_fast_assign(
		__entry->ring = fence->context;
		__entry->position = fence->seqno;
		__entry->error = error;
	),
	TP_printk("ring=%llu position=%llu error=%d",
		  __entry->ring, __entry->position, __entry->error)
);

DEFINE_EVENT(npu_job, npu_job_run,
	TP_PROTO(struct dma_fence *fence, int error),
	TP_ARGS(fence, error)
);

DEFINE_EVENT(npu_job, npu_job_done,
	TP_PROTO(struct dma_fence *fence, int error),
	TP_ARGS(fence, error)
);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE npu_trace
#include <trace/define_trace.h>
