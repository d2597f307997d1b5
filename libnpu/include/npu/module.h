/* SPDX-License-Identifier: MIT */
/*
 * Modules: kernels with loops, branches and pointers, for the programmable engine.
 *
 * A module holds one kernel. It has a text form, which Documentation/reference/bytecode.md
 * describes, and a binary form, its image. A launch runs one instance of the kernel for each point
 * of a grid. Every access through a pointer argument is checked against that argument's allocation.
 */
#ifndef NPU_MODULE_H
#define NPU_MODULE_H

#include <npu/base.h>

typedef struct npu_module npu_module;

/*
 * Turns size bytes of text into an image, which the caller frees with free(). Opens no device, and
 * does not block. A mistake gives NPU_ERROR_INVALID_ARGUMENT, and a module that is too large
 * NPU_ERROR_LIMIT, and a later version NPU_ERROR_NOT_SUPPORTED. The message names the line.
 */
NPU_API npu_status npu_module_assemble(const char *text, size_t size, void **out_image,
                                       size_t *out_size);

/*
 * Turns an image into NUL-terminated text, which the caller frees with free(). Opens no device, and
 * does not block. A damaged image gives NPU_ERROR_INVALID_ARGUMENT.
 */
NPU_API npu_status npu_module_disassemble(const void *image, size_t size, char **out_text);

/*
 * Loads text or an image, for use on any device. The caller unloads the module. Opens no device,
 * and does not block. Fails as the two calls above do.
 */
NPU_API npu_status npu_module_load(const void *data, size_t size, npu_module **out_module);

/*
 * Blocks until the work queued so far has ended on the devices that have run the module. Graphs
 * that have captured it stay valid. NULL is accepted, and so is a failed device. After
 * NPU_ERROR_INTERRUPTED the module is still the caller's.
 */
NPU_API npu_status npu_module_unload(npu_module *module);

typedef struct npu_module_info {
    size_t struct_size;
    const char *name; /* the kernel's; lasts as long as the process */
    size_t parameter_count;
    size_t instruction_count;
    size_t tile_bytes; /* the tile memory of one instance */
} npu_module_info;
#define NPU_MODULE_INFO_INIT NPU_STRUCT_INIT(npu_module_info)

/* Does not block. */
NPU_API npu_status npu_module_get_info(const npu_module *module, npu_module_info *out_info);

/* The parameter's type says which member is read. */
typedef union npu_argument {
    const void *pointer; /* NULL, or into device, pinned or registered memory */
    int64_t integer;     /* must fit the type, as a signed or as an unsigned number */
    double real;         /* is rounded to the type */
} npu_argument;

/*
 * Takes NUL-terminated text, which lasts for the call. It runs as a stream's callback does: on a
 * thread of the library, after the launch or its replay, and before the stream's later work.
 */
typedef void (*npu_text_fn)(const char *text, void *user);

typedef struct npu_launch_options {
    size_t struct_size;
    /* Gets all the lines that the launch has printed, if any. With NULL they go to stdout. */
    npu_text_fn on_print;
    /*
     * If set, the launch looks for two instances that store different values to one address with no
     * atomic operation before, and this gets a description of the first such pair. The stream does
     * not fail. The launch runs on one thread, and takes scratch memory from the pool. Without it,
     * the checker looks for them if it is on.
     */
    npu_text_fn on_race;
    void *user; /* must stay valid until the stream has passed the launch, or its graph is gone */
} npu_launch_options;
#define NPU_LAUNCH_OPTIONS_INIT NPU_STRUCT_INIT(npu_launch_options)

/*
 * Queues grid[0] * grid[1] * grid[2] instances, which may be none. There is one argument for each
 * parameter, and options may be NULL. The memory that the kernel uses must stay valid until the
 * stream has passed the launch. A grid that is too large gives NPU_ERROR_LIMIT.
 *
 * An access outside an argument's allocation, or a failed assertion, faults the device. The message
 * names the kernel, its source file and line, the instance, and the argument.
 */
NPU_API npu_status npu_module_launch(npu_module *module, npu_stream *stream, const uint32_t grid[3],
                                     const npu_argument *arguments, size_t count,
                                     const npu_launch_options *options);

#endif
