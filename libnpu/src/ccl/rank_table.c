// SPDX-License-Identifier: MIT
/* Rank tables: version 1 of HCCL's layout, and two optional keys of ours, "secret" and "port". */
#include "rank_table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "runtime/runtime.h"

#define MAX_FILE_SIZE   (1 << 20)
#define DEFAULT_PORT    60000
#define MIN_SECRET_SIZE 16

#define invalid(...) npu_fail(NPU_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

struct parser {
    struct ccl_rank_table *table;
    int server_of[NPU_CCL_MAX_RANKS]; /* -1 for a rank not seen yet */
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
        return invalid("version %g is not supported; this libnpu reads 1.x", number);
    if (json_is_string(state) && !npu_json_is_word(state, "completed"))
        return invalid("status is \"%.40s\", not \"completed\"", json_string_value(state));
    return NPU_OK;
}

static npu_status read_server(struct parser *parser, json_t *server, int index)
{
    json_t *devices = npu_json_member(server, "device"), *entry;
    size_t i;

    if (!json_array_size(devices) || json_array_size(devices) > NPU_CCL_MAX_LOCAL_RANKS)
        return invalid("server_list[%d].device must be a list of 1 to %d devices", index,
                       NPU_CCL_MAX_LOCAL_RANKS);
    json_array_foreach(devices, i, entry)
    {
        int rank = 0;

        snprintf(parser->where, sizeof(parser->where), "server_list[%d].device[%zu].", index, i);
        NPU_TRY(read_integer(parser, entry, "rank_id", true, 0, NPU_CCL_MAX_RANKS - 1, &rank));
        if (parser->server_of[rank] >= 0)
            return invalid("%srank_id: duplicate rank %d", parser->where, rank);
        NPU_TRY(read_integer(parser, entry, "device_id", true, 0, INT16_MAX,
                             &parser->table->devices[rank]));
        parser->server_of[rank] = index;
        parser->table->rank_count++;
    }
    parser->where[0] = '\0';
    return NPU_OK;
}

/* Rank 0's server is the meeting place. */
static npu_status read_address(struct parser *parser, json_t *top, json_t *servers)
{
    union ccl_address *address = &parser->table->root.endpoint.address;
    json_t *server = json_array_get(servers, parser->server_of[0]);
    const char *text = json_string_value(npu_json_member(server, "host_ip"));
    int port = DEFAULT_PORT;

    if (!text)
        text = json_string_value(npu_json_member(server, "server_id"));
    if (!text)
        return invalid("server_list[%d] has rank 0, so it needs an address in host_ip or server_id",
                       parser->server_of[0]);
    NPU_TRY(read_integer(parser, top, "port", false, 1, UINT16_MAX, &port));
    NPU_TRY(ccl_address_resolve(text, address));
    ccl_address_set_port(address, port);
    return NPU_OK;
}

static npu_status read_secret(json_t *top, bool networked, uint8_t *secret)
{
    const char *text = getenv("NPU_CCL_SECRET");

    if (!text || !*text)
        text = json_string_value(npu_json_member(top, "secret"));
    /* Within a host, only this user's processes are let in anyway. */
    if (!text && !networked)
        return NPU_OK;
    if (!text || strlen(text) < MIN_SECRET_SIZE)
        return invalid("%s needs at least %d random characters in \"secret\" or NPU_CCL_SECRET",
                       text ? "the secret" : "a job on several servers", MIN_SECRET_SIZE);
    for (size_t i = 0; text[i]; i++)
        secret[i % CCL_SECRET_SIZE] = secret[i % CCL_SECRET_SIZE] * 31 + text[i];
    return NPU_OK;
}

static npu_status read_table(json_t *top, struct ccl_rank_table *table)
{
    struct parser parser = {.table = table};
    json_t *servers = npu_json_member(top, "server_list"), *server;
    int server_count = (int)json_array_size(servers), stated = server_count;
    size_t index;

    memset(parser.server_of, -1, sizeof(parser.server_of));
    NPU_TRY(read_header(top));
    if (!server_count)
        return invalid("server_list must be a list of at least one server");
    NPU_TRY(read_integer(&parser, top, "server_count", false, 1, NPU_CCL_MAX_RANKS, &stated));
    if (stated != server_count)
        return invalid("server_count is %d, but server_list has %d", stated, server_count);
    json_array_foreach(servers, index, server) NPU_TRY(read_server(&parser, server, (int)index));
    for (int rank = 0; rank < table->rank_count; rank++)
        if (parser.server_of[rank] < 0)
            return invalid("rank %d is missing: %d ranks must be numbered from 0 to %d", rank,
                           table->rank_count, table->rank_count - 1);
    NPU_TRY(read_secret(top, server_count > 1, table->root.secret));
    return server_count > 1 ? read_address(&parser, top, servers) : NPU_OK;
}

npu_status ccl_rank_table_read(const char *path, struct ccl_rank_table *out_table)
{
    struct ccl_root *root = &out_table->root;
    struct ccl_error error = {0};
    json_t *top = NULL;

    if (!path)
        return invalid("path is NULL");
    memset(out_table, 0, sizeof(*out_table));
    ccl_root_init(root);
    if (!ccl_error_catch(&error, npu_json_load(path, MAX_FILE_SIZE, &top)))
        ccl_error_catch(&error, read_table(top, out_table));
    json_decref(top);
    if (error.status == NPU_ERROR_SYSTEM)
        error.status = NPU_ERROR_INVALID_ARGUMENT;
    if (error.status)
        return npu_fail(error.status, "rank table %s: %s", path, error.text);

    /* The socket's name is public, so only a few bits of it depend on the secret. */
    uint64_t job = ccl_hash(0, root->secret, sizeof(root->secret)) >> 48;

    job = ccl_hash(job << 32 | geteuid(), &root->endpoint.address, sizeof(root->endpoint.address));
    root->endpoint.name =
        ccl_hash(job, out_table->devices, out_table->rank_count * sizeof(out_table->devices[0])) |
        1;
    return NPU_OK;
}
