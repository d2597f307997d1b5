// SPDX-License-Identifier: MIT
/* The two phases of every operator. */
#include <stdlib.h>
#include <string.h>

#include "operator.h"

#define WORKSPACE_ALIGNMENT 512
#define MAX_TEXT            64

/* One allocation. The operands follow the arguments, and then comes whatever else they point to. */
struct executor {
    struct executor_head head;
    const struct operator_entry *op;
    uint64_t workspace_size;
    struct operand *operands;
    size_t operand_count;
    char *rest;
    union argument arguments[];
};

static const enum acl_kind kinds[] = {
    [INPUT] = ACL_KIND_TENSOR,  [WEIGHT] = ACL_KIND_TENSOR,    [OUTPUT] = ACL_KIND_TENSOR,
    [SCALAR] = ACL_KIND_SCALAR, [LIST] = ACL_KIND_TENSOR_LIST, [INTS] = ACL_KIND_INT_ARRAY,
};

struct room {
    size_t operands, rest;
};

/* Checks that an argument is there, and adds up what its copy takes. */
static aclError measure(const struct call *call, const struct parameter *parameter,
                        union argument given, struct room *room)
{
    enum role role = parameter->role;

    if (parameter->need == UNSUPPORTED && given.integer)
        return npu_acl_fail(ACL_ERROR_FEATURE_UNSUPPORTED,
                            "%s: %s is not implemented, and must be %s", call->name,
                            parameter->name, role == INTEGER ? "0" : "NULL");
    if (role == INTEGER || role == REAL || (!given.pointer && parameter->need != REQUIRED))
        return ACL_SUCCESS;

    const void *object =
        role == TEXT ? given.pointer : npu_acl_handle_find(kinds[role], given.pointer);

    if (!object)
        return npu_acl_bad_handle(call->name, parameter->name, given.pointer);
    if (role == TEXT) {
        room->rest += MAX_TEXT;
    } else if (role == INTS) {
        room->rest +=
            sizeof(struct ints) + ((const struct int_array *)object)->count * sizeof(int64_t);
    } else if (role == LIST) {
        room->rest += sizeof(struct list);
        room->operands += ((const struct tensor_list *)object)->count;
    } else {
        room->operands++;
    }
    return ACL_SUCCESS;
}

static aclError check_tensor(const struct call *call, const struct operand *tensor, enum role role)
{
    const npu_tensor *view = &tensor->view;

    REQUIRE(role == WEIGHT || tensor->type != ACL_INT4,
            "%s is ACL_INT4, which only a quantized weight can be", tensor->name);
    REQUIRE(role == WEIGHT || tensor->format != ACL_FORMAT_FRACTAL_NZ,
            "%s is in ACL_FORMAT_FRACTAL_NZ, which only a product's weight can be", tensor->name);
    REQUIRE(!((uintptr_t)view->data & (npu_dtype_size(view->dtype) - 1)),
            "%s is at %p, which is not aligned for %s", tensor->name, view->data,
            npu_acl_type(tensor->type)->name);
    if (tensor->start == tensor->end)
        return ACL_SUCCESS;
    REQUIRE(view->data, "%s has NULL data", tensor->name);
    for (int d = 0; role == OUTPUT && d < view->ndim; d++)
        REQUIRE(view->strides[d], "%s is an output, but repeats its elements along dimension %d",
                tensor->name, d);
    REQUIRE(role != OUTPUT || !overlaps_itself(view),
            "%s is an output, but its strides make its elements overlap", tensor->name);
    return ACL_SUCCESS;
}

static aclError add_operand(const struct call *call, struct executor *self,
                            const struct parameter *parameter, const void *handle)
{
    enum role role = parameter->role == LIST ? INPUT : parameter->role;
    const struct operand *given = npu_acl_handle_find(kinds[role], handle);

    REQUIRE(given, "a tensor in %s has been destroyed", parameter->name);

    struct operand *operand = &self->operands[self->operand_count++];

    *operand = *given;
    operand->name = parameter->name;
    operand->is_output = role == OUTPUT;
    return role == SCALAR ? ACL_SUCCESS : check_tensor(call, operand, role);
}

static void *take_room(struct executor *self, size_t size)
{
    self->rest += size;
    return self->rest - size;
}

static aclError copy_argument(const struct call *call, struct executor *self,
                              const struct parameter *parameter, union argument *argument)
{
    const void *given = argument->pointer;

    if (parameter->role == INTEGER || parameter->role == REAL || !given)
        return ACL_SUCCESS;
    if (parameter->role == TEXT) {
        REQUIRE(strnlen(given, MAX_TEXT) < MAX_TEXT, "%s is too long", parameter->name);
        argument->pointer = memcpy(take_room(self, MAX_TEXT), given, strlen(given) + 1);
    } else if (parameter->role == INTS) {
        const struct int_array *array = npu_acl_handle_find(ACL_KIND_INT_ARRAY, given);
        size_t size = array->count * sizeof(int64_t);
        struct ints *ints = take_room(self, sizeof(*ints));

        *ints = (struct ints){parameter->name, array->count,
                              memcpy(take_room(self, size), array->values, size)};
        argument->pointer = ints;
    } else if (parameter->role == LIST) {
        const struct tensor_list *handles = npu_acl_handle_find(ACL_KIND_TENSOR_LIST, given);
        struct list *list = take_room(self, sizeof(*list));

        *list =
            (struct list){parameter->name, handles->count, &self->operands[self->operand_count]};
        argument->pointer = list;
        for (size_t i = 0; i < handles->count; i++)
            ACL_TRY(add_operand(call, self, parameter, handles->tensors[i]));
    } else {
        argument->pointer = &self->operands[self->operand_count];
        return add_operand(call, self, parameter, given);
    }
    return ACL_SUCCESS;
}

/* Only a sure clash is refused. Outputs may interleave, and llama.cpp overlaps some that it never
 * reads. */
static aclError check_outputs(const struct call *call, const struct executor *self)
{
    const struct operand *end = self->operands + self->operand_count;
    bool may_replace = self->op->replaces;

    for (const struct operand *a = self->operands; a < end; a++) {
        if (!a->is_output)
            continue;
        for (const struct operand *b = a + 1; a->start != a->end && b < end; b++)
            REQUIRE(!b->is_output || b->start == b->end || a->view.data != b->view.data ||
                        (may_replace && b + 1 == end && is_same_view(&a->view, &b->view)),
                    "%s overlaps %s, and both are outputs", a->name, b->name);
        may_replace = false;
    }
    return ACL_SUCCESS;
}

static aclError find_overlaps(const struct call *call, struct executor *self)
{
    const struct operand *end = self->operands + self->operand_count;

    for (const struct operand *out = self->operands; out < end; out++) {
        for (struct operand *in = self->operands; out->is_output && in < end; in++) {
            if (in->is_output || in->start >= out->end || out->start >= in->end ||
                (in - self->operands < self->op->sharing_count &&
                 is_same_view(&in->view, &out->view)))
                continue;
            REQUIRE(in->type != ACL_INT4, "%s overlaps %s", in->name, out->name);
            in->is_overwritten = true;
        }
    }
    return ACL_SUCCESS;
}

npu_tensor temporary(struct call *call, npu_dtype dtype, int ndim, const int64_t *shape)
{
    npu_tensor tensor =
        npu_tensor_dense((void *)(call->workspace + call->workspace_used), dtype, ndim, shape);
    int64_t count = npu_tensor_count(&tensor);

    /* libnpu refuses one that is past its limit. */
    if (count > 0)
        call->workspace_used += (count * npu_dtype_size(dtype) + WORKSPACE_ALIGNMENT - 1) /
                                WORKSPACE_ALIGNMENT * WORKSPACE_ALIGNMENT;
    return tensor;
}

/* Runs the expression, with copies in place of the overwritten inputs from first on. */
static aclError run(struct call *call, struct executor *self, size_t first)
{
    for (size_t i = first; i < self->operand_count; i++) {
        npu_tensor *view = &self->operands[i].view;

        if (!self->operands[i].is_overwritten)
            continue;

        const npu_tensor original = *view;

        *view = temporary(call, original.dtype, original.ndim, original.shape);

        aclError error = LAUNCH(npu_copy_tensor, view, &original);

        if (!error)
            error = run(call, self, i + 1);
        *view = original;
        return error;
    }
    call->arguments = self->arguments;
    return self->op->run(call);
}

static aclError plan(struct call *call, struct executor *self, const union argument *given)
{
    for (size_t i = 0; i < self->op->parameter_count; i++) {
        self->arguments[i] = given[i];
        ACL_TRY(copy_argument(call, self, &self->op->parameters[i], &self->arguments[i]));
    }
    ACL_TRY(check_outputs(call, self));
    ACL_TRY(find_overlaps(call, self));
    ACL_TRY(run(call, self, 0));
    self->workspace_size = call->workspace_used;
    return ACL_SUCCESS;
}

aclError prepare(const struct operator_entry *op, const union argument *given,
                 uint64_t *workspaceSize, aclOpExecutor **executor)
{
    struct call *call = &(struct call){.name = op->first_name};
    struct room room = {0};

    for (size_t i = 0; i < op->parameter_count; i++)
        ACL_TRY(measure(call, &op->parameters[i], given[i], &room));
    REQUIRE(workspaceSize, "workspaceSize is NULL");
    REQUIRE(executor, "executor is NULL");

    struct executor *self = malloc(sizeof(*self) + op->parameter_count * sizeof(*given) +
                                   room.operands * sizeof(struct operand) + room.rest);

    if (self) {
        struct operand *operands = (struct operand *)&self->arguments[op->parameter_count];

        *self = (struct executor){
            .op = op, .operands = operands, .rest = (char *)&operands[room.operands]};

        aclError error = plan(call, self, given);

        if (error) {
            free(self);
            return error;
        }
    }

    aclOpExecutor *handle = npu_acl_handle_create(call->name, ACL_KIND_EXECUTOR, self);

    if (!handle)
        return ACL_ERROR_BAD_ALLOC;
    *workspaceSize = call->workspace_used;
    *executor = handle;
    return ACL_SUCCESS;
}

static aclError check_memory(const struct call *call, const char *name, uintptr_t start,
                             uint64_t size)
{
    npu_pointer_info info = NPU_POINTER_INFO_INIT;

    npu_memory_query((void *)start, &info);
    REQUIRE(info.kind != NPU_MEMORY_UNKNOWN, "%s (%p) is not device memory, or has been freed",
            name, (void *)start);
    REQUIRE(size <= (uintptr_t)info.base + info.size - start,
            "%s (%" PRIu64 " bytes at %p) runs past the end of its allocation", name, size,
            (void *)start);
    return ACL_SUCCESS;
}

/* libnpu checks memory at each launch, but knows the tensors by other names. */
static aclError blame_memory(const struct call *call, const struct executor *self)
{
    int device;

    ACL_TRY(npu_acl_status(call->name, npu_stream_get_device(call->stream, &device)));
    for (size_t i = 0; i < self->operand_count; i++) {
        const struct operand *tensor = &self->operands[i];

        if (tensor->start != tensor->end)
            ACL_TRY(check_memory(call, tensor->name, tensor->start, tensor->end - tensor->start));
    }
    for (size_t i = 0; i < self->operand_count; i++) {
        npu_pointer_info info = NPU_POINTER_INFO_INIT;

        npu_memory_query((void *)self->operands[i].start, &info);
        if (info.device >= 0 && info.device != device)
            return npu_acl_fail(ACL_ERROR_INVALID_PARAM,
                                "%s (%s is on device %d, and stream on %d)", aclGetRecentErrMsg(),
                                self->operands[i].name, info.device, device);
    }
    return ACL_ERROR_INVALID_PARAM;
}

aclError execute(const struct operator_entry *op, void *workspace, uint64_t workspaceSize,
                 aclOpExecutor *executor, aclrtStream stream)
{
    struct call *call = &(struct call){.name = op->name, .workspace = (uintptr_t)workspace};
    struct executor *self = npu_acl_handle_find(ACL_KIND_EXECUTOR, executor);

    REQUIRE(executor, "executor is NULL");
    REQUIRE(self, "executor has been used already, or is not valid");
    REQUIRE(self->op == op, "executor was made by %s", self->op->first_name);
    REQUIRE(workspaceSize >= self->workspace_size,
            "workspaceSize is %" PRIu64 ", but %" PRIu64 " bytes are needed", workspaceSize,
            self->workspace_size);
    if (self->workspace_size) {
        REQUIRE(workspace, "workspace is NULL");
        REQUIRE(call->workspace % 8 == 0, "workspace (%p) is not aligned to 8 bytes", workspace);
        ACL_TRY(check_memory(call, "workspace", call->workspace, self->workspace_size));
        for (size_t i = 0; i < self->operand_count; i++) {
            const struct operand *tensor = &self->operands[i];

            REQUIRE(tensor->end <= call->workspace ||
                        tensor->start >= call->workspace + self->workspace_size,
                    "workspace overlaps %s", tensor->name);
        }
    }
    ACL_TRY(npu_acl_stream(call->name, stream, &call->stream));

    aclError error = run(call, self, 0);

    if (error == ACL_ERROR_INVALID_PARAM)
        error = blame_memory(call, self);
    if (!self->head.repeatable)
        free(npu_acl_handle_take(ACL_KIND_EXECUTOR, executor));
    return error;
}
