// SPDX-License-Identifier: MIT
/* A module's text form and its image. None of this opens a device. */
#include <stdlib.h>

#include "kernel.h"

#define HEAD "npu-module 1\nkernel k(%p: ptr, %n: i32)\n"

static npu_status try_text(const char *text)
{
    npu_module *module;
    npu_status status = npu_module_load(text, strlen(text), &module);

    return status == NPU_OK ? npu_module_unload(module) : status;
}

static char *listing_of(const char *text)
{
    char *listing;
    void *image;
    size_t size;

    OK(npu_module_assemble(text, strlen(text), &image, &size));
    OK(npu_module_disassemble(image, size, &listing));
    free(image);
    return listing;
}

TEST(the_listing_is_the_text_in_its_plain_form)
{
    const char *listing = "npu-module 1\nkernel k(%p: ptr, %n: i32)\nL0:\n    loc \"\", 4\n"
                          "    %x: f32[2, 3] = mov 0.1:f32\n    loc \"a\\\\\\\"\\xc3\\xa9.py\", 7\n"
                          "    atomic.add %p, -1:i8\n    jump_if 1:i1, L0\n";
    const char *const forms[] = {
        HEAD "top:\n%x:f32[2,3]=mov 1e-1\nloc \"a\\\\\\\"\xc3\xa9.py\", 7\natomic.add %p, "
             "0xff:i8\njump_if 1, top",
        "\xef\xbb\xbfNPU-Module 1 # a mark, and capitals\r\nKERNEL k ( %p : PTR , %n : I32 "
        ")\t\r\ntop:\r\n"
        "\t%x: F32[2, 3] = MOV 0.1\r\n\r\nLOC \"a\\\\\\\"\\xc3\\xa9.py\", 7\rAtomic.ADD %p, "
        "-1:i8\r\n"
        "jump_if 1, top\r\n\r\n",
        listing,
    };

    for (size_t i = 0; i < COUNT_OF(forms); i++)
        ck_assert_str_eq(listing_of(forms[i]), listing);
    ck_assert(!npu_device_is_open(0));
}

TEST(a_mistake_is_named_with_its_line)
{
    static const struct {
        const char *text, *message;
    } mistakes[] = {
        {"", "line 1 of the module: the text ends before \"npu-module 1\""},
        {"\n\nkernel k()", "line 3 of the module: expected \"npu-module 1\", but found \"kernel\""},
        {"\xff\xfen", "found the byte 0xff"},
        {"npu-module 1\n", "ends before \"kernel NAME(...)\""},
        {"npu-module 1\nkernel k(%a: i32, %a: i32)",
         "line 2 of the module: there are two parameters %a"},
        {"npu-module 1\nkernel k(%a: i32[2])", "%a needs a scalar type"},
        {"npu-module 1\nkernel k(%a: u32)", "there is no type \"u32\""},
        {HEAD "kernel j()", "line 3 of the module: a module holds only one kernel"},
        {HEAD "\n%x: i32 = frob %n", "line 4 of the module: there is no operation \"frob\""},
        {HEAD "%x: i32 = reduce %n, 0", "the suffixes of reduce are: .add .mul"},
        {HEAD "%x: i32 = add %n %n", "expected \",\", but found \"%n\""},
        {HEAD "%x: i32 = add %n,", "expected an operand, but the line ends"},
        {HEAD "%x: i32 = add %n", "add: it has too few operands"},
        {HEAD "%x: i32 = neg %n, %n", "neg: it has too many operands"},
        {HEAD "add %n, %n", "add: it needs one result"},
        {HEAD "%x = mov 1", "%x has not been declared: its first assignment needs a type"},
        {HEAD "%x: i32 = mov %N", "%N has not been declared"},
        {HEAD "%x: i32 = mov n", "\"n\" is not a number that fits i32; a register starts with %"},
        {HEAD "%x: i8 = mov 256", "fits i8"},
        {HEAD "%x: i8 = mov -129", "fits i8"},
        {HEAD "%x: i32 = mov 1.5", "fits i32"},
        {HEAD "%x: f64 = mov 1e999", "fits f64"},
        {HEAD "store %p, 1", "the literal 1 needs a scalar type"},
        {HEAD "%x: i32 = mov 1\n%x: i64 = mov 1",
         "line 4 of the module: %x was declared with another"},
        {HEAD "%n = mov 1", "mov: a parameter cannot be assigned"},
        {HEAD "%x: f32 = add %n, %n", "add: an operand does not have the result's element type"},
        {HEAD "%x: i32 = sqrt %n", "sqrt: its result cannot have that type"},
        {HEAD "%x: i32 = add.rz %n, %n", "no choice of rounding"},
        {HEAD "%x: i64 = bitcast %n", "differ in width"},
        {HEAD "%x: f32 = load %n", "its first operand is not a ptr"},
        {HEAD "%x: i32[0] = mov 1", "cannot have the size 0"},
        {HEAD "%x: i32[4] = iota 1", "iota: the tile has no such axis"},
        {HEAD "%x: i32[4] = iota", "it must end with an axis"},
        {HEAD "%x: i32[4] = iota 0\n%y: i32[8] = neg %x",
         "line 4 of the module: neg: an operand's shape"},
        {HEAD "%x: i32[2, 3] = mov 1\n%y: i32[2, 3] = dot %x, %x, 0",
         "not [M, K], [K, N] and [M, N]"},
        {HEAD "%x: i32[4] = load_block %p, 0, 1, 0", "a stride and two bounds for each axis"},
        {HEAD "atomic.xor %p, 1:f32", "cannot combine that type"},
        {HEAD "return\njump out\nreturn", "line 4 of the module: there is no label out"},
        {HEAD "a:\na:", "the label a is defined twice"},
        {HEAD "print \"open", "no closing quote"},
        {HEAD "print \"C:\\dir\"", "unknown escape"},
        {HEAD "jump_if 1, a\n%x: i32 = mov 1\na:\nstore %p, %x",
         "line 6 of the module: store: %x may be read before it is assigned"},
        {HEAD "%x: i32[2] = mov 1\n%y: i32 = fold %x, 0\n%a: i32, %b: i32 = body",
         "line 4 of the module: fold: its body has no yield"},
        {HEAD "%x: i32[2] = mov 1\n%y: i32 = fold %x, 0\n%a: i32, %b: i32 = body\n%a = load "
              "%p\nyield %a",
         "line 6 of the module: load: a body holds only elementwise operations"},
        {HEAD "%x: i32[2] = mov 1\n%y: i32 = fold %x, 0\n%a: i32, %b: i32 = body\nyield %a\nstore "
              "%p, %a",
         "a register that belongs to a body"},
        {HEAD "%x: i32[2] = mov 1\n%y: i32 = fold %x, 0\n%a: i32, %b: i32 = body\nin:\nyield "
              "%a\njump in",
         "line 8 of the module: jump: it jumps into a body"},
        {HEAD "%x: i32[2] = mov 1\n%y: i32 = fold %x, 0\n%a: i32, %b: i32 = body\nyield %y",
         "line 6 of the module: yield: %y may be read before it is assigned"},
    };
    npu_module *module;

    for (size_t i = 0; i < COUNT_OF(mistakes); i++)
        INVALID(mistakes[i].message, try_text(mistakes[i].text));
    INVALID("not UTF-16", npu_module_load("\xff\xfen\0p\0u\0", 8, &module));
    FAILS(NPU_ERROR_NOT_SUPPORTED, "the version is 2", try_text("npu-module 2\nkernel k()"));
}

/* A text whose lines are the format, with their number for any %d. */
static npu_status try_repeated(const char *head, const char *format, int count, const char *tail)
{
    char *text;
    size_t size;
    FILE *file = open_memstream(&text, &size);

    fputs(head, file);
    for (int i = 0; i < count; i++)
        fprintf(file, format, i);
    fputs(tail, file);
    fclose(file);

    npu_status status = try_text(text);

    free(text);
    return status;
}

TEST(each_limit_is_where_the_reference_says)
{
    static const struct {
        const char *head, *format;
        int most;
        const char *tail, *message;
    } limits[] = {
        {HEAD "%x: i1[1", ",1", 19, "] = mov 0", "at most 20 axes"},
        {HEAD "%x: i1[1", ",4", 10, "] = mov 0", "1048576 elements"},
        {HEAD "print \"", "x", 1023, "\"", "longer than 1023 bytes"},
        {"npu-module 1\nkernel k(%a: i8", ",%%a%d: i8", 191, ")", "at most 192 parameters"},
        {"npu-module 1\nkernel k(%a: i8", ",%%a%d: ptr", 64, ")", "64 pointers"},
        {HEAD, "l%d:\n", 4096, "", "line 4099 of the module: there are more than 4096 labels"},
        {HEAD, "return\n", 65535, "", "line 65538 of the module: there are more than 65535"},
        {HEAD, "%%r%d: i32 = mov %%n\n", 32766, "", "more than 32768 registers"},
    };

    for (size_t i = 0; i < (is_thorough() ? COUNT_OF(limits) : 5); i++) {
        OK(try_repeated(limits[i].head, limits[i].format, limits[i].most, limits[i].tail));
        FAILS(NPU_ERROR_LIMIT, limits[i].message,
              try_repeated(limits[i].head, limits[i].format, limits[i].most + 1, limits[i].tail));
    }

    const char *large =
        HEAD "%a: i64[1048576] = mov 0\n%b: i64[1048576] = neg %a\n%c: i64[1048576] = neg %a\n"
             "%d: i64[1048576] = neg %a\n%e: i32[16] = mov 0\n";

    OK(try_text(large));
    FAILS(NPU_ERROR_LIMIT,
          "line 7 of the module: mov: the tiles that are needed here take more than 32 MiB",
          try_repeated(large, "%%b = add %%b, %%c\n%%a = add %%a, %%d\n", 1, ""));

    const char *body = HEAD "%x: i32[2] = mov 1\n%y: i32 = fold %x, 0\n%a: i32, %b: i32 = body\n";

    OK(try_repeated(body, "%%a = neg %%a\n", 256, "yield %a"));
    INVALID("at most 256 instructions", try_repeated(body, "%%a = neg %%a\n", 257, "yield %a"));
}

TEST(a_damaged_image_is_refused)
{
    const char text[] = HEAD "%x: i32[4] = iota 0\nstore_block %p, %x, 1, 0, %n";
    npu_module *module;
    char *image, *listing;
    size_t size;

    OK(npu_module_assemble(text, strlen(text), (void **)&image, &size));
    for (size_t cut = 4; cut < size; cut++)
        INVALID("image is damaged", npu_module_load(image, cut, &module));
    INVALID("not a module's image", npu_module_disassemble(text, strlen(text), &listing));
    image[sizeof(struct npu_bc_header) + offsetof(struct npu_bc_register, type)] = NPU_HW_I64;
    INVALID("damaged: its first operand is not a ptr", npu_module_load(image, size, &module));
    image[offsetof(struct npu_bc_header, version)]++;
    FAILS(NPU_ERROR_NOT_SUPPORTED, "has the version 2", npu_module_load(image, size, &module));
}

/* Stored images hold these numbers. A new operation goes at the end. */
TEST(version_1_keeps_its_opcodes)
{
    uint64_t digest = 0;

    for (unsigned int opcode = 0; opcode <= NPU_BC_PRINT; opcode++)
        for (const char *at = npu_bc_operation(opcode)->name; *at; at++)
            digest = ref_mix(digest + *at + opcode);
    ck_assert_uint_eq(digest, 3540316488065133508);
    ck_assert_str_eq(npu_bc_suffix(NPU_BC_COMBINERS, NPU_BC_MOV), ".xchg");
}
