// SPDX-License-Identifier: MIT
/* Rank tables: version 1 of HCCL's layout, and two optional keys of ours, "secret" and "port". */
#include "rank_table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/json.h"
#include "launcher.h"

#define MAX_FILE_SIZE (1 << 20)
#define DEFAULT_PORT  60000

struct parser {
    struct ccl_rank_table *table;
    int server_of[NPU_CCL_MAX_RANKS]; /* -1 for a rank not seen yet */
    json_t *first_device;             /* rank 0's */
    char where[64];                   /* the object being read, as a prefix for its keys */
};

/* Leaves *out_value alone if an optional key is absent. */
static npu_status read_integer(struct parser *parser, json_t *object, const char *key,
                               bool required, int low, int high, int *out_value)
{
    json_t *value = npu_json_member(object, key);
    int64_t number;

    if (!value && !required)
        return NPU_OK;
    NPU_TRY(npu_json_integer(value, parser->where, key, low, high, &number));
    *out_value = (int)number;
    return NPU_OK;
}

static npu_status read_header(json_t *top)
{
    json_t *version = npu_json_member(top, "version");
    const char *text = json_string_value(version);
    json_t *state = npu_json_member(top, "status");
    double number = text ? (double)strtol(text, NULL, 10) : json_number_value(version);

    if (version && (number < 1 || number >= 2))
        return npu_invalid("version %g is not supported; this libnpu reads 1.x", number);
    if (json_is_string(state) && !npu_json_is_word(state, "completed"))
        return npu_invalid("status is \"%.40s\", not \"completed\"", json_string_value(state));
    return NPU_OK;
}

static npu_status read_server(struct parser *parser, json_t *server, int index)
{
    json_t *devices = npu_json_member(server, "device"), *entry;
    size_t i;

    if (!json_array_size(devices) || json_array_size(devices) > NPU_CCL_MAX_LOCAL_RANKS)
        return npu_invalid("server_list[%d].device must be a list of 1 to %d devices", index,
                           NPU_CCL_MAX_LOCAL_RANKS);
    json_array_foreach (devices, i, entry) {
        int rank = 0;

        snprintf(parser->where, sizeof(parser->where), "server_list[%d].device[%zu].", index, i);
        NPU_TRY(read_integer(parser, entry, "rank_id", true, 0, NPU_CCL_MAX_RANKS - 1, &rank));
        if (parser->server_of[rank] >= 0)
            return npu_invalid("%srank_id: duplicate rank %d", parser->where, rank);
        NPU_TRY(read_integer(parser, entry, "device_id", true, 0, INT16_MAX,
                             &parser->table->devices[rank]));
        if (rank == 0)
            parser->first_device = entry;
        parser->server_of[rank] = index;
        parser->table->rank_count++;
    }
    parser->where[0] = '\0';
    return NPU_OK;
}

/* A string that is not empty, or NULL. */
static const char *read_text(json_t *object, const char *key)
{
    const char *text = json_string_value(npu_json_member(object, key));

    return text && *text ? text : NULL;
}

/* The ranks meet on rank 0's server. Its server_id may be a mere label. */
static npu_status read_address(struct parser *parser, json_t *top, json_t *servers)
{
    union ccl_address *address = &parser->table->root.endpoint.address;
    json_t *server = json_array_get(servers, parser->server_of[0]);
    const char *host_ip = read_text(server, "host_ip"), *name = read_text(server, "server_id");
    const char *device_ip = read_text(parser->first_device, "device_ip");
    int port = DEFAULT_PORT;

    NPU_TRY(read_integer(parser, top, "port", false, 1, UINT16_MAX, &port));
    if (host_ip)
        NPU_TRY(ccl_address_resolve(host_ip, address));
    else if ((!name || ccl_address_resolve(name, address)) &&
             (!device_ip || ccl_address_resolve(device_ip, address)))
        return npu_invalid(
            "server_list[%d] has rank 0, so the others need its address, and neither "
            "server_id nor device_ip gives one: add host_ip",
            parser->server_of[0]);
    ccl_address_set_port(address, port);
    return NPU_OK;
}

static npu_status read_secret(json_t *top, bool networked, struct ccl_digest *out_secret)
{
    const char *text = npu_env(NPU_ENV_CCL_SECRET) ?: read_text(top, "secret");

    /* Within a host, only this user's processes are let in anyway. */
    if (!text && !networked)
        return NPU_OK;
    if (!text || strlen(text) < CCL_MIN_SECRET_SIZE)
        return npu_invalid("%s needs at least %d random characters in \"secret\" or NPU_CCL_SECRET",
                           text ? "the secret" : "a job on several servers", CCL_MIN_SECRET_SIZE);
    *out_secret = ccl_sha256(text, strlen(text));
    return NPU_OK;
}

static npu_status read_ranks(struct parser *parser, json_t *top, int own_rank)
{
    struct ccl_rank_table *table = parser->table;
    json_t *servers = npu_json_member(top, "server_list"), *server;
    int server_count = (int)json_array_size(servers), stated = server_count;
    size_t index;

    memset(parser->server_of, -1, sizeof(parser->server_of));
    NPU_TRY(read_header(top));
    if (!server_count)
        return npu_invalid("server_list must be a list of at least one server");
    NPU_TRY(read_integer(parser, top, "server_count", false, 1, NPU_CCL_MAX_RANKS, &stated));
    if (stated != server_count)
        return npu_invalid("server_count is %d, but server_list has %d", stated, server_count);
    json_array_foreach (servers, index, server)
        NPU_TRY(read_server(parser, server, (int)index));
    for (int rank = 0; rank < table->rank_count; rank++)
        if (parser->server_of[rank] < 0)
            return npu_invalid("rank %d is missing: %d ranks must be numbered from 0 to %d", rank,
                               table->rank_count, table->rank_count - 1);
    if (own_rank < 0 || own_rank >= table->rank_count)
        return npu_invalid("rank is %d, but it has ranks 0 to %d", own_rank, table->rank_count - 1);
    return NPU_OK;
}

/*
 * Names the root's socket, so that only the ranks of one job find each other there. What a table
 * says cannot tell jobs apart, since two may have equal ones. On one server, and unless
 * NPU_CCL_SECRET names the job, the file itself and the process that started the ranks do.
 */
static npu_status name_root(const char *path, struct ccl_rank_table *table)
{
    struct ccl_root *root = &table->root;
    bool one_server = root->endpoint.address.any.sa_family == AF_UNSPEC;
    struct {
        uint64_t port, user, file_system, file;
        struct ccl_launcher launcher;
        struct ccl_digest devices;
    } job = {.port = root->endpoint.address.v4.sin_port,
             .user = one_server ? geteuid() : 0,
             .devices = ccl_sha256(table->devices, table->rank_count * sizeof(table->devices[0]))};
    struct stat file;

    if (one_server && !npu_env(NPU_ENV_CCL_SECRET)) {
        if (stat(path, &file))
            return npu_fail_errno("cannot look at it");
        job.file_system = file.st_dev;
        job.file = file.st_ino;
        job.launcher = ccl_find_launcher();
        table->hint = "Ranks are one job only if they read the same file and were started by the "
                      "same process, or if they have the same NPU_CCL_SECRET";
    }
    root->endpoint.name = ccl_hmac(&root->secret, "root", &job, sizeof(job)).words[0] | 1;
    return NPU_OK;
}

/* Without out_entry, it also works out where the ranks meet. */
static npu_status read_file(const char *path, int rank, struct ccl_rank_table *table,
                            npu_ccl_table_entry *out_entry)
{
    struct parser parser = {.table = table};
    json_auto_t *top = NULL;

    memset(table, 0, sizeof(*table));
    ccl_root_init(&table->root);
    NPU_TRY(npu_json_load(path, MAX_FILE_SIZE, &top));
    NPU_TRY(read_ranks(&parser, top, rank));

    json_t *servers = npu_json_member(top, "server_list");
    bool networked = json_array_size(servers) > 1;

    if (out_entry) {
        out_entry->rank_count = table->rank_count;
        out_entry->device = table->devices[rank];
        snprintf(out_entry->host_ip, sizeof(out_entry->host_ip), "%s",
                 read_text(json_array_get(servers, parser.server_of[rank]), "host_ip") ?: "");
        return NPU_OK;
    }
    NPU_TRY(read_secret(top, networked, &table->root.secret));
    if (networked)
        NPU_TRY(read_address(&parser, top, servers));
    return name_root(path, table);
}

static npu_status load(const char *given, int rank, struct ccl_rank_table *table,
                       npu_ccl_table_entry *out_entry)
{
    const char *path = given ?: npu_env(NPU_ENV_RANK_TABLE_FILE);

    if (!path)
        return npu_invalid("path is NULL, and RANK_TABLE_FILE is not set");

    npu_status status = read_file(path, rank, table, out_entry);

    if (status == NPU_ERROR_SYSTEM)
        status = NPU_ERROR_INVALID_ARGUMENT;
    return status ? npu_fail(status, "rank table %s: %s", path, npu_last_error()) : NPU_OK;
}

npu_status ccl_rank_table_read(const char *path, int rank, struct ccl_rank_table *out_table)
{
    return load(path, rank, out_table, NULL);
}

npu_status npu_ccl_table_look_up(const char *path, int rank, npu_ccl_table_entry *out_entry)
{
    struct ccl_rank_table table;

    if (!out_entry || out_entry->struct_size < sizeof(*out_entry))
        return npu_invalid("out_entry is NULL, or was not set to NPU_CCL_TABLE_ENTRY_INIT");
    return load(path, rank, &table, out_entry);
}
