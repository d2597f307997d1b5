// SPDX-License-Identifier: MIT
/* Sharing the cube engine with a process that never stops. Times are the device's own. */
#include "admin.h"

#include <string.h>

#include "npu_packet_cube.h"

#define LARGE 2048
#define SMALL 192

#define MATMUL_SIZE (sizeof(struct npu_packet_cube) + 3 * sizeof(struct npu_cube_axis))

/* Squares the n by n matrix that opens the buffer. */
static void write_matmul(void *to, const struct buffer *buffer, int64_t n)
{
    struct npu_packet_cube packet = {
        .header = {.type = NPU_PACKET_CUBE, .size = MATMUL_SIZE},
        .address = {buffer->address, buffer->address, 0, buffer->address + n * n * sizeof(float)},
        .type = {NPU_HW_F32, NPU_HW_F32, 0, NPU_HW_F32},
        .axis_count = 3,
        .alpha.real = 1,
    };
    struct npu_cube_axis axes[] = {{n, {n, 0, 0, n}, .role = NPU_CUBE_ROW},
                                   {n, {0, 1, 0, 1}, .role = NPU_CUBE_COLUMN},
                                   {n, {1, n, 0, 0}, .role = NPU_CUBE_DEPTH}};

    memcpy(mempcpy(to, &packet, sizeof(packet)), axes, sizeof(axes));
}

static uint64_t cube_ns(const struct client *client)
{
    return fdinfo_value(client->fd, "drm-engine-cube");
}

/* Each queue gets minutes of large products. */
static void hog(struct client *client, int queue_count, uint32_t priority)
{
    struct buffer matrices = buffer_create(client, DEVICE, 2 * sizeof(float) * LARGE * LARGE);
    struct buffer packets = buffer_create(client, HOST, MIB);
    struct npu_packet_call call = {HEADER(NPU_PACKET_CALL, call), .address = packets.address};

    for (; call.size + MATMUL_SIZE <= packets.size; call.size += MATMUL_SIZE)
        write_matmul((char *)packets.words + call.size, &matrices, LARGE);
    for (int i = 0; i < queue_count; i++) {
        struct queue queue = queue_create(client, priority);

        OK(queue_push(&queue, &call, sizeof(call)));
    }
    EVENTUALLY(cube_ns(client) > 0);
}

/* The first client's share of the engine, in percent, over the next second of its work. */
static uint64_t share(const struct client *first, const struct client *second)
{
    uint64_t first_ns = cube_ns(first);
    uint64_t second_ns = cube_ns(second);

    EVENTUALLY(
        (nap(100 * MS), cube_ns(first) - first_ns + cube_ns(second) - second_ns > 1000 * MS));
    first_ns = cube_ns(first) - first_ns;
    second_ns = cube_ns(second) - second_ns;
    ck_assert(first->status->state == DRM_NPU_STATE_OK &&
              second->status->state == DRM_NPU_STATE_OK);
    return 100 * first_ns / (first_ns + second_ns);
}

TEST_MODES(many_urgent_direct_queues_win_no_more_than_half)
{
    struct client greedy = client_open(0, DIRECT);
    struct client modest = client_open(0, _i);

    hog(&greedy, 16, DRM_NPU_PRIORITY_HIGH);
    hog(&modest, 1, DRM_NPU_PRIORITY_NORMAL);
    uint64_t percent = share(&modest, &greedy);

    ck_assert_uint_ge(percent, 25);
    ck_assert_uint_le(percent, 75);
}

TEST(fenced_high_priority_outranks_everyone)
{
    struct client normal = client_open(0, DIRECT);
    struct client high = client_open(0, FENCED);

    hog(&normal, 1, DRM_NPU_PRIORITY_NORMAL);
    hog(&high, 1, DRM_NPU_PRIORITY_HIGH);
    ck_assert_uint_ge(share(&high, &normal), 80);
}

/* Whether most of a few small products get through the engine within 10 ms. */
static bool mostly_prompt(struct queue *queue, const struct buffer *buffer,
                          const struct buffer *times)
{
    struct {
        struct npu_packet_report start;
        uint8_t matmul[MATMUL_SIZE];
        struct npu_packet_report end;
    } packets = {
        .start = {HEADER(NPU_PACKET_TIMESTAMP, packets.start), .address = times->address},
        .end = {HEADER(NPU_PACKET_TIMESTAMP, packets.end), .address = times->address + 8},
    };
    int prompt = 0;

    write_matmul(packets.matmul, buffer, SMALL);
    for (int i = 0; i < 9; i++) {
        nap(7 * MS);
        OK(queue_push(queue, &packets, sizeof(packets)));
        OK(queue_finish(queue));
        prompt += times->words[1] - times->words[0] < 10 * MS;
    }
    return prompt >= 7;
}

/* Whether the host keeps a spinning CPU of the guest waiting for over a quarter of the time. */
static bool host_is_overloaded(void)
{
    int64_t start = now();
    int64_t lost = 0;

    for (int64_t last = start, time; (time = now()) < start + 500 * MS; last = time)
        lost += time - last > 2 * MS ? time - last : 0;
    return lost > 125 * MS;
}

/* The host holds up the device's threads at times, so this may take several tries. */
TEST_MODES(high_priority_preempts_within_10_ms)
{
    struct client urgent = client_open(0, _i);
    struct client other = client_open(0, DIRECT);
    struct queue queue = queue_create(&urgent, DRM_NPU_PRIORITY_HIGH);
    struct buffer buffer = buffer_create(&urgent, DEVICE, MIB);
    struct buffer times = buffer_create(&urgent, HOST, PAGE);

    hog(_i == FENCED ? &other : &urgent, 1, DRM_NPU_PRIORITY_NORMAL);
    for (int64_t end = now() + 10000 * MS; now() < end;)
        if (mostly_prompt(&queue, &buffer, &times))
            return;

    OK(NPU((_i == FENCED ? other : urgent).fd, CONTEXT_RESET, context_reset, 0));
    ck_assert_msg(host_is_overloaded(), "the products took over 10 ms");
    SKIP("the host is too busy to time 10 ms");
}
