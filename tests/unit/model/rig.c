// SPDX-License-Identifier: MIT
#include "rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include <zlib.h>

#include "npu_image.h"

#define PATIENCE_NS 20000000000ULL

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            give_up(#condition, __FILE__, __LINE__);                                               \
    } while (0)

static _Noreturn void give_up(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, condition);
    abort();
}

uint64_t rig_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

void rig_patience(uint64_t start, const char *condition, const char *file, int line)
{
    uint64_t waited = rig_now() - start;

    if (waited > PATIENCE_NS)
        give_up(condition, file, line);
    if (waited > 20000)
        usleep(20);
}

static void *host_map(void *opaque, uint64_t address, uint64_t *size, bool write)
{
    struct rig *rig = opaque;
    uint64_t offset = address - RIG_BUS_BASE;

    (void)write;
    if (offset >= RIG_BUS_SIZE || (offset && offset == rig->absent))
        return NULL;
    if (*size > RIG_BUS_SIZE - offset)
        *size = RIG_BUS_SIZE - offset;
    if (rig->map_granule && *size > rig->map_granule)
        *size = rig->map_granule;
    rig->mappings++;
    return rig->bus + offset;
}

static void host_unmap(void *opaque, void *pointer)
{
    struct rig *rig = opaque;

    REQUIRE((uint64_t)((uint8_t *)pointer - rig->bus) < RIG_BUS_SIZE);
    REQUIRE(rig->mappings-- > 0);
}

static void host_wrote(void *opaque, void *pointer, uint64_t size)
{
    struct rig *rig = opaque;
    uint64_t offset = (uint8_t *)pointer - rig->bus;

    REQUIRE(size && offset < RIG_BUS_SIZE && size <= RIG_BUS_SIZE - offset && rig->mappings > 0);
    for (uint64_t page = offset / NPU_PAGE_SIZE; page * NPU_PAGE_SIZE < offset + size; page++)
        rig->dirty[page] = true;
}

static void host_discard(void *opaque, uint64_t offset, uint64_t size)
{
    struct rig *rig = opaque;

    REQUIRE(offset <= RIG_MEMORY_SIZE && size <= RIG_MEMORY_SIZE - offset);
    REQUIRE(madvise(rig->memory + offset, size, MADV_DONTNEED) == 0);
}

static void host_interrupt(void *opaque, unsigned int vector)
{
    struct rig *rig = opaque;

    REQUIRE(vector < NPU_IRQ_COUNT);
    rig->interrupts[vector]++;
}

static void host_guest_error(void *opaque, const char *message)
{
    (void)message;
    ((struct rig *)opaque)->guest_errors++;
}

/* Between two pages that fault. */
static uint8_t *map_guarded(size_t size)
{
    uint8_t *memory = mmap(NULL, size + 2 * NPU_PAGE_SIZE, PROT_NONE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    REQUIRE(memory != MAP_FAILED);
    REQUIRE(mprotect(memory + NPU_PAGE_SIZE, size, PROT_READ | PROT_WRITE) == 0);
    return memory + NPU_PAGE_SIZE;
}

struct rig *rig_create(void)
{
    static const struct npu_model_host host = {
        .map = host_map,
        .unmap = host_unmap,
        .wrote = host_wrote,
        .discard = host_discard,
        .interrupt = host_interrupt,
        .guest_error = host_guest_error,
    };
    struct rig *rig = calloc(1, sizeof(*rig));

    REQUIRE(rig);
    rig->memory = map_guarded(RIG_MEMORY_SIZE);
    rig->bus = map_guarded(RIG_BUS_SIZE);
    rig->used = NPU_IMAGE_MAX_SIZE;
    rig->config = (struct npu_model_config){
        .host = &host,
        .opaque = rig,
        .memory = rig->memory,
        .memory_size = RIG_MEMORY_SIZE,
        .uuid = {1, [15] = 2},
    };
    return rig;
}

struct rig *rig_create_device(unsigned int threads)
{
    struct rig *rig = rig_create();

    rig->config.threads = threads;
    rig->model = npu_model_api.create(&rig->config);
    REQUIRE(rig->model);
    return rig;
}

struct rig *rig_boot(unsigned int threads)
{
    struct rig *rig = rig_create_device(threads);
    size_t size;
    const uint8_t *file = rig_firmware(&size);

    REQUIRE(rig_load(rig, file, size) == NPU_CORE_READY);
    rig_context(rig, 0);
    return rig;
}

void rig_destroy(struct rig *rig)
{
    if (rig->model)
        npu_model_api.destroy(rig->model);
    REQUIRE(rig->mappings == 0);
    munmap(rig->memory - NPU_PAGE_SIZE, RIG_MEMORY_SIZE + 2 * NPU_PAGE_SIZE);
    munmap(rig->bus - NPU_PAGE_SIZE, RIG_BUS_SIZE + 2 * NPU_PAGE_SIZE);
    free(rig);
}

uint64_t rig_read(struct rig *rig, uint64_t reg)
{
    return npu_model_api.read(rig->model, reg, 8);
}

void rig_write(struct rig *rig, uint64_t reg, uint64_t value)
{
    npu_model_api.write(rig->model, reg, value, 8);
}

void rig_read_shared(struct rig *rig, uint64_t reg, void *to, size_t size)
{
    for (size_t done = 0; done < size; done += 4) {
        uint32_t word = npu_model_api.read(rig->model, reg + done, 4);

        memcpy((uint8_t *)to + done, &word, 4);
    }
}

const uint8_t *rig_firmware(size_t *out_size)
{
    static uint8_t file[NPU_IMAGE_MAX_SIZE];
    FILE *stream = fopen(FIRMWARE_FILE, "rb");

    REQUIRE(stream);
    *out_size = fread(file, 1, sizeof(file), stream);
    fclose(stream);
    return file;
}

size_t rig_seal(uint8_t *file, const void *payload, size_t size)
{
    struct npu_image_header header = {
        .magic = NPU_IMAGE_MAGIC,
        .format = NPU_IMAGE_FORMAT,
        .payload_size = size,
    };
    size_t first = offsetof(struct npu_image_header, format);

    header.crc32 =
        crc32(crc32(0, (uint8_t *)&header + first, sizeof(header) - first), payload, size);
    memcpy(file, &header, sizeof(header));
    memcpy(file + sizeof(header), payload, size);
    return sizeof(header) + size;
}

void rig_start(struct rig *rig, const void *file, size_t size)
{
    REQUIRE(size <= NPU_IMAGE_MAX_SIZE);
    rig_write(rig, NPU_REG_CONTROL, NPU_CONTROL_RESET);
    memcpy(rig->memory, file, size);
    rig_write(rig, NPU_REG_IMAGE_ADDR, 0);
    rig_write(rig, NPU_REG_IMAGE_SIZE, size);
    rig_write(rig, NPU_REG_CONTROL, NPU_CONTROL_BOOT);
}

enum npu_core_state rig_load(struct rig *rig, const void *file, size_t size)
{
    rig_start(rig, file, size);
    RIG_AWAIT(rig_read(rig, NPU_REG_STATE) != NPU_CORE_BOOTING);
    return rig_read(rig, NPU_REG_STATE);
}

void rig_post(struct rig *rig, struct npu_request request)
{
    uint64_t words[sizeof(request) / 8];

    request.sequence = ++rig->sequence;
    memcpy(words, &request, sizeof(request));
    for (size_t i = 0; i < sizeof(request) / 8; i++)
        rig_write(rig, SHARED_REG(request) + 8 * i, words[i]);
    rig_write(rig, NPU_REG_MAILBOX, 1);
}

struct npu_reply rig_call(struct rig *rig, struct npu_request request)
{
    struct npu_reply reply;

    rig_post(rig, request);
    RIG_AWAIT((uint32_t)rig_read(rig, SHARED_REG(reply)) == rig->sequence);
    rig_read_shared(rig, SHARED_REG(reply), &reply, sizeof(reply));
    return reply;
}

enum npu_reply_status rig_command(struct rig *rig, enum npu_command command, unsigned int context)
{
    return rig_call(rig, (struct npu_request){.command = command, .context = context}).status;
}

void rig_inject(struct rig *rig, unsigned int kind, unsigned int context, uint64_t after,
                uint64_t arg)
{
    rig_write(rig, NPU_REG_INJECT_CONTEXT, context);
    rig_write(rig, NPU_REG_INJECT_AFTER, after);
    rig_write(rig, NPU_REG_INJECT_ARG, arg);
    rig_write(rig, NPU_REG_INJECT_KIND, kind);
}

bool rig_event(struct rig *rig, struct npu_fault_event *out_event)
{
    uint32_t written = npu_model_api.read(rig->model, SHARED_REG(event_write), 4);
    uint32_t read = npu_model_api.read(rig->model, SHARED_REG(event_read), 4);

    if (written == read)
        return false;
    rig_read_shared(rig, SHARED_REG(events) + read % NPU_EVENT_SLOTS * sizeof(*out_event),
                    out_event, sizeof(*out_event));
    npu_model_api.write(rig->model, SHARED_REG(event_read), read + 1, 4);
    return true;
}

uint64_t rig_alloc(struct rig *rig, uint64_t size)
{
    uint64_t offset = rig->used;

    rig->used += (size + NPU_PAGE_SIZE - 1) & NPU_PTE_ADDR;
    REQUIRE(rig->used <= RIG_MEMORY_SIZE);
    return offset;
}

static uint64_t root_of(struct rig *rig, unsigned int context)
{
    REQUIRE(context < RIG_CONTEXTS);
    if (!rig->roots[context])
        rig->roots[context] = rig_alloc(rig, NPU_PAGE_SIZE);
    return rig->roots[context];
}

uint64_t *rig_pte(struct rig *rig, unsigned int context, uint64_t address, unsigned int level)
{
    uint64_t table = root_of(rig, context);

    for (unsigned int at = NPU_PT_LEVELS - 1;; at--) {
        uint64_t *pte = (uint64_t *)(rig->memory + table) + NPU_PT_INDEX(address, at);

        if (at == level)
            return pte;
        if (!*pte)
            *pte = rig_alloc(rig, NPU_PAGE_SIZE) | NPU_PTE_VALID;
        table = *pte & NPU_PTE_ADDR;
    }
}

void rig_map(struct rig *rig, unsigned int context, const void *pointer, uint64_t size)
{
    for (const uint8_t *page = pointer; page < (const uint8_t *)pointer + size;
         page += NPU_PAGE_SIZE)
        *rig_pte(rig, context, (uintptr_t)page, 0) =
            (page - rig->memory) | NPU_PTE_VALID | NPU_PTE_WRITE;
}

void *rig_buffer(struct rig *rig, unsigned int context, uint64_t size)
{
    uint8_t *buffer = rig->memory + rig_alloc(rig, size);

    rig_map(rig, context, buffer, size);
    return buffer;
}

void rig_context(struct rig *rig, unsigned int context)
{
    struct npu_request request = {
        .command = NPU_CMD_CONTEXT_CREATE,
        .context = context,
        .create = {.root = root_of(rig, context), .cookie = 1000 + context},
    };

    REQUIRE(rig_call(rig, request).status == NPU_REPLY_OK);
}

struct rig_queue rig_queue_with(struct rig *rig, unsigned int context, unsigned int id,
                                struct rig_queue_options options)
{
    unsigned int ring_context = options.flags & NPU_QUEUE_FENCED ? 0 : context;
    struct rig_queue queue = {
        .rig = rig,
        .control = rig_buffer(rig, ring_context, sizeof(*queue.control)),
        .ring = rig_buffer(rig, ring_context, RIG_RING_SIZE),
    };

    queue.request = (struct npu_request){
        .command = NPU_CMD_QUEUE_CREATE,
        .context = context,
        .queue = {id, options.level, options.rank, options.flags, (uintptr_t)queue.control,
                  (uintptr_t)queue.ring, RIG_RING_SIZE},
    };
    REQUIRE(rig_call(rig, queue.request).status == NPU_REPLY_OK);
    return queue;
}

struct rig_queue rig_queue(struct rig *rig, unsigned int context, unsigned int id)
{
    return rig_queue_with(rig, context, id, (struct rig_queue_options){0});
}

static uint64_t head_of(const struct rig_queue *queue)
{
    return __atomic_load_n(&queue->control->head.value, __ATOMIC_ACQUIRE);
}

void rig_put(struct rig_queue *queue, const void *packet, size_t size)
{
    RIG_AWAIT(queue->tail + size - head_of(queue) <= RIG_RING_SIZE);
    for (size_t i = 0; i < size; i++)
        queue->ring[queue->tail++ % RIG_RING_SIZE] = ((const uint8_t *)packet)[i];
}

void rig_kick(struct rig_queue *queue)
{
    __atomic_store_n(&queue->control->tail, queue->tail, __ATOMIC_RELEASE);
    npu_model_api.doorbell(queue->rig->model, queue->request.queue.id, NPU_DOORBELL_WORK);
}

bool rig_is_idle(const struct rig_queue *queue)
{
    return head_of(queue) == queue->tail;
}
