// SPDX-License-Identifier: MIT
/* Copies and fills. Every copy is a box of bytes; a plain one has a single row. */
#include "npu_packet_dma.h"
#include "runtime/checked.h"
#include "runtime/graph.h"
#include "runtime/region.h"
#include "runtime/staging.h"

struct side {
    uint8_t *data;
    size_t row_pitch;
    size_t plane_pitch;
};

struct box {
    size_t width;
    size_t height;
    size_t depth;
    struct side to;
    struct side from;
};

static struct box plain_box(void *to, const void *from, size_t size)
{
    return (struct box){size, 1, 1, {to, size, size}, {(uint8_t *)from, size, size}};
}

static size_t volume(const struct box *box)
{
    return box->width * box->height * box->depth;
}

static uint8_t *row_of(const struct side *side, size_t y, size_t z)
{
    return side->data + y * side->row_pitch + z * side->plane_pitch;
}

static void copy_on_host(const struct box *box)
{
    for (size_t z = 0; z < box->depth; z++)
        for (size_t y = 0; y < box->height; y++)
            memcpy(row_of(&box->to, y, z), row_of(&box->from, y, z), box->width);
}

static npu_status copy_on_device(npu_stream *stream, const char *name, const struct box *box)
{
    const struct npu_cost cost = {.bytes = 2 * volume(box)};

    if (box->height == 1 && box->depth == 1) {
        const struct npu_packet_dma_copy copy = {
            NPU_HEADER(NPU_PACKET_DMA_COPY, npu_packet_dma_copy), (uintptr_t)box->to.data,
            (uintptr_t)box->from.data, box->width};

        return npu_launch(stream, name, &copy, sizeof(copy), &cost);
    }

    const struct npu_packet_dma_strided copy = {
        .header = {.type = NPU_PACKET_DMA_STRIDED, .size = NPU_DMA_STRIDED_SIZE(3)},
        .to = (uintptr_t)box->to.data,
        .from = (uintptr_t)box->from.data,
        .to_type = NPU_HW_U8,
        .from_type = NPU_HW_U8,
        .ndim = 3,
        .dims = {{box->depth, (int64_t)box->to.plane_pitch, (int64_t)box->from.plane_pitch},
                 {box->height, (int64_t)box->to.row_pitch, (int64_t)box->from.row_pitch},
                 {box->width, 1, 1}},
    };

    return npu_launch(stream, name, &copy, copy.header.size, &cost);
}

/* Walks a box in pieces that fit a staging buffer. */
struct cursor {
    const struct box *box;
    size_t x, y, z;
};

static bool next_piece(struct cursor *at, struct box *out_piece)
{
    const struct box *box = at->box;
    struct box piece = *box;

    if (at->z == box->depth)
        return false;
    piece.to.data = row_of(&box->to, at->y, at->z) + at->x;
    piece.from.data = row_of(&box->from, at->y, at->z) + at->x;
    piece.width = npu_min(box->width - at->x, NPU_STAGING_MAX_SIZE);
    piece.height = piece.depth = 1;
    if (piece.width == box->width)
        piece.height = npu_min(box->height - at->y, NPU_STAGING_MAX_SIZE / volume(&piece));
    if (piece.width == box->width && piece.height == box->height)
        piece.depth = npu_min(box->depth - at->z, NPU_STAGING_MAX_SIZE / volume(&piece));

    at->x = (at->x + piece.width) % box->width;
    if (!at->x)
        at->y = (at->y + piece.height) % box->height;
    if (!at->x && !at->y)
        at->z += piece.depth;
    *out_piece = piece;
    return true;
}

/* A piece on its way through a staging buffer. */
struct transfer {
    struct npu_staging staging;
    struct box in;
    struct box out;
    struct npu_point arrival;
};

static npu_status begin_transfer(npu_stream *stream, const struct box *piece,
                                 struct transfer *transfer)
{
    NPU_TRY(npu_staging_take(stream, volume(piece), &transfer->staging));
    transfer->in = transfer->out = *piece;
    transfer->in.to = transfer->out.from =
        (struct side){transfer->staging.data, piece->width, piece->width * piece->height};
    return NPU_OK;
}

static npu_status upload(npu_stream *stream, const char *name, const struct box *box)
{
    struct cursor at = {.box = box};
    struct transfer transfer;
    struct box piece;

    while (next_piece(&at, &piece)) {
        NPU_TRY(begin_transfer(stream, &piece, &transfer));
        copy_on_host(&transfer.in);

        npu_status status = copy_on_device(stream, name, &transfer.out);

        npu_staging_give(stream, &transfer.staging);
        NPU_TRY(status);
    }
    return NPU_OK;
}

/* The device fills the next buffers while the CPU empties the first. */
static npu_status download(npu_stream *stream, const char *name, const struct box *box)
{
    enum {
        AHEAD = 4
    };
    unsigned int generation = stream->device->generation;
    struct cursor at = {.box = box};
    struct transfer transfers[AHEAD];
    size_t begun = 0, ended = 0;
    npu_status status = NPU_OK;
    struct box piece;

    for (;;) {
        while (status == NPU_OK && begun - ended < AHEAD && next_piece(&at, &piece)) {
            struct transfer *transfer = &transfers[begun % AHEAD];

            status = begin_transfer(stream, &piece, transfer);
            if (status != NPU_OK)
                break;
            status = copy_on_device(stream, name, &transfer->in);
            transfer->arrival = npu_stream_end(stream);
            begun++;
        }
        if (ended == begun)
            return status;

        const struct transfer *transfer = &transfers[ended++ % AHEAD];

        if (status == NPU_OK)
            status = npu_point_synchronize(transfer->arrival);
        if (status == NPU_OK)
            status = npu_device_check_generation(stream->device, generation);
        if (status == NPU_OK)
            copy_on_host(&transfer->out);
        npu_staging_give(stream, &transfer->staging);
    }
}

/* From the first byte of a side to its last. False if that overflows. */
static bool measure(const struct box *box, const struct side *side, size_t *out_extent)
{
    size_t rows, planes;

    return !__builtin_mul_overflow(box->height - 1, side->row_pitch, &rows) &&
           !__builtin_mul_overflow(box->depth - 1, side->plane_pitch, &planes) &&
           !__builtin_add_overflow(rows, planes, out_extent) &&
           !__builtin_add_overflow(*out_extent, box->width, out_extent);
}

static npu_status check_writable(const void *to, const char *name)
{
    struct npu_registered registered;

    if (!npu_arena_holds(to) && npu_registry_find(to, &registered) && registered.read_only)
        return npu_invalid("%s: to is registered as read-only", name);
    return NPU_OK;
}

static npu_status copy_box(npu_stream *stream, const char *name, const struct box *box)
{
    size_t to_extent, from_extent;
    bool to_ordinary, from_ordinary;

    if (!box->width || !box->height || !box->depth)
        return NPU_OK;
    if (!measure(box, &box->to, &to_extent) || !measure(box, &box->from, &from_extent))
        return npu_invalid("%s: shape overflows the address space", name);
    NPU_TRY(npu_memory_resolve(stream->device, box->to.data, to_extent, name, "to", &to_ordinary));
    NPU_TRY(npu_memory_resolve(stream->device, box->from.data, from_extent, name, "from",
                               &from_ordinary));

    /* Boxes can interleave without touching, so only a single row is certain to overlap. */
    if (box->height == 1 && box->depth == 1 && box->to.data < box->from.data + box->width &&
        box->from.data < box->to.data + box->width)
        return npu_invalid("%s: to and from overlap", name);
    NPU_TRY(check_writable(box->to.data, name));
    if (!to_ordinary && !from_ordinary)
        return copy_on_device(stream, name, box);

    NPU_TRY(npu_capture_forbid(stream, "a copy to or from memory that is not pinned"));
    if (!to_ordinary)
        return upload(stream, name, box);
    if (!from_ordinary)
        return download(stream, name, box);
    NPU_TRY(npu_point_synchronize(npu_stream_end(stream)));
    copy_on_host(box);
    return NPU_OK;
}

npu_status npu_copy_async(npu_stream *stream, void *to, const void *from, size_t size)
{
    const struct box box = plain_box(to, from, size);

    NPU_REQUIRE_STREAM(stream);
    return copy_box(stream, __func__, &box);
}

npu_status npu_copy_strided_async(npu_stream *stream, void *to, const void *from,
                                  const npu_copy_shape *shape)
{
    NPU_REQUIRE_STREAM(stream);
    NPU_REQUIRE_INPUT(shape);

    /* A pitch that is never stepped by may be anything. */
    bool rows = shape->height > 1, planes = shape->depth > 1;
    const struct box box = {
        shape->width,
        shape->height,
        shape->depth,
        {to, rows * shape->to_row_pitch, planes * shape->to_plane_pitch},
        {(uint8_t *)from, rows * shape->from_row_pitch, planes * shape->from_plane_pitch},
    };
    const struct box plane = {.width = box.width, .height = box.height, .depth = 1};
    size_t plane_extent;

    if (!box.width || !box.height || !box.depth)
        return NPU_OK;
    NPU_REQUIRE(!rows || box.to.row_pitch >= box.width,
                "shape->to_row_pitch is %zu, less than the width of %zu", box.to.row_pitch,
                box.width);
    NPU_REQUIRE(!planes ||
                    (measure(&plane, &box.to, &plane_extent) && box.to.plane_pitch >= plane_extent),
                "shape->to_plane_pitch is %zu, less than a plane", box.to.plane_pitch);
    return copy_box(stream, __func__, &box);
}

/* The devices whose queued work may be using a range. */
static uint32_t users_of(const void *pointer, size_t size, int *owner)
{
    const struct npu_region *region = npu_region_find(pointer);
    struct npu_registered registered;
    uint32_t devices = 0;

    if (region && region->device >= 0)
        *owner = region->device;
    for (; region; region = npu_region_neighbour(region, true)) {
        devices |= region->bound;
        if ((uintptr_t)region->base + region->size - (uintptr_t)pointer >= size)
            break;
    }
    if (npu_registry_find(pointer, &registered))
        npu_for_each_device (device)
            devices |= device->bit;
    return devices;
}

npu_status npu_copy(void *to, const void *from, size_t size)
{
    const struct box box = plain_box(to, from, size);
    struct npu_device *device;
    npu_stream *stream;
    int source = -1, target = -1;

    NPU_API_ENTER();
    if (!size)
        return NPU_OK;

    uint32_t users = users_of(from, size, &source) | users_of(to, size, &target);

    NPU_TRY(npu_memory_quiesce(users));
    npu_for_each_device (user)
        if (users & user->bit)
            NPU_TRY(npu_device_find_failure(user, false));
    if (source >= 0)
        NPU_TRY(npu_device_health(npu_devices[source]));
    if (source >= 0 || target >= 0)
        device = npu_devices[target >= 0 ? target : source];
    else
        NPU_TRY(npu_device_any(__func__, &device));

    unsigned int generation = device->generation;

    /* The caller cannot name this stream, and so could not tell when its memory is free again. */
    NPU_UNINTERRUPTIBLE();
    NPU_TRY(npu_stream_get_own(device, NPU_STREAM_COPY, &stream));
    NPU_TRY(copy_box(stream, __func__, &box));

    struct npu_point end = npu_stream_end(stream);

    NPU_TRY(npu_point_wait(end, NPU_FOREVER));
    npu_point_observe(end);
    return npu_device_check_generation(device, generation);
}

npu_status npu_fill_async(npu_stream *stream, void *to, uint64_t pattern, size_t width,
                          size_t count)
{
    size_t size;
    bool ordinary;

    NPU_REQUIRE_STREAM(stream);
    NPU_REQUIRE(width == 1 || width == 2 || width == 4 || width == 8,
                "width is %zu, not 1, 2, 4 or 8", width);
    NPU_REQUIRE(!__builtin_mul_overflow(width, count, &size), "count is %zu, which overflows",
                count);
    if (!size)
        return NPU_OK;
    NPU_TRY(npu_memory_resolve(stream->device, to, size, __func__, "to", &ordinary));
    NPU_REQUIRE(!ordinary, "to (%p) is not device, pinned or registered memory", to);
    NPU_TRY(check_writable(to, __func__));

    uint64_t mask = UINT64_MAX >> (64 - 8 * width);
    const struct npu_packet_dma_fill fill = {NPU_HEADER(NPU_PACKET_DMA_FILL, npu_packet_dma_fill),
                                             (uintptr_t)to, (pattern & mask) * (UINT64_MAX / mask),
                                             size};

    return npu_launch(stream, __func__, &fill, sizeof(fill), &(struct npu_cost){.bytes = size});
}

static void release_snapshot(void *region)
{
    npu_region_destroy(region);
}

/* A graph keeps its own copy of the bytes, and uploads it at each replay. */
static npu_status upload_captured(npu_stream *stream, const char *name, struct box box)
{
    struct npu_region *snapshot;

    NPU_TRY(
        npu_region_create(stream->device, NPU_KMD_HOST, NPU_REGION_INTERNAL, box.width, &snapshot));

    npu_status status = npu_capture_on_release(stream, release_snapshot, snapshot);

    if (status != NPU_OK) {
        npu_region_destroy(snapshot);
        return status;
    }
    box.from.data = memcpy(snapshot->base, box.from.data, box.width);
    return copy_on_device(stream, name, &box);
}

npu_status npu_scratch_upload(npu_stream *stream, const void *data, size_t size, void **out_pointer)
{
    void *scratch;

    NPU_TRY(npu_scratch_alloc(stream, size, &scratch));

    const struct box box = plain_box(scratch, data, size);
    npu_status status = !size             ? NPU_OK
                        : stream->capture ? upload_captured(stream, "upload", box)
                                          : upload(stream, "upload", &box);

    if (status == NPU_OK)
        *out_pointer = scratch;
    else
        npu_scratch_free(scratch);
    return status;
}
