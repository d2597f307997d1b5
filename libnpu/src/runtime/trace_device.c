// SPDX-License-Identifier: MIT
/* Device records: packets round a launch store the clock in a slot, which is read later. */
#include "runtime/trace.h"

#define BATCH         1024
#define CLOCK_SAMPLES 8
#define CLOCK_LIFE_NS (10000 * NPU_MS)

struct readings {
    uint64_t start_ns;
    uint64_t end_ns;
    struct npu_context_status before;
    struct npu_context_status after;
};

_Static_assert(sizeof(struct readings) <= sizeof(uint64_t[NPU_SLOT_WORDS]), "they fit in a slot");

struct npu_timing {
    struct npu_timing *next;
    struct npu_slot *slot;
    bool counters;
    struct npu_point end;
    npu_trace_record record;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct npu_timing *pending, **pending_end = &pending;
static size_t pending_count;
static size_t harvest_at = BATCH;

static struct clock {
    uint64_t offset; /* added to the device's time, gives the host's */
    uint64_t expires;
} clocks[NPU_MAX_DEVICES];

static struct readings *readings_of(const struct npu_timing *timing)
{
    return (struct readings *)timing->slot->words;
}

npu_status npu_timing_create(struct npu_device *device, struct npu_timing **out_timing)
{
    NPU_AUTO_FREE struct npu_timing *timing = malloc(sizeof(*timing));

    NPU_TRY_ALLOC(timing);
    NPU_TRY(npu_slot_take(device, &timing->slot));
    timing->counters = npu_trace_kinds & NPU_TRACE_COUNTERS;
    *out_timing = NPU_STEAL(timing);
    return NPU_OK;
}

void npu_timing_cancel(struct npu_timing *timing)
{
    if (timing)
        npu_slot_give(timing->slot, (struct npu_point){0});
    free(timing);
}

static size_t write_report(uint8_t *space, uint8_t type, const void *to)
{
    const struct npu_packet_report packet = {.header = NPU_HEADER(type, npu_packet_report),
                                             .address = (uintptr_t)to};

    memcpy(space, &packet, sizeof(packet));
    return sizeof(packet);
}

size_t npu_timing_write_start(const struct npu_timing *timing, uint8_t *space)
{
    const struct readings *readings = readings_of(timing);
    size_t size = timing->counters ? write_report(space, NPU_PACKET_STATUS, &readings->before) : 0;

    return size + write_report(space + size, NPU_PACKET_TIMESTAMP, &readings->start_ns);
}

size_t npu_timing_write_end(const struct npu_timing *timing, uint8_t *space)
{
    const struct readings *readings = readings_of(timing);
    size_t size = write_report(space, NPU_PACKET_TIMESTAMP, &readings->end_ns);

    return size +
           (timing->counters ? write_report(space + size, NPU_PACKET_STATUS, &readings->after) : 0);
}

/* Reads the device's clock between two readings of the host's, and trusts the closest pair. */
static void compare_clocks(const struct npu_device *device, struct clock *clock)
{
    uint64_t closest = UINT64_MAX;

    for (int i = 0; i < CLOCK_SAMPLES; i++) {
        struct npu_kmd_usage usage;
        uint64_t before = npu_now();

        if (npu_settings.ops->get_usage(device->kmd, false, &usage) != NPU_OK)
            return;

        uint64_t spread = npu_now() - before;

        if (spread < closest) {
            closest = spread;
            *clock = (struct clock){before + spread / 2 - usage.time_ns, before + CLOCK_LIFE_NS};
        }
    }
}

static void complete(struct npu_timing *timing)
{
    const struct readings *readings = readings_of(timing);
    npu_trace_record *record = &timing->record;
    struct clock *clock = &clocks[record->device];
    uint64_t launched = record->start_ns;

    if (!readings->end_ns) /* a reset dropped the launch */
        return;
    if (launched >= clock->expires)
        compare_clocks(timing->slot->device, clock);
    record->start_ns = readings->start_ns + clock->offset;
    /* The clocks agree only to some microseconds, and nothing runs before it is launched. */
    if (record->start_ns < launched) {
        clock->offset += launched - record->start_ns;
        record->start_ns = launched;
    }
    record->end_ns = readings->end_ns + clock->offset;
    record->tlb_hits = readings->after.tlb_hits - readings->before.tlb_hits;
    record->tlb_misses = readings->after.tlb_misses - readings->before.tlb_misses;
    npu_trace_deliver(record);
}

static void harvest(void)
{
    for (pending_end = &pending; *pending_end;) {
        struct npu_timing *timing = *pending_end;

        if (!npu_point_reached(timing->end)) {
            pending_end = &timing->next;
            continue;
        }
        *pending_end = timing->next;
        pending_count--;
        complete(timing);
        npu_timing_cancel(timing);
    }
    harvest_at = 2 * pending_count + BATCH;
}

void npu_timing_submit(struct npu_timing *timing, const npu_trace_record *record,
                       struct npu_point end)
{
    timing->next = NULL;
    timing->end = end;
    timing->record = *record;

    NPU_GUARD(&lock);
    *pending_end = timing;
    pending_end = &timing->next;
    if (++pending_count >= harvest_at)
        harvest();
}

void npu_timings_flush(void)
{
    NPU_GUARD(&lock);
    harvest();
}
