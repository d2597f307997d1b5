/* SPDX-License-Identifier: MIT */
/* Graphs, and the captures that make them. */
#ifndef NPU_RUNTIME_GRAPH_H
#define NPU_RUNTIME_GRAPH_H

#include "runtime/stream.h"

/* In a node's engines: it has packets that the firmware runs. Engine N is the bit N + 1. */
#define NPU_NODE_FIRMWARE 1U

/* A launch, or a callback. */
struct npu_graph_node {
    const char *name;
    const char *label;
    size_t offset; /* of its packets among the graph's */
    size_t size;
    unsigned int engines;
    struct npu_cost cost;
    npu_host_fn function;
    void *user;
    bool is_programs;
    struct checker_note note;
};

struct npu_graph {
    struct npu_object object;
    struct npu_device *device;
    npu_pool *pool;
    _Atomic size_t references; /* the handle's, and one for each graph that has captured this one */

    struct npu_graph_node *nodes;
    size_t node_count;
    size_t node_capacity;
    uint8_t *packets;
    size_t packets_size;
    size_t packets_capacity;

    struct npu_graph_hook {
        void (*release)(void *user);
        void *user;
    } * hooks;
    size_t hook_count;
    size_t hook_capacity;

    struct npu_dependency **dependencies; /* of each replay */
    size_t dependency_count;
    size_t dependency_capacity;

    /* What a replay does: each step is a callback, or packets to put in the ring. */
    struct npu_region *region;
    struct npu_graph_node *steps;
    size_t step_count;

    /* For launches at other addresses. The relocations are in the order of the nodes. */
    npu_graph_buffer *buffers;
    size_t buffer_count;
    struct npu_relocation {
        size_t offset; /* of an address among the packets */
        size_t buffer;
    } * relocations;
    size_t relocation_count;

    pthread_mutex_t lock; /* for the usage */
    struct npu_usage usage;
    LIST_ENTRY(npu_graph) link; /* among those that wait for their usage to be over */
};

/* Where an event was recorded in a capture. */
struct npu_capture_mark {
    uint64_t capture_id; /* 0 if it was not */
    uint64_t covers;     /* the members whose work, as it then stood, lies before the mark */
    size_t node_count;
    struct checker_moment moment;
};

/* graph.c */

npu_status npu_graph_create(struct npu_device *device, npu_pool *pool, npu_graph **out_graph);
/* Lays out the captured nodes for replay. */
npu_status npu_graph_assemble(npu_graph *graph);
/* The caller holds no lock. */
void npu_graph_put(npu_graph *graph);

/* relocation.c */

/* Fills in the relocations, given the buffers. */
npu_status npu_graph_find_relocations(npu_graph *graph);

/* capture.c */

/* Spoils the capture, and fails. */
npu_status npu_capture_refuse(npu_stream *stream, const char *what);

#define NPU_OUTSIDE_EVENT "waiting for an event from outside the capture"

/* For what cannot be captured. */
static inline npu_status npu_capture_forbid(npu_stream *stream, const char *what)
{
    return npu_unlikely(stream->capture) ? npu_capture_refuse(stream, what) : NPU_OK;
}

bool npu_capture_is_active(uint64_t id);
npu_status npu_capture_add_dependency(npu_stream *stream, struct npu_dependency *dependency);

/* For these, the caller holds the stream's lock. The first two hold the captures' in between. */
npu_status npu_capture_reserve(npu_stream *stream, size_t size, uint8_t **out_space);
void npu_capture_commit(npu_stream *stream, const struct npu_graph_node *node);
npu_status npu_capture_add_callback(npu_stream *stream, npu_host_fn function, void *user,
                                    bool is_programs);
void npu_capture_record(npu_stream *stream, struct npu_capture_mark *out_mark);
/* The stream joins the mark's capture, if it is not in it yet. */
npu_status npu_capture_wait(npu_stream *stream, const struct npu_capture_mark *mark);

#endif
