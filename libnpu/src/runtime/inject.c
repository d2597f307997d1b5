// SPDX-License-Identifier: MIT
/* Faults on demand: from a call, or from NPU_INJECT. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/environment.h"
#include "runtime/countdown.h"

#define MAX_ENTRIES     16
#define MAX_TEXT        1024
#define ANY             UINT64_MAX
#define DEFAULT_SLOW_US 1000
#define MAX_SLOW_US     10000000

static const char *const kind_names[] = {
    [NPU_INJECT_CLEAR] = "clear",
    [NPU_INJECT_ENGINE_HANG] = "engine-hang",
    [NPU_INJECT_MEMORY_ERROR] = "memory-error",
    [NPU_INJECT_SLOW] = "slow",
    [NPU_INJECT_FIRMWARE_CRASH] = "firmware-crash",
    [NPU_INJECT_FIRMWARE_LOCKUP] = "firmware-lockup",
    [NPU_INJECT_LOST_INTERRUPT] = "lost-interrupt",
    [NPU_INJECT_DEVICE_GONE] = "device-gone",
    [NPU_INJECT_BIT_FLIP] = "bit-flip",
    [NPU_INJECT_OUT_OF_MEMORY] = "out-of-memory",
    [NPU_INJECT_KILL] = "kill",
};

#define KIND_COUNT NPU_COUNT_OF(kind_names)

/* One of NPU_INJECT's, which can also say where and when. */
struct entry {
    npu_injection injection;
    uint64_t device;
    uint64_t rank;
    uint64_t collective;
    uint64_t launch;
    uint64_t key; /* the same in each process of a job */
    atomic_bool spent;
};

static struct entry entries[MAX_ENTRIES];
static size_t entry_count;

/* Copies text in lower case, with - for _, and without blanks. */
static npu_status normalise(const char *text, char out_text[MAX_TEXT])
{
    size_t length = 0;

    if (strlen(text) >= MAX_TEXT)
        return npu_invalid("it is longer than %d bytes", MAX_TEXT - 1);
    for (; *text; text++)
        if (!isspace((unsigned char)*text))
            out_text[length++] = (char)(*text == '_'                   ? '-'
                                        : *text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a'
                                                                       : *text);
    out_text[length] = '\0';
    return NPU_OK;
}

static npu_status parse_kind(const char *word, npu_inject_kind *out_kind)
{
    char list[256] = "";

    for (size_t i = 0; i < KIND_COUNT; i++) {
        size_t length = strlen(list);

        if (strcmp(word, kind_names[i]) == 0) {
            *out_kind = (npu_inject_kind)i;
            return NPU_OK;
        }
        snprintf(list + length, sizeof(list) - length, "%s%s", i ? ", " : "", kind_names[i]);
    }
    return npu_invalid("\"%s\" is not one of: %s", word, list);
}

static npu_status parse_option(char *option, bool placed, struct entry *entry)
{
    const char *key = strsep(&option, "=");
    uint64_t pid, *field = strcmp(key, "after") == 0        ? &entry->injection.after
                           : strcmp(key, "arg") == 0        ? &entry->injection.argument
                           : strcmp(key, "pid") == 0        ? &pid
                           : !placed                        ? NULL
                           : strcmp(key, "device") == 0     ? &entry->device
                           : strcmp(key, "rank") == 0       ? &entry->rank
                           : strcmp(key, "collective") == 0 ? &entry->collective
                           : strcmp(key, "launch") == 0     ? &entry->launch
                                                            : NULL;

    if (!field)
        return npu_invalid("\"%s\" is not one of: after, arg, pid%s", key,
                           placed ? ", device, rank, collective, launch" : "");
    if (field == &pid && option && strcmp(option, "all") == 0) {
        entry->injection.pid = NPU_INJECT_EVERYONE;
        return NPU_OK;
    }
    if (!option || !npu_parse_number(option, field) || *field == ANY ||
        (field == &pid && pid > INT32_MAX))
        return npu_invalid("%s needs a number, and has \"%s\"", key, option ? option : "");
    if (field == &pid)
        entry->injection.pid = (int32_t)pid;
    return NPU_OK;
}

static npu_status parse_entry(char *text, bool placed, struct entry *entry)
{
    NPU_TRY(parse_kind(strsep(&text, ","), &entry->injection.kind));
    while (text)
        NPU_TRY(parse_option(strsep(&text, ","), placed, entry));
    return NPU_OK;
}

npu_status npu_inject_parse(const char *text, npu_injection *out_injection)
{
    char copy[MAX_TEXT];

    NPU_REQUIRE_POINTER(text);
    NPU_REQUIRE_STRUCT(out_injection);

    struct entry entry = {.injection = *out_injection};

    NPU_REQUIRE(!normalise(text, copy) && !parse_entry(copy, false, &entry), "text: %s",
                npu_last_error());
    *out_injection = entry.injection;
    return NPU_OK;
}

const char *npu_inject_name(npu_inject_kind kind)
{
    return kind_names[kind];
}

static bool is_made_by_device(npu_inject_kind kind)
{
    return kind < NPU_INJECT_BIT_FLIP;
}

static bool aims_at_self(const npu_injection *injection)
{
    return injection->pid == NPU_INJECT_SELF || injection->pid == getpid();
}

static npu_status check(const npu_injection *injection)
{
    if ((size_t)injection->kind >= KIND_COUNT)
        return npu_invalid("kind is %d", injection->kind);
    if (injection->pid < NPU_INJECT_EVERYONE)
        return npu_invalid("pid is %d", injection->pid);
    if (injection->kind == NPU_INJECT_SLOW && injection->argument > MAX_SLOW_US)
        return npu_invalid("the argument of slow is at most %d", MAX_SLOW_US);
    if (injection->argument && injection->kind != NPU_INJECT_SLOW &&
        injection->kind != NPU_INJECT_LOST_INTERRUPT && injection->kind != NPU_INJECT_BIT_FLIP)
        return npu_invalid("%s takes no argument", kind_names[injection->kind]);
    if (!is_made_by_device(injection->kind) && !aims_at_self(injection))
        return npu_invalid("%s cannot aim at other processes: start them with NPU_INJECT",
                           kind_names[injection->kind]);
    return NPU_OK;
}

npu_status npu_inject_into_device(struct npu_device *device, npu_injection injection)
{
    if (aims_at_self(&injection))
        injection.pid = NPU_INJECT_SELF;
    if (injection.kind == NPU_INJECT_CLEAR && injection.pid <= NPU_INJECT_SELF)
        npu_countdown_clear(device);
    if (injection.kind == NPU_INJECT_SLOW && !injection.argument)
        injection.argument = DEFAULT_SLOW_US;
    npu_log(NPU_LOG_INFO, "injecting %s into device %d after %" PRIu64 " packets",
            kind_names[injection.kind], device->ordinal, injection.after);
    NPU_TRY_AS(npu_device_explain(device, npu_settings.ops->inject(device->kmd, &injection)),
               "cannot inject %s into device %d", kind_names[injection.kind], device->ordinal);
    return NPU_OK;
}

static npu_status arm(struct npu_device *device, const struct entry *entry)
{
    npu_inject_kind kind = entry->injection.kind;
    struct npu_countdown countdown = {entry->injection, NPU_STEP_LAUNCH, entry->injection.after,
                                      entry->key};

    if (entry->launch != ANY) {
        countdown.steps = entry->launch;
    } else if (kind == NPU_INJECT_OUT_OF_MEMORY) {
        countdown.step = NPU_STEP_ALLOCATION;
    } else if (kind == NPU_INJECT_KILL) {
        countdown.step = NPU_STEP_COLLECTIVE;
    } else if (is_made_by_device(kind)) {
        char text[64];

        NPU_TRY(npu_inject_into_device(device, entry->injection));
        /* It is armed in every process, so this only lets npu-run know. */
        snprintf(text, sizeof(text), "%s armed on device %d", kind_names[kind], device->ordinal);
        npu_tally_claim_fault(entry->key, text);
        return NPU_OK;
    }
    return npu_countdown_start(device, countdown);
}

npu_status npu_inject(int device, const npu_injection *injection)
{
    NPU_API_ENTER();
    NPU_REQUIRE_INPUT(injection);
    NPU_REQUIRE(check(injection) == NPU_OK, "injection: %s", npu_last_error());
    NPU_DEVICE(self, device);
    return arm(self, &(struct entry){.injection = *injection, .launch = ANY});
}

/* FNV-1a. Two entries with the same text are two faults. */
static uint64_t make_key(const char *text, size_t index)
{
    uint64_t key = 0xcbf29ce484222325ULL + index;

    for (; *text; text++)
        key = (key ^ (uint8_t)*text) * 0x100000001b3ULL;
    return key ? key : 1;
}

static npu_status load(const char *setting, int device_count)
{
    char copy[MAX_TEXT], *rest;

    NPU_TRY(normalise(setting, copy));
    for (char *text = strtok_r(copy, ";", &rest); text; text = strtok_r(NULL, ";", &rest)) {
        if (entry_count == MAX_ENTRIES)
            return npu_invalid("it has more than %d entries", MAX_ENTRIES);

        struct entry *entry = &entries[entry_count++];

        *entry = (struct entry){.device = ANY,
                                .rank = ANY,
                                .collective = ANY,
                                .launch = ANY,
                                .key = make_key(text, entry_count)};
        NPU_TRY(parse_entry(text, true, entry));
        NPU_TRY(check(&entry->injection));
        if (entry->launch != ANY && entry->injection.after)
            return npu_invalid("after and launch both say when; give one of them");
        if (entry->launch != ANY && entry->injection.kind == NPU_INJECT_OUT_OF_MEMORY)
            return npu_invalid("out-of-memory counts allocations; give after, and not launch");
        if (entry->device != ANY && entry->device >= (uint64_t)device_count)
            return npu_invalid("there is no device %" PRIu64, entry->device);
        if (entry->rank != ANY && entry->collective == ANY)
            entry->collective = 0;
    }
    return NPU_OK;
}

npu_status npu_inject_load(int device_count)
{
    const char *setting = npu_env(NPU_ENV_INJECT);

    entry_count = 0;
    if (setting)
        NPU_TRY_AS(load(setting, device_count), "NPU_INJECT");
    return NPU_OK;
}

static bool matches(uint64_t wanted, int actual)
{
    return wanted == ANY || wanted == (uint64_t)actual;
}

npu_status npu_inject_at_open(struct npu_device *device)
{
    for (const struct entry *entry = entries; entry < entries + entry_count; entry++)
        if (entry->collective == ANY && matches(entry->device, device->ordinal))
            NPU_TRY(arm(device, entry));
    return NPU_OK;
}

npu_status npu_inject_collective(int device, int rank, uint64_t collective, const char *name)
{
    if (npu_unlikely(npu_tally))
        npu_tally_collective(npu_devices[device], rank);
    /* Once only: the survivors' next communicator has such a rank and such a collective too. */
    for (struct entry *entry = entries; entry < entries + entry_count; entry++)
        if (entry->collective == collective && matches(entry->rank, rank) &&
            matches(entry->device, device) && !atomic_exchange(&entry->spent, true))
            NPU_TRY(arm(npu_devices[device], entry));
    return npu_countdowns ? npu_countdown_collective(npu_devices[device], name) : NPU_OK;
}
