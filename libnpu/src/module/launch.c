// SPDX-License-Identifier: MIT
/* Turns a launch into its packet. Each pointer goes with the bounds of its allocation. */
#include <inttypes.h>

#include "module/module.h"
#include "npu_packet_dma.h"
#include "runtime/stream.h"

#define NAME         "npu_module_launch"
#define REPORTS_SIZE ((size_t)NPU_MAX_DEVICES * NPU_MODULE_REPORT_SIZE)

/* The fill clears the shadow, and is left out if there is none. */
struct packets {
    struct npu_packet_dma_fill fill;
    struct npu_packet_module launch;
    uint8_t arguments[NPU_PACKET_MAX_SIZE - sizeof(struct npu_packet_module)];
};

_Static_assert(NPU_MODULE_MAX_BUFFERS * sizeof(struct npu_module_buffer) +
                       NPU_MODULE_MAX_ARGUMENTS * sizeof(uint64_t) <=
                   sizeof(((struct packets *)0)->arguments),
               "any launch fits in a packet");

static npu_status make_resident(npu_module *module, const npu_stream *stream)
{
    struct npu_device *device = npu_devices[npu_stream_device(stream)];

    if (npu_unlikely(!module->region)) {
        struct npu_region *region;

        NPU_GUARD(&module->lock);
        if (!module->region) {
            NPU_TRY(npu_region_create(device, NPU_KMD_HOST, NPU_REGION_INTERNAL,
                                      REPORTS_SIZE + module->size, &region));
            memcpy(region->base + REPORTS_SIZE, module->data, module->size);
            module->region = region;
        }
    }
    return npu_region_bind(module->region, device);
}

static npu_status bind_pointer(const npu_stream *stream, const uint8_t *pointer,
                               struct npu_module_buffer *buffer)
{
    npu_pointer_info info;

    buffer->address = (uintptr_t)pointer;
    if (!pointer)
        return NPU_OK;
    npu_memory_describe(pointer, &info);
    if (info.kind == NPU_MEMORY_UNKNOWN) /* it may be the end of an allocation */
        npu_memory_describe(pointer - 1, &info);
    if (info.kind == NPU_MEMORY_UNKNOWN)
        return npu_invalid("%p is not in device, pinned or registered memory", pointer);
    buffer->below = pointer - (const uint8_t *)info.base;
    buffer->above = info.size - buffer->below;
    return npu_check_range(stream, info.base, info.size, "its allocation", "that");
}

static npu_status bind_arguments(const npu_module *module, const npu_stream *stream,
                                 const npu_argument *arguments, struct packets *packets)
{
    const struct npu_bc_image *image = &module->image;
    struct npu_packet_module *packet = &packets->launch;
    struct npu_module_buffer *buffers = (void *)packets->arguments;
    uint64_t scalars[NPU_MODULE_MAX_ARGUMENTS];

    for (uint32_t i = 0; i < image->header.parameter_count; i++) {
        const char *name = image->strings + image->registers[i].name;
        unsigned int type = image->registers[i].type, index = packet->buffer_count;

        if (type == NPU_BC_PTR) {
            buffers[packet->buffer_count++] = (struct npu_module_buffer){
                .access = (module->reads >> index & 1 ? NPU_MODULE_READS : 0) |
                          (module->writes >> index & 1 ? NPU_MODULE_WRITES : 0)};
            NPU_TRY_AS(bind_pointer(stream, arguments[i].pointer, &buffers[index]),
                       NAME ": argument %u (%s) of %s", i, name, module->name);
        } else if (npu_hw_type_is_float(type) || npu_integer_fits(arguments[i].integer, type)) {
            memcpy(&scalars[packet->scalar_count++], &arguments[i], sizeof(*scalars));
        } else {
            return npu_invalid(NAME ": argument %u (%s) of %s: %" PRId64 " does not fit %s", i,
                               name, module->name, arguments[i].integer, npu_bc_type_name(type));
        }
    }
    memcpy(buffers + packet->buffer_count, scalars, packet->scalar_count * sizeof(*scalars));
    packet->header.size = npu_module_packet_size(packet->buffer_count, packet->scalar_count);
    return NPU_OK;
}

/* Gives each allocation that may be written its words, which arguments that share it share too. */
static void lay_out_shadow(const npu_module *module, struct packets *packets)
{
    struct npu_packet_module *packet = &packets->launch;
    struct npu_module_buffer *buffers = (void *)packets->arguments;
    uint64_t bases[NPU_MODULE_MAX_BUFFERS], firsts[NPU_MODULE_MAX_BUFFERS];
    unsigned int shift = packet->shadow_shift = module->store_shift, count = 0;

    for (struct npu_module_buffer *at = buffers; at < buffers + packet->buffer_count; at++) {
        uint64_t base = at->address - at->below;
        unsigned int i = 0;

        if (!(at->access & NPU_MODULE_WRITES))
            continue;
        while (i < count && bases[i] != base)
            i++;
        if (i == count) {
            bases[count] = base;
            firsts[count++] = packet->shadow_count;
            packet->shadow_count += ((at->address + at->above) >> shift) - (base >> shift) + 1;
        }
        at->shadow = firsts[i] + (at->address >> shift) - (base >> shift);
    }
}

static npu_status add_shadow(const npu_module *module, npu_stream *stream, struct packets *packets)
{
    void *shadow;

    lay_out_shadow(module, packets);

    size_t size = packets->launch.shadow_count * sizeof(uint32_t);

    NPU_TRY_AS(npu_scratch_alloc(stream, size, &shadow), NAME ": to look for races in %s",
               module->name);
    packets->launch.shadow = (uintptr_t)shadow;
    packets->fill = (struct npu_packet_dma_fill){
        NPU_HEADER(NPU_PACKET_DMA_FILL, npu_packet_dma_fill), (uintptr_t)shadow, 0, size};
    return NPU_OK;
}

/* After some failures the launch is queued all the same, as *out_queued then says. */
static npu_status submit(npu_module *module, npu_stream *stream, const struct packets *packets,
                         bool *out_queued)
{
    size_t skipped = packets->launch.shadow ? 0 : sizeof(packets->fill);
    size_t size = sizeof(packets->fill) - skipped + packets->launch.header.size;
    void *space;

    if (npu_stream_is_captured(stream)) {
        NPU_TRY(npu_capture_on_release(stream, npu_module_put, module));
        module->references++;
    }
    /* With room for a log's callback too, since a wait for that cannot be interrupted. */
    NPU_TRY(npu_launch_reserve(stream, module->name, size + NPU_RING_MARGIN, &space));
    stream->launch.note.writes_elsewhere = module->writes_elsewhere;
    memcpy(space, (const uint8_t *)packets + skipped, size);
    *out_queued = true;
    return npu_launch_commit(stream, size, NULL);
}

static npu_status submit_with_log(npu_module *module, npu_stream *stream,
                                  const npu_launch_options *options, bool seeks_races,
                                  struct packets *packets)
{
    struct npu_delivery *delivery;
    bool is_queued = false;

    NPU_TRY(npu_delivery_create(stream, options, module->prints, &packets->launch, &delivery));

    npu_status status = seeks_races ? add_shadow(module, stream, packets) : NPU_OK;

    if (status == NPU_OK)
        status = submit(module, stream, packets, &is_queued);
    npu_scratch_free((void *)(uintptr_t)packets->launch.shadow);
    if (is_queued)
        NPU_TRY(npu_delivery_queue(delivery, stream));
    else
        npu_delivery_release(delivery);
    return status;
}

static npu_status check_grid(const uint32_t grid[3], uint64_t most, uint64_t *out_total)
{
    bool fits = true;

    *out_total = grid[0] && grid[1] && grid[2];
    for (int axis = 0; axis < 3; axis++)
        fits &= grid[axis] <= NPU_MODULE_MAX_GRID &&
                !__builtin_mul_overflow(*out_total, grid[axis], out_total);
    if (fits && *out_total <= most)
        return NPU_OK;
    return npu_fail(NPU_ERROR_LIMIT,
                    NAME ": the grid (%u, %u, %u) is over the limit of %d on an axis, or of "
                         "%" PRIu64 " instances",
                    grid[0], grid[1], grid[2], NPU_MODULE_MAX_GRID, most);
}

npu_status npu_module_launch(npu_module *module, npu_stream *stream, const uint32_t grid[3],
                             const npu_argument *arguments, size_t count,
                             const npu_launch_options *options)
{
    npu_launch_options chosen = NPU_LAUNCH_OPTIONS_INIT;
    struct packets packets;
    uint64_t total;

    NPU_REQUIRE_STREAM(stream);
    NPU_REQUIRE_OBJECT(module, &npu_module_class);
    NPU_REQUIRE_POINTER(grid);
    NPU_REQUIRE(arguments || !count, "arguments is NULL");
    NPU_REQUIRE(count == module->image.header.parameter_count,
                "count is %zu, and %s has %u parameters", count, module->name,
                module->image.header.parameter_count);
    if (options) {
        NPU_REQUIRE_INPUT(options);
        chosen = *options;
    }
    /* The shadow has 32 bits to name an instance. */
    NPU_TRY(check_grid(grid, chosen.on_race ? UINT32_MAX : NPU_MODULE_MAX_INSTANCES, &total));

    const struct npu_bc_header *header = &module->image.header;

    packets.launch = (struct npu_packet_module){
        .header.type = NPU_PACKET_MODULE,
        .image_size = module->size,
        .register_count = header->register_count,
        .instruction_count = header->instruction_count,
        .tile_bytes = header->tile_bytes,
        .grid = {grid[0], grid[1], grid[2]},
    };
    NPU_TRY(bind_arguments(module, stream, arguments, &packets));
    if (!total)
        return NPU_OK;
    NPU_TRY(make_resident(module, stream));
    packets.launch.report = (uintptr_t)module->region->base +
                            (size_t)npu_stream_device(stream) * NPU_MODULE_REPORT_SIZE;
    packets.launch.image = (uintptr_t)module->region->base + REPORTS_SIZE;

    bool seeks_races = chosen.on_race || (checker_on && total > 1 && total <= UINT32_MAX);

    if (module->prints || seeks_races)
        return submit_with_log(module, stream, &chosen, seeks_races, &packets);
    return submit(module, stream, &packets, &(bool){false});
}
