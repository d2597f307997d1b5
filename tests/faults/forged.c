// SPDX-License-Identifier: MIT
/* Firmware that lies. The messages are forged in the window that it shares with the driver. */
#include "admin.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "npu_mailbox.h"
#include "npu_regs.h"

#define SHARED(member) offsetof(struct npu_shared, member)

static void write_shared(size_t offset, const void *data, size_t size)
{
    int fd = open(debugfs(0, "shared"), O_WRONLY | O_CLOEXEC);

    for (size_t i = 0; i < size; i += 4)
        EXPECT(4, pwrite(fd, (const char *)data + i, 4, (off_t)(offset + i)));
    close(fd);
}

static uint32_t read_shared(size_t offset)
{
    int fd = open(debugfs(0, "shared"), O_RDONLY | O_CLOEXEC);
    uint32_t word;

    EXPECT(4, pread(fd, &word, 4, (off_t)offset));
    close(fd);
    return word;
}

/* Moves the ring's write index on by `count`, and waits until the driver has looked. */
static void post(const struct client *client, const struct npu_fault_event *event, uint32_t count)
{
    uint32_t index = read_shared(SHARED(event_write));

    write_shared(SHARED(events) + index % NPU_EVENT_SLOTS * sizeof(*event), event, sizeof(*event));
    index += count;
    write_shared(SHARED(event_write), &index, sizeof(index));
    client_info(client);
}

/* A well-formed fault of the client's context. */
static struct npu_fault_event event_for(const struct client *client)
{
    const char *key = text("\n%lu\t", fdinfo_value(client->fd, "drm-client-id"));
    const char *row = strstr(read_text(debugfs(0, "contexts")), key);
    struct npu_fault_event event = {.reason = NPU_FAULT_UNMAPPED, .address = 0x1234};
    char *end;

    ck_assert_ptr_nonnull(row);
    event.context = strtoul(row + strlen(key), &end, 10);
    event.cookie = strtoull(end, NULL, 10);
    return event;
}

TEST_LOOP(an_event_that_is_out_of_range_resets_the_device, 8)
{
    struct client client = client_open(0, DIRECT);
    struct queue awake = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct npu_fault_event event = event_for(&client);
    uint32_t count = 1;

    switch (_i) {
    case 0:
        event.packet_bytes = NPU_EVENT_PACKET_BYTES + 1;
        break;
    case 1:
        event.packet_bytes = UINT32_MAX;
        break;
    case 2:
        event.context = NPU_HW_CONTEXTS;
        break;
    case 3:
        event.context = 0;
        break;
    case 4:
        event.queue = NPU_HW_QUEUES;
        break;
    case 5:
        event.reason = NPU_FAULT_REASON_COUNT;
        break;
    case 6:
        count = NPU_EVENT_SLOTS + 1;
        break;
    default:
        count = UINT32_MAX;
    }
    post(&client, &event, count);
    struct drm_npu_context_info info = client_info(&client);

    EXPECT(DRM_NPU_STATE_DEVICE_RESET, info.state);
    EXPECT(DRM_NPU_CAUSE_FIRMWARE_HANG, info.cause);
    EXPECT(0, info.packet_bytes);
    queue_destroy(&awake);
    OK(NPU(client.fd, CONTEXT_RESET, context_reset, 0));
    client_check_works(&client);
}

TEST(a_late_fault_spares_the_ids_next_owner)
{
    struct client first = client_open(0, DIRECT);
    struct npu_fault_event late = event_for(&first);

    client_close(&first);
    struct client second = client_open(0, DIRECT);
    struct queue awake = queue_create(&second, DRM_NPU_PRIORITY_NORMAL);
    struct npu_fault_event timely = event_for(&second);

    EXPECT(late.context, timely.context);
    post(&second, &late, 1);
    EXPECT(read_shared(SHARED(event_write)), read_shared(SHARED(event_read)));
    EXPECT(DRM_NPU_STATE_OK, second.status->state);
    client_check_works(&second);

    /* The forgery is good enough to strike its proper target. */
    post(&second, &timely, 1);
    EXPECT(0x1234, client_info(&second).address);
    queue_destroy(&awake);
}

TEST(a_log_of_garbage_reads_as_bounded_text)
{
    struct client client = client_open(0, DIRECT);
    struct queue awake = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    uint32_t end = UINT32_MAX - 2;

    write_shared(SHARED(log) + 0x2000, "\x1b[2J\0\xff\x07.", 8);
    write_shared(SHARED(log_write), &end, sizeof(end));
    const char *log = read_text(debugfs(0, "firmware_log"));

    EXPECT(NPU_LOG_SIZE, strlen(log));
    ck_assert_ptr_nonnull(strstr(log, "?[2J???."));
    queue_destroy(&awake);
    OK(write_text(debugfs(0, "reset"), "1"));
}
