// SPDX-License-Identifier: MIT
/* A module's life, and what its kernel may do with its arguments. */
#include "module/module.h"

#define MAX_PASSES 32 /* over the code, to follow pointers round its loops */

/* What a pointer may come from: a bit for each pointer parameter, and one for anything else. */
typedef unsigned __int128 origin_set;
#define ELSEWHERE ((origin_set)1 << NPU_MODULE_MAX_BUFFERS)

struct npu_class npu_module_class = NPU_CLASS(npu_module);

/* Adds the origins of an instruction's sources to its results'. Returns whether any was new. */
static bool pass_origins_on(const struct npu_bc_image *image, const struct npu_bc_instruction *in,
                            origin_set *origins)
{
    const struct npu_bc_operation *operation = npu_bc_operation(in->opcode);
    const uint16_t *operands = &image->operands[in->operands];
    bool makes_pointer = (operation->family == NPU_BC_MEMORY || in->opcode == NPU_BC_BITCAST) &&
                         in->results && npu_bc_result(image, in, 0)->type == NPU_BC_PTR;
    origin_set set = makes_pointer ? ELSEWHERE : 0, news = 0;

    for (unsigned int i = 0; i < in->sources; i++) {
        char letter = npu_bc_letter(operation->signature, i);

        if (letter == 'r' || letter == 'v' || (letter == 'p' && in->opcode == NPU_BC_ADDPTR))
            set |= origins[operands[in->results + i]];
    }
    for (unsigned int i = 0; i < in->results; i++) {
        news |= set & ~origins[operands[i]];
        origins[operands[i]] |= set;
    }
    return news != 0;
}

static void note_effects(npu_module *module, const struct npu_bc_instruction *in,
                         origin_set origins)
{
    bool is_load = in->opcode == NPU_BC_LOAD || in->opcode == NPU_BC_LOAD_BLOCK;
    bool is_store = in->opcode == NPU_BC_STORE || in->opcode == NPU_BC_STORE_BLOCK;

    module->reads |= is_store ? 0 : (uint64_t)origins;
    module->writes |= is_load ? 0 : (uint64_t)origins;
    module->writes_elsewhere |= !is_load && (!origins || origins & ELSEWHERE);
    if (is_store)
        module->store_shift =
            npu_min(module->store_shift,
                    __builtin_ctz(npu_hw_type_size(npu_bc_source(&module->image, in, 1)->type)));
}

/* Follows the pointer parameters through the code, without regard to its order. */
static npu_status find_effects(npu_module *module)
{
    const struct npu_bc_image *image = &module->image;
    const struct npu_bc_instruction *code = image->instructions, *in;
    const struct npu_bc_instruction *end = code + image->header.instruction_count;
    NPU_AUTO_FREE origin_set *origins = calloc(image->header.register_count + 1, sizeof(*origins));
    bool unsettled = true;

    NPU_TRY_ALLOC(origins);
    for (uint32_t i = 0, pointers = 0; i < image->header.parameter_count; i++)
        if (image->registers[i].type == NPU_BC_PTR)
            origins[i] = 1ULL << pointers++;
    for (int pass = 0; unsettled && pass < MAX_PASSES; pass++)
        for (in = code, unsettled = false; in < end; in++)
            unsettled |= pass_origins_on(image, in, origins);

    module->store_shift = 3;
    for (in = code; in < end; in++) {
        module->prints |= in->opcode == NPU_BC_PRINT;
        if (npu_bc_operation(in->opcode)->family == NPU_BC_MEMORY)
            note_effects(module, in,
                         unsettled ? ELSEWHERE | UINT64_MAX
                                   : origins[image->operands[in->operands + in->results]]);
    }
    return NPU_OK;
}

static npu_status build(npu_module *module, const void *data, size_t size)
{
    if (npu_is_image(data, size)) {
        module->size = size;
        NPU_TRY(npu_image_copy(data, size, &module->data, &module->image));
    } else {
        NPU_TRY(npu_module_assemble(data, size, &module->data, &module->size));
        npu_bc_open(module->data, module->size, &module->image);
    }
    module->name = npu_intern(module->image.strings + module->image.header.name);
    NPU_TRY_ALLOC(module->name);
    return find_effects(module);
}

npu_status npu_module_load(const void *data, size_t size, npu_module **out_module)
{
    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(data);
    NPU_REQUIRE_POINTER(out_module);

    npu_module *module = npu_object_create(&npu_module_class);

    NPU_TRY_ALLOC(module);
    module->references = 1;
    pthread_mutex_init(&module->lock, NULL);

    npu_status status = build(module, data, size);

    if (status == NPU_OK)
        *out_module = module;
    else
        npu_module_put(module);
    return status;
}

void npu_module_put(void *object)
{
    npu_module *module = object;

    if (--module->references)
        return;
    if (module->region)
        npu_region_destroy(module->region);
    free(module->data);
    pthread_mutex_destroy(&module->lock);
    npu_object_recycle(&npu_module_class, &module->object);
}

npu_status npu_module_unload(npu_module *module)
{
    NPU_API_ENTER();
    if (!module)
        return NPU_OK;
    NPU_REQUIRE_OBJECT(module, &npu_module_class);
    if (module->region)
        NPU_TRY(npu_memory_quiesce(module->region->bound));
    NPU_REQUIRE(npu_object_kill(&module->object), "module has been unloaded");
    npu_module_put(module);
    return NPU_OK;
}

npu_status npu_module_get_info(const npu_module *module, npu_module_info *out_info)
{
    NPU_REQUIRE_OBJECT(module, &npu_module_class);
    NPU_REQUIRE_STRUCT(out_info);

    const struct npu_bc_header *header = &module->image.header;
    const npu_module_info info = {.name = module->name,
                                  .parameter_count = header->parameter_count,
                                  .instruction_count = header->instruction_count,
                                  .tile_bytes = header->tile_bytes};

    npu_struct_store(out_info, &info, sizeof(info));
    return NPU_OK;
}
