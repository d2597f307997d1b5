// SPDX-License-Identifier: MIT
/* Finds the fields of a graph's packets that point into its movable buffers. */
#include "npu_packet_operands.h"
#include "runtime/graph.h"

struct search {
    npu_graph *graph;
    const npu_graph_buffer **sorted; /* those that are not empty, by address */
    size_t count;
    size_t capacity; /* of the graph's relocations */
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

/* Of a kernel's argument's allocation, only the buffer moves. */
static void confine(struct npu_module_buffer *argument, const npu_graph_buffer *buffer)
{
    uint64_t offset = argument->address - (uintptr_t)buffer->base;

    argument->below = npu_min(argument->below, offset);
    argument->above = npu_min(argument->above, buffer->size - offset);
}

static npu_status note(struct search *search, const uint64_t *field, bool is_argument)
{
    npu_graph *graph = search->graph;
    const npu_graph_buffer **found =
        bsearch(field, search->sorted, search->count, sizeof(void *), compare_address);

    if (!found)
        return NPU_OK;
    if (is_argument)
        confine((struct npu_module_buffer *)field, *found);
    NPU_TRY_GROW(graph->relocations, search->capacity, graph->relocation_count);
    graph->relocations[graph->relocation_count++] = (struct npu_relocation){
        .offset = (const uint8_t *)field - graph->packets, .buffer = *found - graph->buffers};
    return NPU_OK;
}

static npu_status note_nodes(struct search *search)
{
    const npu_graph *graph = search->graph;
    struct npu_operands operands;

    for (size_t i = 1; i < search->count; i++) {
        const npu_graph_buffer *low = search->sorted[i - 1], *high = search->sorted[i];

        if ((uintptr_t)high->base - (uintptr_t)low->base < low->size)
            return npu_invalid("npu_graph_set_movable: buffers[%td] and buffers[%td] overlap",
                               low - graph->buffers, high - graph->buffers);
    }
    for (const struct npu_graph_node *node = graph->nodes; node < graph->nodes + graph->node_count;
         node++) {
        for (size_t offset = node->offset; offset < node->offset + node->size;) {
            const struct npu_packet_header *header = (const void *)(graph->packets + offset);

            if (node->engines & NPU_NODE_FIRMWARE || !npu_packet_operands(header, &operands))
                return npu_fail(NPU_ERROR_NOT_SUPPORTED,
                                "npu_graph_set_movable: the graph holds %s, which cannot be moved",
                                node->name);
            for (unsigned int i = 0; i < operands.count; i++)
                NPU_TRY(note(search, operands.list[i].address,
                             header->type == NPU_PACKET_MODULE &&
                                 i + NPU_MODULE_SPANS < operands.count));
            offset += header->size;
        }
    }
    return NPU_OK;
}

npu_status npu_graph_find_relocations(npu_graph *graph)
{
    NPU_AUTO_FREE const npu_graph_buffer **sorted = calloc(graph->buffer_count + 1, sizeof(void *));
    struct search search = {graph, sorted, 0, 0};

    NPU_TRY_ALLOC(search.sorted);
    for (size_t i = 0; i < graph->buffer_count; i++) {
        if (graph->buffers[i].size)
            search.sorted[search.count++] = &graph->buffers[i];
    }
    qsort(search.sorted, search.count, sizeof(void *), compare_buffers);
    return note_nodes(&search);
}
