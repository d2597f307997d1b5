// SPDX-License-Identifier: MIT
/* A kernel's loads, stores and atomic operations, and what they may reach. */
#include <stdlib.h>

#include "kernel.h"

#define ELEMENTS 6000
#define BYTES    (ELEMENTS * 8)

/* A strided rectangle in a buffer, of which a box is wanted. */
struct view {
    struct tile shape;
    int origin, strides[4], low[4], high[4];
};

static struct view random_view(void)
{
    struct view view = {.shape.rank = (int)ref_between(1, 4)};
    int64_t dims[4];

    for (int d = 0; d < view.shape.rank; d++)
        dims[d] = view.shape.dims[d] =
            (int)ref_between(1, (int[]){0, 600, 20, 5, 3}[view.shape.rank]);

    struct ref_layout layout = ref_random_layout(view.shape.rank, dims, true);

    view.origin = (int)layout.origin;
    for (int d = 0; d < view.shape.rank; d++) {
        view.strides[d] = (int)layout.strides[d];
        view.low[d] = ref_between(0, 2) ? -1 : (int)ref_between(0, dims[d] / 2);
        view.high[d] = (int)dims[d] - (ref_between(0, 2) ? 0 : (int)ref_between(-1, dims[d] / 2));
    }
    return layout.length <= ELEMENTS ? view : random_view();
}

/* The element in the buffer, or -1 if it is not wanted. */
static int place_of(const struct view *view, int position)
{
    int place = view->origin;

    for (int d = view->shape.rank - 1; d >= 0; position /= view->shape.dims[d--]) {
        int index = position % view->shape.dims[d];

        if (index < view->low[d] || index >= view->high[d])
            return -1;
        place += index * view->strides[d];
    }
    return place;
}

enum way {
    AS_BLOCK,
    AS_RULE,
    WRITTEN_OUT, /* xor has no rule, so the pointers and the mask become dense */
    WAYS,
};

/* Declares %base, and %p and %m. Returns a block's further operands. */
static const char *describe(const struct view *view, unsigned int type, enum way way)
{
    static char operands[200];
    int length = 0;

    line("%%base: ptr = addptr %%memory, %d, %u", view->origin, npu_hw_type_size(type));
    line("%%o: %s = mov 0", tile_text(NPU_HW_I32, view->shape));
    line("%%m: %s = mov 1", tile_text(NPU_HW_BOOL, view->shape));
    for (int d = 0; d < view->shape.rank; d++) {
        length += sprintf(operands + length, ", %d, %d, %d", view->strides[d], view->low[d],
                          view->high[d]);
        line("%%i: %s = iota %d", tile_text(NPU_HW_I32, view->shape), d);
        line("%%c: %s = ge %%i, %d", tile_text(NPU_HW_BOOL, view->shape), view->low[d]);
        line("%%m = and %%m, %%c\n%%c = lt %%i, %d\n%%m = and %%c, %%m", view->high[d]);
        line("%%i = mul %%i, %d\n%%o = add %%o, %%i", view->strides[d]);
    }
    if (way == WRITTEN_OUT)
        line("%%o = xor %%o, 0\n%%m = xor %%m, 0");
    line("%%p: %s = addptr %%base, %%o, %u", tile_text(NPU_BC_PTR, view->shape),
         npu_hw_type_size(type));
    return operands;
}

static uint8_t *memory, *tiles, expected[BYTES];

static void begin(unsigned int type, const struct view *view)
{
    if (!memory) {
        memory = new_pinned_memory(BYTES);
        tiles = new_pinned_memory(3 * BYTES);
    }
    for (int i = 0; i < tile_count(view->shape); i++)
        if (place_of(view, i) >= 0)
            fill_varied(memory + place_of(view, i) * npu_hw_type_size(type), type, 1);
    memcpy(expected, memory, BYTES);
    fill_varied(tiles, type, tile_count(view->shape));
    begin_kernel("%memory: ptr, %tiles: ptr");
}

static void finish(void)
{
    npu_module *module = end_kernel();

    OK(RUN(module, 1, P(memory), P(tiles)));
    OK(npu_module_unload(module));
}

TEST_TYPES(a_load_gives_the_wanted_elements_and_the_other_value)
{
    for (int number = 0; number < WAYS * cases(8); number++) {
        struct view view = random_view();
        struct tile small = tile_shrink(view.shape);

        begin(type, &view);
        load_tile("other", type, small, "tiles", 0);

        const char *block = describe(&view, type, number % WAYS);

        if (number % WAYS == AS_BLOCK)
            line("%%r: %s = load_block %%base, %%other%s", tile_text(type, view.shape), block);
        else
            line("%%r: %s = load%s %%p, %%m, %%other", tile_text(type, view.shape),
                 number % 4 ? "" : ".volatile");
        store_tile("r", type, view.shape, "tiles", BYTES);
        finish();
        for (int i = 0; i < tile_count(view.shape); i++) {
            int place = place_of(&view, i);

            CHECK(get_bits(tiles + BYTES, type, i) ==
                      (place < 0 ? get_bits(tiles, type, tile_source(small, view.shape, i))
                                 : get_bits(memory, type, place)),
                  "%s, case %d: element %d is wrong", npu_bc_type_name(type), number, i);
        }
    }
}

TEST_TYPES(a_store_changes_only_the_wanted_elements_and_the_last_one_wins)
{
    for (int number = 0; number < WAYS * cases(8); number++) {
        struct view view = random_view();
        struct tile small = tile_shrink(view.shape);

        begin(type, &view);
        load_tile("small", type, small, "tiles", 0);
        line("%%v: %s = mov %%small", tile_text(type, view.shape));

        const char *block = describe(&view, type, number % WAYS);

        if (number % WAYS == AS_BLOCK)
            line("store_block %%base, %%v%s", block);
        else
            line("store %%p, %%small, %%m");
        finish();
        for (int i = 0; i < tile_count(view.shape); i++)
            if (place_of(&view, i) >= 0)
                set_bits(expected, type, place_of(&view, i),
                         get_bits(tiles, type, tile_source(small, view.shape, i)));
        CHECK(memcmp(memory, expected, BYTES) == 0, "%s, case %d", npu_bc_type_name(type), number);
    }
}

static bool is_same(unsigned int type, int64_t a, int64_t b)
{
    return a == b || (npu_hw_type_is_float(type) &&
                      ref_close(ref_load(&a, type, 0), ref_load(&b, type, 0), 0));
}

/* opcode is a combiner, or NPU_BC_CAS. */
static void check_atomic(unsigned int opcode, unsigned int type)
{
    const char *name = opcode == NPU_BC_MOV ? "xchg" : npu_bc_operation(opcode)->name;
    struct view view = random_view();
    int count = tile_count(view.shape);

    begin(type, &view);
    for (int i = 0; i < count; i++)
        set_bits(tiles + 2 * BYTES, type, i,
                 i % 3 && place_of(&view, i) >= 0 ? get_bits(memory, type, place_of(&view, i)) : 1);
    load_tile("v", type, view.shape, "tiles", 0);
    load_tile("e", type, view.shape, "tiles", 2 * BYTES);
    describe(&view, type, AS_RULE);
    line("%%r: %s = %s%s %%p, %s%%v, %%m", tile_text(type, view.shape),
         opcode == NPU_BC_CAS ? "" : "atomic.", name, opcode == NPU_BC_CAS ? "%e, " : "");
    store_tile("r", type, view.shape, "tiles", BYTES);
    finish();
    for (int i = 0; i < count; i++) {
        int place = place_of(&view, i);
        int64_t old = place < 0 ? 0 : get_bits(expected, type, place),
                new = get_bits(tiles, type, i);

        CHECK(is_same(type, get_bits(tiles + BYTES, type, i), old), "%s of %s: result %d is wrong",
              name, npu_bc_type_name(type), i);
        if (opcode == NPU_BC_CAS)
            new = old == get_bits(tiles + 2 * BYTES, type, i) ? new : old;
        else if (opcode != NPU_BC_MOV)
            new = combine_bits(opcode, type, old, new);
        if (place >= 0)
            set_bits(expected, type, place, new);
    }
    for (int i = 0; i < count; i++) {
        int place = place_of(&view, i);

        CHECK(place < 0 ||
                  is_same(type, get_bits(memory, type, place), get_bits(expected, type, place)),
              "%s of %s: element %d is wrong", name, npu_bc_type_name(type), i);
    }
}

TEST_TYPES(each_atomic_operation_takes_the_elements_in_turn)
{
    const unsigned int opcodes[] = {NPU_BC_ADD, NPU_BC_MIN, NPU_BC_MAX, NPU_BC_MINU, NPU_BC_MAXU,
                                    NPU_BC_AND, NPU_BC_OR,  NPU_BC_XOR, NPU_BC_MOV,  NPU_BC_CAS};

    for (size_t i = 0; i < cases(4) * COUNT_OF(opcodes); i++) {
        unsigned int opcode = opcodes[i % COUNT_OF(opcodes)];

        if (npu_bc_is_in(type,
                         npu_bc_operation(opcode)->types & npu_bc_operation(NPU_BC_CAS)->types))
            check_atomic(opcode, type);
    }
}

TEST(a_loaded_tile_keeps_its_value_when_its_memory_is_overwritten)
{
    int32_t *words = new_pinned_memory(4096);

    for (int i = 0; i < 200; i++)
        words[i] = i;
    begin_kernel("%x: ptr");
    for (int k = 0; k < 20; k++)
        line("%%p: ptr = addptr %%x, %d, 40\n%%v%d: i32[10] = load_block %%p, 0, 1, 0, 10", k, k);
    for (int k = 0; k < 20; k++)
        line("%%p = addptr %%x, %d, 40\nstore_block %%p, %%v%d, 1, 0, 10", 19 - k, k);
    OK(RUN(end_kernel(), 1, P(words)));
    for (int i = 0; i < 200; i++)
        ck_assert_int_eq(words[i], (19 - i / 10) * 10 + i % 10);
}

/* Copies 128 words for each instance, after moving both pointers. */
static npu_module *new_copier(bool is_strided)
{
    begin_kernel("%skip: i64, %from: ptr, %lead: i64, %to: ptr");
    line("%%id: i32 = program_id 0\n%%id = mul %%id, 128\n%%i: i32[128] = iota 0\n%%i = add %%i, "
         "%%id");
    line("%%i = %s %%i, 0", is_strided ? "add" : "xor");
    line("%%p: ptr[128] = addptr %%from, %%i, 4\n%%p = addptr %%p, %%skip, 1");
    line("loc \"dir/copy.py\", 12\n%%v: f32[128] = load %%p\nloc \"dir/copy.py\", 13");
    line("%%p = addptr %%to, %%i, 4\n%%p = addptr %%p, %%lead, 1\nstore %%p, %%v");
    return end_kernel();
}

TEST_LOOP(an_access_outside_the_allocation_faults_even_inside_the_next_block, 2)
{
    npu_stream *stream = new_stream(0);
    char *first = new_block(stream, 1024), *second = new_block(stream, 1024);
    char *odd = new_block(stream, 1020), *large = new_block(stream, 4 * MIB);
    npu_module *copy = new_copier(_i);

    OK(npu_stream_synchronize(stream));
    ck_assert_ptr_eq(second, first + 1024);
    write_device_pattern(first, 1024, 1);
    OK(RUN(copy, 2, N(0), P(first), N(0), P(second)));
    ck_assert(has_device_pattern(second, 1024, 1));

    FAULTS("kernel test, dir/copy.py:12, program (1, 0, 0): a load of 4 bytes at offset 1024 of "
           "argument 1 (from) is outside its allocation, which has the offsets 0 to 1023",
           RUN(copy, 2, N(4), P(first), N(0), P(second)));
    FAULTS("copy.py:13, program (0, 0, 0): a store of 4 bytes at offset -12 of argument 3 (to) is "
           "outside its allocation, which has the offsets -8 to 1015",
           RUN(copy, 1, N(0), P(first), N(-12), P(second + 8)));
    ck_assert(has_device_pattern(first, 1024, 1));
    FAULTS("at offset 1020 of argument 3", RUN(copy, 2, N(0), P(first), N(0), P(odd)));
    FAULTS("offset 72057594037927936 of", RUN(copy, 1, N(1LL << 56), P(first), N(0), P(odd)));
    FAULTS("at offset 2 of argument 1 (from) is not aligned",
           RUN(copy, 1, N(2), P(first), N(0), P(odd)));
    FAULTS("(from) has no memory: the argument is NULL", RUN(copy, 1, N(0), P(NULL), N(0), P(odd)));
    /* Whatever the threads do, the lowest instance at fault is the one that is named. */
    FAULTS("program (8000, 0, 0)", RUN(copy, 100000, N(192 * 512), P(large), N(0), P(large)));
    OK(RUN(copy, 1, N(-512), P(odd + 1020), N(0), P(second)));

    INVALID("argument 1 (from) of test: ", RUN(copy, 1, N(0), P(&stream), N(0), P(odd)));
    INVALID("has no peer access", RUN(copy, 1, N(0), P(new_device_memory(1, 512)), N(0), P(odd)));
    OK(npu_pool_free(large));
    INVALID("is not in device, pinned or registered memory",
            RUN(copy, 1, N(0), P(large), N(0), P(odd)));
}

TEST(a_masked_element_may_point_anywhere_and_a_choice_has_both_origins)
{
    const char *code =
        "%i: i64[8] = iota 0\n%odd: i1[8] = cast %i\n%p: ptr[8] = select %odd, %a, %b\n"
        "%p = addptr %p, %i, 4\n%m: i1[8] = lt %i, %n\n%v: i32[8] = cast %i\n"
        "%old: i32[8] = atomic.xchg %p, %v, %m";
    int32_t *a = new_pinned_memory(16), *b = new_pinned_memory(20);
    npu_module *module = new_kernel("%a: ptr, %b: ptr, %n: i64", code);

    OK(RUN(module, 1, P(a), P(b), N(5)));
    ck_assert_mem_eq(a, ((int32_t[]){0, 1, 0, 3}), 16);
    ck_assert_mem_eq(b, ((int32_t[]){0, 0, 2, 0, 4}), 20);
    OK(RUN(module, 1, P(NULL), P(NULL), N(0)));
    FAULTS("an atomic operation of 4 bytes at offset 20 of argument 0 (a)",
           RUN(module, 1, P(a), P(b), N(6)));
}

TEST(pointers_can_be_loaded_from_memory)
{
    const char *code =
        "%id: i32 = program_id 0\n%at: ptr = addptr %table, %id, 16\n%from: ptr = load %at\n"
        "%at = addptr %at, 1, 8\n%number: i64 = load %at\n%to: ptr = bitcast %number\n"
        "%v: i64[100, 1000] = load_block %from, 0, 1000, 0, 100, 1, 0, 1000\n"
        "store_block %to, %v, 1000, 0, 100, 1, 0, 1000";
    npu_module *module = new_kernel("%table: ptr", code);
    const size_t size = 800000;
    char *device = new_device_memory(0, 8 * size), *pinned = new_pinned_memory(size);
    char *(*table)[2] = new_pinned_memory(sizeof(char *[4][2]));

    for (int i = 0; i < 4; i++) {
        table[i][0] = device + i * size;
        table[i][1] = i ? device + (4 + i) * size : pinned;
        write_device_pattern(table[i][0], size, i);
    }
    OK(RUN(module, 4, P(table)));
    for (int i = 0; i < 4; i++)
        ck_assert(has_device_pattern(table[i][1], size, i));

    table[2][1] = NULL;
    FAULTS(
        "program (2, 0, 0): a store of 8 bytes at address 0x0, which came from no argument, is not "
        "in writable memory",
        RUN(module, 4, P(table)));
    OK(npu_memory_free(device));
    FAULTS("is not in mapped memory", RUN(module, 1, P(table)));
}

static void keep_text(const char *text, void *to)
{
    snprintf(to, 1000, "%s", text);
}

/* What a launch of four instances reports, or "". */
static const char *race_of(npu_module *module, const npu_argument *arguments, size_t count)
{
    static char report[1000];
    npu_launch_options options = NPU_LAUNCH_OPTIONS_INIT;
    npu_stream *stream = new_stream(0);

    options.on_race = keep_text;
    options.user = report;
    report[0] = 0;
    OK(npu_module_launch(module, stream, GRID(4), arguments, count, &options));
    OK(npu_stream_synchronize(stream));
    return report;
}

TEST(two_instances_that_store_to_one_address_can_be_found)
{
    const char *code =
        "%id: i32 = program_id 0\njump_unless %locks, free\natomic.add %x, 0:i32\nfree:\n"
        "%odd: i1 = cast %id\n%p: ptr = select %odd, %y, %x\n%at: i32 = mul %id, %step\n"
        "%p = addptr %p, %at, 2\n%id = mul %id, %scale\n%v: i16[8] = cast %id\n"
        "loc \"k.py\", 7\nstore_block %p, %v, 1, 0, 8";
    npu_module *module = new_kernel("%x: ptr, %y: ptr, %step: i32, %scale: i32, %locks: i1", code);
    int16_t *x = new_pinned_memory(256), *y = new_pinned_memory(256);

    ck_assert_str_eq(race_of(module, ARGUMENTS(P(x), P(x), N(8), N(1), N(0))), "");
    ck_assert_int_eq(x[31], 3);
    ck_assert_str_eq(
        race_of(module, ARGUMENTS(P(x), P(x), N(7), N(1), N(0))),
        "kernel test, k.py:7: programs (0, 0, 0) and (1, 0, 0) store different values at "
        "offset 14 of argument 1 (y), with no atomic operation between them");
    ck_assert(
        strstr(race_of(module, ARGUMENTS(P(x + 2), P(x + 1), N(8), N(1), N(0))), "offset 16 of"));
    ck_assert_str_eq(race_of(module, ARGUMENTS(P(x), P(y), N(4), N(1), N(0))), "");
    ck_assert_str_eq(race_of(module, ARGUMENTS(P(x), P(x), N(0), N(0), N(0))), "");
    ck_assert_str_eq(race_of(module, ARGUMENTS(P(x), P(x), N(0), N(1), N(1))), "");
}
