// SPDX-License-Identifier: MIT
/* Rank tables. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "job.h"

#define DEVICES(list)   "{'server_list': [{'device': [" list "]}]}"
#define ENTRY(id, rank) "{'device_id': " #id ", 'rank_id': " #rank "}"

/* Returns a path. Apostrophes become quotes. */
static const char *write_table(const char *text)
{
    static char path[32];
    int fd = memfd_create("table", 0);
    FILE *file = fdopen(dup(fd), "w");

    REQUIRE(file, "cannot make a file: %m");
    for (; *text; text++)
        fputc(*text == '\'' ? '"' : *text, file);
    fclose(file);
    sprintf(path, "/proc/self/fd/%d", fd);
    return path;
}

/* Each puts rank 0 on device 1, and rank 1 on device 0. */
static const char *const good_tables[] = {
    "\xef\xbb\xbf{\r\n 'version': '1.0', 'status': 'completed', 'server_count': '1',\r\n"
    " 'server_list': [{'server_id': 'node-0', 'host_nic_ip': 'reserve', 'device': [\r\n"
    "  {'device_id': '0', 'device_ip': '192.0.2.1', 'rank_id': '1'},\r\n"
    "  {'device_id': '1', 'device_ip': '192.0.2.2', 'rank_id': '0'}]}]\r\n}\r\n",
    DEVICES(ENTRY(1, 0) "," ENTRY(0, 1)),
    "{'Version': 1.2, 'STATUS': ' Completed ', 'Server_List': [{'Device': [{'DEVICE_ID': ' 01 ', "
    "'Rank_Id': 0.0}, " ENTRY(0, '1.0') "]}]}",
};

static void join_by_table(struct rank *rank, const char *text)
{
    npu_ccl_info info = NPU_CCL_INFO_INIT;

    OK(npu_ccl_comm_create_from_table(write_table(text), rank->rank, NULL, &rank->comm));
    OK(npu_ccl_comm_info(rank->comm, &info));
    REQUIRE(info.device == !rank->rank && info.rank_count == 2, "it is on device %d", info.device);
    rank->device = info.device;
    OK(npu_stream_create(rank->device, NPU_PRIORITY_NORMAL, &rank->stream));
    check_collective(rank, ALL_REDUCE, 100, false);
    OK(npu_ccl_comm_destroy(rank->comm));
    rank->comm = NULL;
}

/* Keeps this job apart from others with the same table. */
static void choose_secret(void)
{
    char secret[32];

    sprintf(secret, "%016d", getpid());
    setenv("NPU_CCL_SECRET", secret, 1);
}

static void join_by_each_table(struct rank *rank)
{
    for (size_t i = 0; i < ARRAY_SIZE(good_tables); i++)
        join_by_table(rank, good_tables[i]);
}

TEST(tables_are_read_however_they_were_saved)
{
    choose_secret();
    job_run(&(struct job){2, join_by_each_table, .unjoined = true});
}

#define TWO_SERVERS(server_keys, device_keys)                                                      \
    "{'secret': 'not so random, for a test', 'port': '4321', 'server_list': ["                     \
    "{'server_id': 'node_1', 'device': [{'device_id': 0, 'rank_id': 1}]}, {" server_keys           \
    ", 'device': [{" device_keys "'device_id': 1, 'rank_id': 0}]}]}"

static void join_two_servers(struct rank *rank)
{
    static const char *const tables[] = {
        TWO_SERVERS("'server_id': '10.77.0.1'", "'device_ip': '10.77.0.9', "),
        TWO_SERVERS("'server_id': 'node_0', 'host_ip': '10.77.0.1'", "'device_ip': '10.77.0.9', "),
        TWO_SERVERS("'server_id': 'node_0'", "'device_ip': '10.77.0.1', "),
        TWO_SERVERS("'server_id': '0', 'host_ip': ''", "'device_ip': '10.77.0.1', "),
    };

    for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
        join_by_table(rank, tables[i]);
    REQUIRE(network_bytes_sent() > 400, "nothing crossed the link");
    EXPECT(npu_ccl_comm_create_from_table(write_table(TWO_SERVERS("'server_id': 'node_0'", "")),
                                          rank->rank, NULL, &rank->comm),
           NPU_ERROR_INVALID_ARGUMENT, "add host_ip");
}

TEST(network_table_with_two_servers)
{
    if (!network_create(2))
        SKIP("cannot create network namespaces");
    job_run(&(struct job){2, join_two_servers, .unjoined = true, .hosts = "01"});
}

static const char *const bad_tables[][2] = {
    {"", "line 1"},
    {"{\n'server_list': [}", "line 2"},
    {"[]", "must be an object"},
    {"{}", "server_list must be a list"},
    {"{'version': '2.0'}", "version 2 is not supported"},
    {"{'status': 'initializing'}", "initializing"},
    {"{'server_count': 2, 'server_list': [{}]}", "server_count is 2, but server_list has 1"},
    {DEVICES(""), "server_list[0].device must be a list of 1 to 16"},
    {DEVICES("{'rank_id': 0}"), "server_list[0].device[0].device_id is missing"},
    {DEVICES("{'rank_id': 0, 'rank_id': 1}"), "duplicate"},
    {DEVICES(ENTRY(0, 0) "," ENTRY(1, 0)), "device[1].rank_id: duplicate rank 0"},
    {DEVICES(ENTRY(0, 0) "," ENTRY(1, 2)), "rank 1 is missing"},
    {DEVICES(ENTRY(0, '0x1')), "not \"0x1\""},
    {DEVICES(ENTRY(0, 0.5)), "not 0.5"},
    {DEVICES(ENTRY(-1, 0)), "device_id must be a whole number from 0"},
    {DEVICES(ENTRY(0, 4294967296)), "from 0 to 255"},
    {"{'server_list': [{'device': [" ENTRY(0, 0) "]}, {'device': [" ENTRY(0, 1) "]}]}",
     "NPU_CCL_SECRET"},
};

TEST(a_malformed_table_is_refused_with_the_place)
{
    npu_ccl_comm *comm;

    unsetenv("NPU_CCL_SECRET");
    for (size_t i = 0; i < ARRAY_SIZE(bad_tables); i++)
        EXPECT(npu_ccl_comm_create_from_table(write_table(bad_tables[i][0]), 0, NULL, &comm),
               NPU_ERROR_INVALID_ARGUMENT, bad_tables[i][1]);
    EXPECT(npu_ccl_comm_create_from_table(write_table(good_tables[1]), 2, NULL, &comm),
           NPU_ERROR_INVALID_ARGUMENT, "ranks 0 to 1");
    EXPECT(npu_ccl_comm_create_from_table("/no/such/table", 0, NULL, &comm),
           NPU_ERROR_INVALID_ARGUMENT, "/no/such/table");
    EXPECT(npu_ccl_comm_create_from_table("/dev/zero", 0, NULL, &comm), NPU_ERROR_LIMIT, "larger");
}

TEST(a_table_from_the_environment)
{
    npu_ccl_table_entry entry = NPU_CCL_TABLE_ENTRY_INIT;
    npu_ccl_comm *comm;

    unsetenv("RANK_TABLE_FILE");
    EXPECT(npu_ccl_table_look_up(NULL, 0, &entry), NPU_ERROR_INVALID_ARGUMENT, "RANK_TABLE_FILE");
    setenv("RANK_TABLE_FILE", write_table(good_tables[1]), 1);
    OK(npu_ccl_table_look_up(NULL, 0, &entry));
    REQUIRE(entry.rank_count == 2 && entry.device == 1, "rank 0 has device %d", entry.device);
    EXPECT(npu_ccl_comm_create_from_table(NULL, 2, NULL, &comm), NPU_ERROR_INVALID_ARGUMENT,
           "ranks 0 to 1");
    unsetenv("RANK_TABLE_FILE");
}
