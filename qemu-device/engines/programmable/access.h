/* SPDX-License-Identifier: MIT */
/* The checked way from a kernel's addresses to the host's memory. */
#ifndef NPU_ENGINES_PROGRAMMABLE_ACCESS_H
#define NPU_ENGINES_PROGRAMMABLE_ACCESS_H

#include "programmable/programmable.h"

#define PE_NO_BUFFER NPU_MODULE_MAX_BUFFERS

/* One step's accesses, and the window that the last of them fell in. */
struct pe_access {
    const char *what; /* such as "a load" */
    uint64_t origins;
    unsigned int size; /* of an element in memory */
    bool write;

    uint64_t start;
    uint64_t limit; /* an element may start this far into the window, less 1 */
    uint8_t *data;
    unsigned int buffer; /* that it belongs to, or PE_NO_BUFFER */
};

/* Moves the window to an address. False if the pointer may not reach that. */
bool npu_pe_find_window(struct pe_machine *m, struct pe_access *access, uint64_t address);

/* Fails the instance for an address that is misaligned or out of reach. Returns NULL. */
uint8_t *npu_pe_refuse(struct pe_machine *m, const struct pe_access *access, uint64_t address);

/* The element at an address, or NULL after failing the instance. */
static inline uint8_t *pe_reach(struct pe_machine *m, struct pe_access *access, uint64_t address)
{
    if (address & (access->size - 1) ||
        (address - access->start >= access->limit && !npu_pe_find_window(m, access, address)))
        return npu_pe_refuse(m, access, address);
    return access->data + (address - access->start);
}

/* For the element that pe_reach() has just found, before value is stored there. */
void npu_pe_check_race(struct pe_machine *m, const struct pe_access *access, uint64_t address,
                       const void *value);

/* The addresses and the mask of some elements. */
struct pe_targets {
    uint64_t addresses[PE_STRIP];
    int32_t wanted[PE_STRIP];
};

static inline void pe_find_targets(const struct pe_value *pointer, const struct pe_value *mask,
                                   const struct pe_range *strip, struct pe_targets *out_targets)
{
    npu_pe_expand(pointer, sizeof(uint64_t), strip, out_targets->addresses);
    npu_pe_expand(mask, sizeof(int32_t), strip, out_targets->wanted);
}

#endif
