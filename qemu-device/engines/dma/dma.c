/* SPDX-License-Identifier: MIT */
#include "dma/dma.h"

static bool dma_prepare(struct npu_job *job)
{
    switch (job->packet->type) {
    case NPU_PACKET_DMA_COPY:
    case NPU_PACKET_DMA_STREAM:
    case NPU_PACKET_DMA_FILL:
        return npu_dma_linear_prepare(job);
    case NPU_PACKET_DMA_STRIDED:
        return npu_dma_strided_prepare(job);
    case NPU_PACKET_DMA_WINDOW:
        return npu_dma_window_prepare(job);
    default:
        return npu_job_reject(job, &job->packet->type);
    }
}

static void dma_run(struct npu_job *job, uint64_t tile, void *scratch)
{
    if (job->packet->type == NPU_PACKET_DMA_STRIDED)
        npu_dma_strided_run(job, tile, scratch);
    else if (job->packet->type == NPU_PACKET_DMA_WINDOW)
        npu_dma_window_run(job, tile, scratch);
    else
        npu_dma_linear_run(job, tile);
}

const struct npu_engine npu_dma_engine = {.prepare = dma_prepare, .run = dma_run};
