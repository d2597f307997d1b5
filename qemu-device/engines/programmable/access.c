// SPDX-License-Identifier: MIT
/* What a pointer may reach, and who has stored there before. */
#include "programmable/access.h"

#include <inttypes.h>

static bool holds(const struct npu_span *span, const struct pe_access *access, uint64_t address)
{
    uint64_t offset = address - span->address;

    return offset < span->size && span->size - offset >= access->size &&
           (span->write || !access->write);
}

/* Of a fragmented span, the window is what is contiguous from the address's page on. */
static bool open_window(struct pe_access *access, const struct npu_span *span, uint64_t address,
                        unsigned int buffer)
{
    uint64_t size;

    access->start = span->data ? span->address : NPU_MAX(address & -NPU_PAGE_SIZE, span->address);
    access->data = npu_span_at(span, access->start - span->address, &size);
    access->limit = size - access->size + 1;
    access->buffer = buffer;
    return true;
}

bool npu_pe_find_window(struct pe_machine *m, struct pe_access *access, uint64_t address)
{
    struct npu_job *job = m->job;

    for (uint64_t set = access->origins; set; set &= set - 1) {
        unsigned int buffer = __builtin_ctzll(set);

        if (holds(&job->spans[buffer], access, address))
            return open_window(access, &job->spans[buffer], address, buffer);
    }
    if (access->origins)
        return false;

    for (unsigned int i = 0; i < PE_PAGES; i++) {
        if (holds(&m->pages[i], access, address))
            return open_window(access, &m->pages[i], address, PE_NO_BUFFER);
    }

    struct npu_span *page = &m->pages[m->next_page++ % PE_PAGES];

    return job->look_up && job->look_up(job, address, access->write, page) &&
           open_window(access, page, address, PE_NO_BUFFER);
}

/* Of a pointer's origins, the one that an address most likely has. */
static unsigned int nearest_buffer(const struct npu_module_buffer *buffers, uint64_t origins,
                                   uint64_t address)
{
    unsigned int best = __builtin_ctzll(origins);

    for (; origins; origins &= origins - 1) {
        unsigned int buffer = __builtin_ctzll(origins);

        if (npu_magnitude((int64_t)(address - buffers[buffer].address)) <
            npu_magnitude((int64_t)(address - buffers[best].address)))
            best = buffer;
    }
    return best;
}

uint8_t *npu_pe_refuse(struct pe_machine *m, const struct pe_access *access, uint64_t address)
{
    const struct npu_module_buffer *buffers = npu_module_buffers(m->launch->packet);
    const char *plural = access->size == 1 ? "" : "s";
    bool is_aligned = address % access->size == 0;
    char place[160];

    if (!access->origins) {
        npu_pe_fail(m, "%s of %u byte%s at address 0x%" PRIx64 ", which came from no argument, %s",
                    access->what, access->size, plural, address,
                    !is_aligned     ? "is not aligned"
                    : access->write ? "is not in writable memory"
                                    : "is not in mapped memory");
        return NULL;
    }

    unsigned int index = nearest_buffer(buffers, access->origins, address);
    const struct npu_module_buffer *buffer = &buffers[index];

    npu_pe_name_address(m->launch, index, address, place, sizeof(place));
    if (!is_aligned || !(buffer->below + buffer->above))
        npu_pe_fail(m, "%s of %u byte%s at %s %s", access->what, access->size, plural, place,
                    is_aligned ? "has no memory: the argument is NULL" : "is not aligned");
    else
        npu_pe_fail(m,
                    "%s of %u byte%s at %s is outside its allocation, which has the offsets "
                    "%" PRId64 " to %" PRId64,
                    access->what, access->size, plural, place, (int64_t)-buffer->below,
                    (int64_t)(buffer->above - 1));
    return NULL;
}

/*
 * An instance that has run an ordered step may hold a lock, and so is given the benefit of the
 * doubt. So is a store that changes nothing.
 */
void npu_pe_check_race(struct pe_machine *m, const struct pe_access *access, uint64_t address,
                       const void *value)
{
    const struct npu_packet_module *packet = m->launch->packet;
    const uint8_t *element = access->data + (address - access->start);
    uint32_t self = m->frame->instance + 1;

    if (access->buffer == PE_NO_BUFFER)
        return;

    const struct npu_module_buffer *buffer = &npu_module_buffers(packet)[access->buffer];
    unsigned int shift = packet->shadow_shift, grain = NPU_MIN(access->size, 1U << shift);

    for (unsigned int done = 0; done < access->size; done += grain) {
        uint64_t index = ((address + done) >> shift) - (buffer->address >> shift) + buffer->shadow;
        uint64_t contiguous;

        if (index >= packet->shadow_count)
            return;

        uint32_t *word = (uint32_t *)npu_span_at(&m->launch->spans[PE_SPAN_SHADOW],
                                                 index * sizeof(*word), &contiguous);
        uint32_t other = *word;

        if (other && other != self && !m->frame->synchronised &&
            memcmp(element + done, (const uint8_t *)value + done, grain) != 0)
            npu_pe_report_race(m, other - 1, access->buffer, address);
        *word = self;
    }
}
