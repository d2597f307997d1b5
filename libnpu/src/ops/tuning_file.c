/* SPDX-License-Identifier: MIT */
/* Problems as JSON files, which are named by their kind and hash. */
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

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
    static const char *const places[][2] = {{"NPU_TUNING_DIR", ""},
                                            {"XDG_CACHE_HOME", "/npu/tilings"},
                                            {"HOME", "/.cache/npu/tilings"}};

    for (size_t i = 0; i < sizeof(places) / sizeof(places[0]); i++) {
        const char *base = npu_setting(places[i][0]);

        if (base)
            return check_length(snprintf(out_folder, PATH_MAX, "%s%s", base, places[i][1]), base);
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
    snprintf(draft, sizeof(draft), "%s.%d", path, gettid());

    json_t *root = pack_problem(problem, tiling);

    if (!root)
        return npu_fail_no_memory();
    if (json_dump_file(root, draft, 0) || rename(draft, path)) {
        status = npu_fail_errno("cannot write '%s'", path);
        unlink(draft);
    }
    json_decref(root);
    return status;
}

/* Returns the list's length, or -1 unless it is up to most integers. */
static int unpack_list(const json_t *list, int64_t *values, size_t most)
{
    if (!json_is_array(list) || json_array_size(list) > most)
        return -1;
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (!json_is_integer(json_array_get(list, i)))
            return -1;
        values[i] = json_integer_value(json_array_get(list, i));
    }
    return (int)json_array_size(list);
}

static npu_status unpack_tensor(const char *file, json_t *object, npu_tensor *tensor)
{
    json_t *shape, *strides;
    json_error_t error;
    const char *dtype;

    if (json_unpack_ex(object, &error, 0, "{ss so so}", "dtype", &dtype, "shape", &shape, "strides",
                       &strides))
        return npu_invalid("%s: in a tensor: %s", file, error.text);
    while ((int)tensor->dtype < NPU_DTYPE_COUNT &&
           strcasecmp(dtype, npu_dtype_name(tensor->dtype)) != 0)
        tensor->dtype++;
    if ((int)tensor->dtype == NPU_DTYPE_COUNT)
        return npu_invalid("%s: the dtype '%s' is unknown", file, dtype);
    tensor->ndim = unpack_list(shape, tensor->shape, NPU_MAX_DIMS);
    if (tensor->ndim < 0 || unpack_list(strides, tensor->strides, NPU_MAX_DIMS) != tensor->ndim)
        return npu_invalid("%s: a shape and its strides must be equally many integers, at most %d",
                           file, NPU_MAX_DIMS);
    return npu_check_layout(tensor, file, "a tensor");
}

static npu_status unpack_conv(const char *file, json_t *object, struct problem *problem)
{
    npu_conv_options *conv = &problem->conv;
    int64_t *targets[] = {conv->stride, conv->padding, conv->dilation};
    json_t *lists[3];
    json_error_t error;
    json_int_t groups;
    int transposed, hf32;

    if (json_unpack_ex(object, &error, 0, "{so so so sI sb sb}", "stride", &lists[0], "padding",
                       &lists[1], "dilation", &lists[2], "groups", &groups, "transposed",
                       &transposed, "hf32", &hf32))
        return npu_invalid("%s: in conv: %s", file, error.text);
    for (int i = 0; i < 3; i++) {
        if (unpack_list(lists[i], targets[i], 3) != spatial_dims(problem) ||
            spatial_dims(problem) < 1)
            return npu_invalid(
                "%s: stride, padding and dilation need an integer for each spatial dimension",
                file);
    }
    conv->groups = groups;
    conv->transposed = transposed;
    conv->hf32 = hf32;
    return NPU_OK;
}

static npu_status unpack_problem(const char *file, json_t *root, struct problem *problem,
                                 npu_tiling *out_tiling)
{
    json_t *tensors[3], *conv = NULL;
    int version, rows = 0, columns = 0;
    json_error_t error;
    const char *kind;

    if (!json_unpack(root, "{si}", "version", &version) && version != FORMAT_VERSION)
        return npu_invalid("%s: version is %d, and this library reads %d", file, version,
                           FORMAT_VERSION);
    if (json_unpack_ex(root, &error, 0, "{si ss s[ooo!] s?o s?[ii!]}", "version", &version,
                       "operator", &kind, "tensors", &tensors[0], &tensors[1], &tensors[2], "conv",
                       &conv, "tiling", &rows, &columns))
        return npu_invalid("%s: %s", file, error.text);
    if (rows < 0 || rows > NPU_TILING_MAX || columns < 0 || columns > NPU_TILING_MAX)
        return npu_invalid("%s: tiling is %d by %d, not 0 to %d", file, rows, columns,
                           NPU_TILING_MAX);

    *problem = (struct problem){.conv = NPU_CONV_OPTIONS_INIT};
    while (problem->kind < PROBLEM_KINDS && strcasecmp(kind, kind_names[problem->kind]) != 0)
        problem->kind++;
    if (problem->kind == PROBLEM_KINDS)
        return npu_invalid("%s: the operator '%s' is unknown", file, kind);
    for (int i = 0; i < 3; i++)
        NPU_TRY(unpack_tensor(file, tensors[i], &problem->tensors[i]));
    if (problem->kind != PROBLEM_MATMUL)
        NPU_TRY(unpack_conv(file, conv, problem));
    *out_tiling = (npu_tiling){rows, columns};
    return NPU_OK;
}

npu_status problem_read(const char *file, struct problem *out_problem, npu_tiling *out_tiling)
{
    char text[MAX_FILE_SIZE + 1];
    FILE *stream = fopen(file, "re");
    json_error_t error;

    if (!stream)
        return npu_fail_errno("cannot open '%s'", file);

    size_t size = fread(text, 1, sizeof(text), stream);
    npu_status status = ferror(stream) ? npu_fail_errno("cannot read '%s'", file) : NPU_OK;

    fclose(stream);
    NPU_TRY(status);
    if (size > MAX_FILE_SIZE)
        return npu_fail(NPU_ERROR_LIMIT, "%s: a problem's file has at most %d bytes", file,
                        MAX_FILE_SIZE);

    size_t mark = size >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
    json_t *root = json_loadb(text + mark, size - mark, 0, &error);

    if (!root)
        return npu_invalid("%s:%d: %s", file, error.line, error.text);
    status = unpack_problem(file, root, out_problem, out_tiling);
    json_decref(root);
    return status;
}
