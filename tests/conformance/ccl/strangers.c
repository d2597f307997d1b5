// SPDX-License-Identifier: MIT
/* Those who do not know the secret learn nothing of it, and are not heard. */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <netinet/tcp.h>
#include <rdma/fi_tagged.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ccl/frame.h"
#include "ccl/signature.h"
#include "job.h"

#define SECRET "this is for a test alone"
#define PORT   4321

static struct sockaddr_in root_address(void)
{
    return (struct sockaddr_in){AF_INET, htons(PORT), {inet_addr("10.77.0.1")}};
}

static npu_status join(struct rank *rank, int as)
{
    int table = memfd_create("table", 0);
    char path[32];

    dprintf(table,
            "{\"secret\": \"" SECRET "\", \"port\": %d, \"server_list\": ["
            "{\"host_ip\": \"10.77.0.1\", \"device\": [{\"rank_id\": 0, \"device_id\": 0}]},"
            "{\"device\": [{\"rank_id\": 1, \"device_id\": 1}]}]}",
            PORT);
    sprintf(path, "/proc/self/fd/%d", table);
    return npu_ccl_comm_create_from_table(path, as, NULL, &rank->comm);
}

/* Rank 0 is a mock root without the secret. It answers all that it hears with the same bytes. */
static void meet_mock_root(struct rank *rank)
{
    struct sockaddr_in address = root_address();
    uint8_t heard[4096], key[crypto_hash_sha256_BYTES];
    size_t total = 0;

    if (rank->rank == 1) {
        EXPECT(join(rank, 1), NPU_ERROR_REMOTE, "another secret");
        return;
    }
    int listener = socket(AF_INET, SOCK_STREAM, 0);

    REQUIRE(!bind(listener, (void *)&address, sizeof(address)) && !listen(listener, 1), "%m");
    int fd = accept(listener, NULL, NULL);

    for (ssize_t size; (size = read(fd, heard + total, sizeof(heard) - total)) > 0; total += size)
        send(fd, heard + total, size, MSG_NOSIGNAL);
    crypto_hash_sha256(key, (const uint8_t *)SECRET, strlen(SECRET));
    REQUIRE(total == 64, "the rank sent %zu bytes, not a nonce and a proof", total);
    REQUIRE(!memmem(heard, total, SECRET, 8) && !memmem(heard, total, key, 8),
            "the secret was sent");
}

TEST(network_a_root_without_the_secret_is_refused_and_learns_nothing)
{
    if (!network_create(2))
        SKIP("cannot create network namespaces");
    unsetenv("NPU_CCL_SECRET");
    job_run(&(struct job){2, meet_mock_root, .unjoined = true, .hosts = "01"});
}

static int connect_to_root(void)
{
    struct sockaddr_in address = root_address();

    for (;; usleep(1000)) {
        int fd = socket(AF_INET, SOCK_STREAM, 0);

        if (!connect(fd, (void *)&address, sizeof(address)))
            return fd;
        close(fd);
    }
}

static void call_without_secret(struct rank *rank)
{
    uint8_t bytes[512] = {0};

    if (rank->rank == 1) {
        int silent = connect_to_root(), wrong = connect_to_root();

        REQUIRE(write(silent, bytes, 5) == 5 && write(wrong, bytes, 64) == 64, "%m");
        REQUIRE(recv(wrong, bytes, sizeof(bytes), MSG_WAITALL) == 32, "it got more than a nonce");
    }
    OK(join(rank, rank->rank));
    check_collective(rank, ALL_REDUCE, 100, false);
}

TEST(network_a_client_without_the_secret_is_refused_and_disturbs_nobody)
{
    if (!network_create(2))
        SKIP("cannot create network namespaces");
    unsetenv("NPU_CCL_SECRET");
    job_run(&(struct job){2, call_without_secret, .unjoined = true, .hosts = "01"});
}

/* Once the ranks have joined, nothing else listens on the host. */
static unsigned int find_data_port(void)
{
    FILE *file = fopen("/proc/self/net/tcp", "re");
    unsigned int port, state = 0;
    char line[256];

    while (file && state != TCP_LISTEN && fgets(line, sizeof(line), file))
        sscanf(line, "%*d: %*x:%x %*x:%*x %x", &port, &state);
    REQUIRE(state == TCP_LISTEN, "nothing listens");
    fclose(file);
    return port;
}

#define FI(call)        REQUIRE((call) >= 0, #call " failed")
#define FI_LOADED(name) ((typeof(name) *)dlsym(dlopen("libfabric.so.1", RTLD_NOW), #name))

/* From an endpoint of its own, sends a short message with each small tag. */
static void send_as_stranger(struct rank *rank, unsigned int port)
{
    struct fi_info *hints = FI_LOADED(fi_dupinfo)(NULL), *info;
    struct sockaddr_in address = root_address();
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *peers;
    struct fid_cq *completions;
    struct fid_ep *endpoint;
    struct fi_cq_entry entry;
    fi_addr_t peer;

    address.sin_port = htons(port);
    hints->caps = FI_TAGGED;
    hints->ep_attr->type = FI_EP_RDM;
    FI(FI_LOADED(fi_getinfo)(FI_VERSION(1, 11), "10.77.0.2", NULL, FI_SOURCE, hints, &info));
    FI(FI_LOADED(fi_fabric)(info->fabric_attr, &fabric, NULL));
    FI(fi_domain(fabric, info, &domain, NULL));
    FI(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &peers, NULL));
    FI(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &completions,
                  NULL));
    FI(fi_endpoint(domain, info, &endpoint, NULL));
    FI(fi_ep_bind(endpoint, &peers->fid, 0));
    FI(fi_ep_bind(endpoint, &completions->fid, FI_TRANSMIT | FI_RECV));
    FI(fi_enable(endpoint));
    FI(fi_av_insert(peers, &address, 1, &peer, 0, NULL) - 1);
    for (uint64_t tag = 0; tag < 2 * CCL_CHANNELS; tag++) {
        for (; fi_tsend(endpoint, "stranger", 8, NULL, peer, tag, NULL); usleep(1000))
            fi_cq_read(completions, &entry, 0);
        while (fi_cq_read(completions, &entry, 1) != 1)
            usleep(1000);
    }

    /* Its connection stays open meanwhile, so that what it sent is delivered. */
    job_meet(2);
    check_collective(rank, ALL_REDUCE, 100, false);
    FI(fi_close(&endpoint->fid));
    FI(fi_close(&completions->fid));
    FI(fi_close(&peers->fid));
    FI(fi_close(&domain->fid));
    FI(fi_close(&fabric->fid));
    FI_LOADED(fi_freeinfo)(info);
    FI_LOADED(fi_freeinfo)(hints);
}

static void reduce_beside_stranger(struct rank *rank)
{
    check_collective(rank, ALL_REDUCE, 100, false);
    if (rank->rank == 0)
        *job_word() = find_data_port();
    job_meet(2);
    if (rank->rank == 1) {
        send_as_stranger(rank, *job_word());
    } else {
        job_meet(2);
        check_collective(rank, ALL_REDUCE, 100, false);
    }
    check_collective(rank, RING, 200001, false);
}

TEST(network_data_from_a_stranger_is_not_heard)
{
    if (!network_create(2))
        SKIP("cannot create network namespaces");
    job_run(&(struct job){2, reduce_beside_stranger, .hosts = "01"});
}

#define HEADER  sizeof(struct ccl_frame_header)
#define PAYLOAD 100

static const struct ccl_digest session = {{1, 2, 3, 4}};

static struct ccl_frame_header first_frame(const struct ccl_digest *key, int sender, int receiver,
                                           int index)
{
    struct ccl_frame_header header;
    struct ccl_channel channel;

    ccl_channel_init(&channel, key, sender, receiver, index);
    ccl_frame_seal(&channel, CCL_SIGNATURE_CREDIT, ccl_envelope(0, PAYLOAD), &header);
    return header;
}

TEST(only_the_senders_next_frame_is_accepted)
{
    const struct ccl_frame_header good = first_frame(&session, 1, 0, 2);
    const struct ccl_frame_header others[] = {
        first_frame(&(struct ccl_digest){{1, 2, 3, 5}}, 1, 0, 2),
        first_frame(&session, 2, 0, 2),
        first_frame(&session, 1, 2, 2),
        first_frame(&session, 0, 1, 2),
        first_frame(&session, 1, 0, 3),
    };
    struct ccl_channel channel;

    ccl_channel_init(&channel, &session, 1, 0, 2);
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        ck_assert_int_eq(ccl_frame_accept(&channel, &others[i], HEADER + PAYLOAD, PAYLOAD),
                         CCL_FRAME_FOREIGN);
    for (size_t bit = 0; bit < 8 * offsetof(struct ccl_frame_header, reserved); bit++) {
        struct ccl_frame_header changed = good;

        ((uint8_t *)&changed)[bit / 8] ^= 1 << bit % 8;
        ck_assert_int_eq(ccl_frame_accept(&channel, &changed, HEADER + PAYLOAD, PAYLOAD),
                         CCL_FRAME_FOREIGN);
    }
    ck_assert_int_eq(ccl_frame_accept(&channel, &good, HEADER + PAYLOAD, PAYLOAD), CCL_FRAME_GOOD);
    ck_assert_int_eq(ccl_frame_accept(&channel, &good, HEADER + PAYLOAD, PAYLOAD),
                     CCL_FRAME_FOREIGN);
}

TEST(a_frame_must_be_as_long_as_it_says_and_fit)
{
    const struct ccl_frame_header header = first_frame(&session, 1, 0, 2);
    const size_t sizes[] = {HEADER, HEADER + PAYLOAD - 1, HEADER + PAYLOAD + 1, SIZE_MAX};
    struct ccl_channel channel;

    ccl_channel_init(&channel, &session, 1, 0, 2);
    ck_assert_int_eq(ccl_frame_accept(&channel, &header, HEADER - 1, PAYLOAD), CCL_FRAME_FOREIGN);
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
        ck_assert_int_eq(ccl_frame_accept(&channel, &header, sizes[i], 2 * PAYLOAD),
                         CCL_FRAME_BAD_LENGTH);
    ck_assert_int_eq(ccl_frame_accept(&channel, &header, HEADER + PAYLOAD, PAYLOAD - 1),
                     CCL_FRAME_BAD_LENGTH);
}
