/* SPDX-License-Identifier: MIT */
/* Problems as JSON files, which are named by their kind and hash. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/environment.h"
#include "base/json.h"
#include "ops/tuning.h"

#define FORMAT_VERSION 1
#define MAX_FILE_SIZE  16384

static const char *const kind_names[PROBLEM_KINDS] = {"matmul", "conv", "conv_grad_input",
                                                      "conv_grad_weight"};

static uint64_t mix(uint64_t hash, const int64_t *values, int count)
{
    for (int i = 0; i < count; i++) {
        hash = (hash ^ (uint64_t)values[i]) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 32;
    }
    return hash;
}

static int spatial_dims(const struct problem *problem)
{
    return problem->kind == PROBLEM_MATMUL ? 0 : problem->tensors[0].ndim - 2;
}

uint64_t problem_hash(const struct problem *problem)
{
    const npu_conv_options *conv = &problem->conv;
    uint64_t hash = mix(FORMAT_VERSION,
                        (int64_t[]){problem->kind, conv->groups, conv->transposed, conv->hf32}, 4);

    for (const npu_tensor *tensor = problem->tensors; tensor < problem->tensors + 3; tensor++) {
        hash = mix(hash, (int64_t[]){tensor->dtype, tensor->ndim}, 2);
        hash = mix(mix(hash, tensor->shape, tensor->ndim), tensor->strides, tensor->ndim);
    }
    for (int d = 0; d < spatial_dims(problem); d++)
        hash = mix(hash, (int64_t[]){conv->stride[d], conv->padding[d], conv->dilation[d]}, 3);
    return hash;
}

static npu_status check_length(int length, const char *folder)
{
    return length < PATH_MAX - 32
               ? NPU_OK
               : npu_invalid("the folder '%.200s...' has too long a name", folder);
}

npu_status problem_path(const struct problem *problem, const char *folder, char out_path[PATH_MAX])
{
    return check_length(snprintf(out_path, PATH_MAX, "%s/%s-%016" PRIx64 ".json", folder,
                                 kind_names[problem->kind], problem_hash(problem)),
                        folder);
}

npu_status tuning_store_folder(char out_folder[PATH_MAX])
{
    static const struct {
        enum npu_env variable;
        const char *rest;
    } places[] = {{NPU_ENV_TUNING_DIR, ""},
                  {NPU_ENV_XDG_CACHE_HOME, "/npu/tilings"},
                  {NPU_ENV_HOME, "/.cache/npu/tilings"}};

    for (size_t i = 0; i < NPU_COUNT_OF(places); i++) {
        const char *base = npu_env(places[i].variable);

        if (base)
            return check_length(snprintf(out_folder, PATH_MAX, "%s%s", base, places[i].rest), base);
    }
    return npu_fail(NPU_ERROR_INVALID_STATE, "there is no folder for tilings: set NPU_TUNING_DIR");
}

npu_status tuning_make_folder(const char *folder)
{
    char path[PATH_MAX];

    if (!*folder)
        return npu_invalid("the folder's name is empty");
    NPU_TRY(check_length(snprintf(path, sizeof(path), "%s/", folder), folder));
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, 0777) && errno != EEXIST)
            return npu_fail_errno("cannot make the folder '%s'", path);
        *slash = '/';
    }
    return access(path, W_OK | X_OK) ? npu_fail_errno("cannot write to the folder '%s'", folder)
                                     : NPU_OK;
}

static json_t *pack_list(const int64_t *values, int count)
{
    json_t *list = json_array();

    for (int i = 0; i < count; i++)
        json_array_append_new(list, json_integer(values[i]));
    return list;
}

static json_t *pack_tensor(const npu_tensor *tensor)
{
    return json_pack("{ss so so}", "dtype", npu_dtype_name(tensor->dtype), "shape",
                     pack_list(tensor->shape, tensor->ndim), "strides",
                     pack_list(tensor->strides, tensor->ndim));
}

static json_t *pack_problem(const struct problem *problem, const npu_tiling *tiling)
{
    const npu_conv_options *conv = &problem->conv;
    const npu_tensor *tensors = problem->tensors;
    int spatial = spatial_dims(problem);
    json_t *settings = NULL;

    if (spatial) {
        settings = json_pack("{so so so sI sb sb}", "stride", pack_list(conv->stride, spatial),
                             "padding", pack_list(conv->padding, spatial), "dilation",
                             pack_list(conv->dilation, spatial), "groups", (json_int_t)conv->groups,
                             "transposed", conv->transposed, "hf32", conv->hf32);
    }
    return json_pack("{si ss s[ooo] so* so*}", "version", FORMAT_VERSION, "operator",
                     kind_names[problem->kind], "tensors", pack_tensor(&tensors[0]),
                     pack_tensor(&tensors[1]), pack_tensor(&tensors[2]), "conv", settings, "tiling",
                     tiling ? json_pack("[ii]", tiling->rows, tiling->columns) : NULL);
}

npu_status problem_write(const struct problem *problem, const npu_tiling *tiling,
                         const char *folder)
{
    char path[PATH_MAX], draft[PATH_MAX + 16];
    npu_status status = NPU_OK;

    NPU_TRY(problem_path(problem, folder, path));
    snprintf(draft, sizeof(draft), "%s.%d", path, npu_thread_id());

    json_auto_t *root = pack_problem(problem, tiling);

    NPU_TRY_ALLOC(root);
    if (json_dump_file(root, draft, 0) || rename(draft, path)) {
        status = npu_fail_errno("cannot write '%s'", path);
        unlink(draft);
    }
    return status;
}

static npu_status read_integer(json_t *object, const char *where, const char *key, int64_t *out)
{
    return npu_json_integer(npu_json_member(object, key), where, key, INT64_MIN, INT64_MAX, out);
}

static npu_status read_list(json_t *object, const char *where, const char *key, int fewest,
                            int most, int64_t *values, int *out_count)
{
    json_t *list = npu_json_member(object, key);
    int count = (int)json_array_size(list);
    char name[32];

    if (!json_is_array(list) || count < fewest || count > most)
        return npu_invalid("%s%s must be a list of %s%d numbers", where, key,
                           fewest < most ? "up to " : "", most);
    for (int i = 0; i < count; i++) {
        snprintf(name, sizeof(name), "%s[%d]", key, i);
        NPU_TRY(npu_json_integer(json_array_get(list, i), where, name, INT64_MIN, INT64_MAX,
                                 &values[i]));
    }
    *out_count = count;
    return NPU_OK;
}

static npu_status read_flag(json_t *conv, const char *key, bool *out_flag)
{
    json_t *value = npu_json_member(conv, key);

    *out_flag = json_is_true(value) || npu_json_is_word(value, "true");
    if (!*out_flag && !json_is_false(value) && !npu_json_is_word(value, "false"))
        return npu_invalid("conv.%s must be true or false", key);
    return NPU_OK;
}

static npu_status unknown_word(const json_t *value, const char *where, const char *key)
{
    if (!json_is_string(value))
        return npu_invalid("%s%s %s", where, key, value ? "must be a string" : "is missing");
    return npu_invalid("%s%s '%.40s' is unknown", where, key, json_string_value(value));
}

static npu_status unpack_tensor(json_t *object, int index, npu_tensor *tensor)
{
    json_t *dtype = npu_json_member(object, "dtype");
    char where[32];

    snprintf(where, sizeof(where), "tensors[%d].", index);
    while ((int)tensor->dtype < NPU_DTYPE_COUNT &&
           !npu_json_is_word(dtype, npu_dtype_name(tensor->dtype)))
        tensor->dtype++;
    if ((int)tensor->dtype == NPU_DTYPE_COUNT)
        return unknown_word(dtype, where, "dtype");
    NPU_TRY(read_list(object, where, "shape", 0, NPU_MAX_DIMS, tensor->shape, &tensor->ndim));
    NPU_TRY(read_list(object, where, "strides", tensor->ndim, tensor->ndim, tensor->strides,
                      &tensor->ndim));
    where[strlen(where) - 1] = '\0';
    return npu_check_layout(tensor, where, "the tensor");
}

static npu_status unpack_conv(json_t *object, struct problem *problem)
{
    npu_conv_options *conv = &problem->conv;
    int dims = spatial_dims(problem);

    if (!json_is_object(object))
        return npu_invalid("a convolution needs its options in conv");
    if (dims < 1 || dims > 3)
        return npu_invalid("a convolution's tensors have 3 to 5 dimensions, not %d", dims + 2);
    NPU_TRY(read_list(object, "conv.", "stride", dims, dims, conv->stride, &dims));
    NPU_TRY(read_list(object, "conv.", "padding", dims, dims, conv->padding, &dims));
    NPU_TRY(read_list(object, "conv.", "dilation", dims, dims, conv->dilation, &dims));
    NPU_TRY(read_integer(object, "conv.", "groups", &conv->groups));
    NPU_TRY(read_flag(object, "transposed", &conv->transposed));
    return read_flag(object, "hf32", &conv->hf32);
}

static npu_status unpack_tiling(json_t *root, npu_tiling *out_tiling)
{
    int64_t sides[2] = {0, 0};
    int count;

    if (npu_json_member(root, "tiling"))
        NPU_TRY(read_list(root, "", "tiling", 2, 2, sides, &count));
    if (sides[0] < 0 || sides[0] > NPU_TILING_MAX || sides[1] < 0 || sides[1] > NPU_TILING_MAX)
        return npu_invalid("tiling is %" PRId64 " by %" PRId64 ", not 0 to %d", sides[0], sides[1],
                           NPU_TILING_MAX);
    *out_tiling = (npu_tiling){(int)sides[0], (int)sides[1]};
    return NPU_OK;
}

static npu_status unpack_problem(json_t *root, struct problem *problem, npu_tiling *out_tiling)
{
    json_t *kind = npu_json_member(root, "operator"), *tensors = npu_json_member(root, "tensors");
    int64_t version;

    NPU_TRY(read_integer(root, "", "version", &version));
    if (version != FORMAT_VERSION)
        return npu_invalid("version is %" PRId64 ", and this library reads %d", version,
                           FORMAT_VERSION);
    *problem = (struct problem){.conv = NPU_CONV_OPTIONS_INIT};
    while (problem->kind < PROBLEM_KINDS && !npu_json_is_word(kind, kind_names[problem->kind]))
        problem->kind++;
    if (problem->kind == PROBLEM_KINDS)
        return unknown_word(kind, "", "operator");
    if (json_array_size(tensors) != 3)
        return npu_invalid("tensors must be a list of 3 tensors");
    for (int i = 0; i < 3; i++)
        NPU_TRY(unpack_tensor(json_array_get(tensors, i), i, &problem->tensors[i]));
    if (problem->kind != PROBLEM_MATMUL)
        NPU_TRY(unpack_conv(npu_json_member(root, "conv"), problem));
    return unpack_tiling(root, out_tiling);
}

npu_status problem_read(const char *file, struct problem *out_problem, npu_tiling *out_tiling)
{
    json_auto_t *root = NULL;

    NPU_TRY_AS(npu_json_load(file, MAX_FILE_SIZE, &root), "%s", file);
    NPU_TRY_AS(unpack_problem(root, out_problem, out_tiling), "%s", file);
    return NPU_OK;
}
