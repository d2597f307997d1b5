/* SPDX-License-Identifier: MIT */
/* The dma engine's parts: one for each kind of packet. */
#ifndef NPU_ENGINES_DMA_H
#define NPU_ENGINES_DMA_H

#include "engine.h"
#include "npu_packet_dma.h"

/* Bytes that one core copies in a nanosecond, for estimates. */
#define NPU_DMA_BYTES_PER_NS 8

#define NPU_DMA_TILE_NS 50000

bool npu_dma_linear_prepare(struct npu_job *job);
void npu_dma_linear_run(struct npu_job *job, uint64_t tile);

bool npu_dma_strided_prepare(struct npu_job *job);
void npu_dma_strided_run(struct npu_job *job, uint64_t tile, void *scratch);

bool npu_dma_window_prepare(struct npu_job *job);
void npu_dma_window_run(struct npu_job *job, uint64_t tile, void *scratch);

#endif
