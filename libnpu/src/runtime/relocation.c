// SPDX-License-Identifier: MIT
/* Finds the fields of a graph's packets that point into its movable buffers. */
#include <stdlib.h>

#include "npu_packet_cube.h"
#include "npu_packet_dma.h"
#include "npu_packet_index.h"
#include "npu_packet_random.h"
#include "npu_packet_vector.h"
#include "runtime/graph.h"

struct search {
    npu_graph *graph;
    const npu_graph_buffer **sorted; /* those that are not empty, by address */
    size_t count;
    size_t capacity; /* of the graph's relocations */
    bool out_of_memory;
};

static int compare_buffers(const void *a, const void *b)
{
    uintptr_t first = (uintptr_t)(*(const npu_graph_buffer *const *)a)->base;
    uintptr_t second = (uintptr_t)(*(const npu_graph_buffer *const *)b)->base;

    return (first > second) - (first < second);
}

static int compare_address(const void *address, const void *element)
{
    const npu_graph_buffer *buffer = *(const npu_graph_buffer *const *)element;
    uint64_t value = *(const uint64_t *)address, base = (uintptr_t)buffer->base;

    return value < base ? -1 : value - base >= buffer->size;
}

static void note(struct search *search, const uint64_t *field)
{
    npu_graph *graph = search->graph;
    const npu_graph_buffer **found =
        bsearch(field, search->sorted, search->count, sizeof(void *), compare_address);

    if (!found)
        return;
    if (!npu_array_grow(&graph->relocations, &search->capacity, graph->relocation_count,
                        sizeof(*graph->relocations))) {
        search->out_of_memory = true;
        return;
    }
    graph->relocations[graph->relocation_count++] = (struct npu_relocation){
        .offset = (const uint8_t *)field - graph->packets, .buffer = *found - graph->buffers};
}

static void note_operands(struct search *search, const struct npu_index_operand *a,
                          const struct npu_index_operand *b, const struct npu_index_operand *c)
{
    note(search, &a->address);
    note(search, &b->address);
    if (c)
        note(search, &c->address);
}

static void note_vector(struct search *search, const struct npu_packet_vector *packet)
{
    const uint64_t *next = (const uint64_t *)(packet + 1) + packet->ndim;

    for (unsigned int i = 0; i < packet->operand_count; i++) {
        const struct npu_vector_operand *operand = (const struct npu_vector_operand *)next;

        if (operand->role != NPU_VECTOR_INDEX && operand->role != NPU_VECTOR_IMMEDIATE)
            note(search, &operand->address);
        next = (const uint64_t *)(operand + 1) + packet->ndim;
    }
}

/* False for a packet that is no engine's. */
static bool note_packet(struct search *search, const struct npu_packet_header *header)
{
    const union {
        struct npu_packet_dma_copy copy;
        struct npu_packet_dma_fill fill;
        struct npu_packet_dma_strided strided;
        struct npu_packet_dma_window window;
        struct npu_packet_random random;
        struct npu_packet_scan scan;
        struct npu_packet_sort sort;
        struct npu_packet_search search;
        struct npu_packet_compact compact;
        struct npu_packet_pool pool;
    } *as = (const void *)header;
    const struct npu_packet_cube *cube = (const void *)header;
    const struct npu_packet_indexed *indexed = (const void *)header;

    switch (header->type) {
    case NPU_PACKET_DMA_COPY:
    case NPU_PACKET_DMA_STREAM:
        note(search, &as->copy.to);
        note(search, &as->copy.from);
        return true;
    case NPU_PACKET_DMA_FILL:
        note(search, &as->fill.to);
        return true;
    case NPU_PACKET_DMA_STRIDED:
        note(search, &as->strided.to);
        if (!(as->strided.flags & NPU_DMA_IMMEDIATE))
            note(search, &as->strided.from);
        return true;
    case NPU_PACKET_DMA_WINDOW:
        note(search, &as->window.to);
        note(search, &as->window.from);
        return true;
    case NPU_PACKET_CUBE:
        for (int slot = 0; slot < NPU_CUBE_SLOTS; slot++)
            note(search, &cube->address[slot]);
        return true;
    case NPU_PACKET_VECTOR:
        note_vector(search, (const void *)header);
        return true;
    case NPU_PACKET_RANDOM:
        note(search, &as->random.address);
        note(search, &as->random.state);
        return true;
    case NPU_PACKET_GATHER:
    case NPU_PACKET_SCATTER:
        note_operands(search, &indexed->dense, &indexed->table, NULL);
        for (uint32_t key = 0; key < indexed->key_count; key++)
            note(search, &indexed->keys[key].indices.address);
        return true;
    case NPU_PACKET_SCAN:
        note_operands(search, &as->scan.in, &as->scan.out, &as->scan.positions);
        return true;
    case NPU_PACKET_SORT:
        note_operands(search, &as->sort.in, &as->sort.out, &as->sort.positions);
        note(search, &as->sort.spare);
        return true;
    case NPU_PACKET_SEARCH:
        note_operands(search, &as->search.values, &as->search.table, &as->search.out);
        return true;
    case NPU_PACKET_COMPACT:
        note_operands(search, &as->compact.mask, &as->compact.in, &as->compact.out);
        note(search, &as->compact.count.address);
        return true;
    case NPU_PACKET_POOL:
        note_operands(search, &as->pool.image, &as->pool.pooled, &as->pool.positions);
        return true;
    default:
        return false;
    }
}

static npu_status note_nodes(struct search *search)
{
    const npu_graph *graph = search->graph;

    for (size_t i = 1; i < search->count; i++) {
        const npu_graph_buffer *low = search->sorted[i - 1], *high = search->sorted[i];

        if ((uintptr_t)high->base - (uintptr_t)low->base < low->size)
            return npu_fail(NPU_ERROR_INVALID_ARGUMENT,
                            "npu_graph_set_movable: buffers[%td] and buffers[%td] overlap",
                            low - graph->buffers, high - graph->buffers);
    }
    for (const struct npu_node *node = graph->nodes; node < graph->nodes + graph->node_count;
         node++) {
        for (size_t offset = node->offset; offset < node->offset + node->size;) {
            const struct npu_packet_header *header = (const void *)(graph->packets + offset);

            if (!note_packet(search, header))
                return npu_fail(NPU_ERROR_NOT_SUPPORTED,
                                "npu_graph_set_movable: the graph holds %s, which cannot be moved",
                                node->name);
            offset += header->size;
        }
    }
    return search->out_of_memory ? npu_fail_no_memory() : NPU_OK;
}

npu_status npu_graph_find_relocations(npu_graph *graph)
{
    struct search search = {graph, calloc(graph->buffer_count + 1, sizeof(void *)), 0, 0, false};

    if (!search.sorted)
        return npu_fail_no_memory();
    for (size_t i = 0; i < graph->buffer_count; i++) {
        if (graph->buffers[i].size)
            search.sorted[search.count++] = &graph->buffers[i];
    }
    qsort(search.sorted, search.count, sizeof(void *), compare_buffers);

    npu_status status = note_nodes(&search);

    free(search.sorted);
    return status;
}
