// SPDX-License-Identifier: MIT
/* How a launch's instances run, and how a launch gets on with the rest of the runtime. */
#include <stdlib.h>
#include <unistd.h>

#include "kernel.h"

#define INCREMENT "%v: i64 = load %x\n%v = add %v, 1\nstore %x, %v"

TEST(every_point_of_the_grid_runs_once)
{
    const char *code =
        "%x: i32 = program_id 0\n%y: i32 = program_id 1\n%z: i32 = program_id 2\n"
        "%nx: i32 = program_count 0\n%ny: i32 = program_count 1\n%nz: i32 = program_count 2\n"
        "%at: i32 = mul %z, %ny\n%at = add %at, %y\n%at = mul %at, %nx\n%at = add %at, %x\n"
        "%skip: i1 = eq %at, 77\njump_unless %skip, go\nreturn\ngo:\n"
        "%p: ptr = addptr %out, %at, 4\n%v: i32 = load %p\n%v = add %v, %nz\nstore %p, %v";
    npu_module *module = new_kernel("%out: ptr", code);
    int32_t *counts = new_pinned_memory(sizeof(int32_t[301 * 7 * 5]));
    npu_stream *stream = new_stream(0);

    OK(npu_module_launch(module, stream, (uint32_t[]){301, 7, 5}, ARGUMENTS(P(counts)), NULL));
    OK(npu_module_launch(module, stream, (uint32_t[]){301, 0, 5}, ARGUMENTS(P(counts)), NULL));
    OK(npu_stream_synchronize(stream));
    for (int i = 0; i < 301 * 7 * 5; i++)
        CHECK(counts[i] == (i == 77 ? 0 : 5), "instance %d left %d", i, counts[i]);

    FAILS(NPU_ERROR_LIMIT, "the grid (2147483648, 1, 1)", RUN(module, 1U << 31, P(counts)));
    FAILS(NPU_ERROR_LIMIT, "281474976710656 instances",
          npu_module_launch(module, stream, (uint32_t[]){1 << 30, 1 << 30, 1 << 30},
                            ARGUMENTS(P(counts)), NULL));
    INVALID("count is 2, and test has 1 parameters", RUN(module, 1, P(counts), N(1)));
    INVALID("grid is NULL", npu_module_launch(module, stream, NULL, ARGUMENTS(P(counts)), NULL));
    OK(npu_module_unload(module));
    INVALID("module is not valid", RUN(module, 1, P(counts)));
    INVALID("module is not valid", npu_module_unload(module));
    OK(npu_module_unload(NULL));
}

TEST(a_kernel_can_have_the_most_parameters)
{
    static npu_argument arguments[192];
    int64_t *words = new_pinned_memory(64 * 8);
    char parameters[4000], *at = parameters;

    for (int i = 0; i < 192; i++) {
        at += sprintf(at, "%s%%a%d: %s", i ? ", " : "", i, i % 3 ? "i64" : "ptr");
        arguments[i] = i % 3 ? N(i) : P(words + i / 3);
    }
    begin_kernel(parameters);
    for (int i = 0; i < 192; i += 3)
        line("store %%a%d, %%a%d", i, i + 2);
    OK(run_kernel(end_kernel(), 1, arguments, 192));
    for (int i = 0; i < 64; i++)
        ck_assert_int_eq(words[i], 3 * i + 2);
}

/* Instances of very different lengths add floats of very different sizes, and draw tickets. */
static uint64_t digest_of_atomics(void)
{
    const char *code =
        "%id: i32 = program_id 0\n%n: i32 = mul %id, 7919\n%n = rem %n, 61\n%i: i32[1024] = iota "
        "0\n"
        "%x: f32[1024] = cast %i\nagain:\n%x = sin %x\n%n = sub %n, 1\n%more: i1 = gt %n, 0\n"
        "jump_if %more, again\n%size: f32 = cast %id\n%x = mul %x, %size\n%i = rem %i, 16\n"
        "%p: ptr[1024] = addptr %sums, %i, 4\natomic.add %p, %x\n%q: ptr = addptr %sums, 16, 4\n"
        "%ticket: i32 = atomic.add %q, 1\n%q = addptr %q, 1, 4\n%q = addptr %q, %ticket, 4\nstore "
        "%q, %id";
    uint32_t *words = new_pinned_memory(sizeof(uint32_t[17 + 300]));
    uint64_t digest = 0;

    OK(RUN(new_kernel("%sums: ptr", code), 300, P(words)));
    ck_assert_uint_eq(words[16], 300);
    for (int i = 0; i < 17 + 300; i++)
        digest = ref_mix(digest + words[i]);
    return digest;
}

static void send_digest(struct peer parent)
{
    char threads[2];

    receive_bytes(parent, threads, 2);
    setenv("NPU_THREADS", threads, 1);
    send_bytes(parent, &(uint64_t){digest_of_atomics()}, 8);
}

TEST(atomics_have_the_same_order_in_every_run_and_for_any_threads)
{
    struct peer peers[] = {start_peer(send_digest), start_peer(send_digest)};
    uint64_t digest = digest_of_atomics(), other;

    ck_assert_uint_eq(digest_of_atomics(), digest);
    for (int i = 0; i < 2; i++) {
        send_bytes(peers[i], i ? "5" : "1", 2);
        receive_bytes(peers[i], &other, 8);
        join_peer(peers[i]);
        ck_assert_uint_eq(other, digest);
    }
}

TEST(a_spin_lock_guards_a_long_section)
{
    const char *code =
        "%lock: ptr = addptr %x, 1, 8\nspin:\n%old: i32 = cas %lock, 0, 1\n"
        "%taken: i1 = ne %old, 0\njump_if %taken, spin\n%v: i64 = load %x\n%n: i32 = mov %work\n"
        "busy:\n%n = sub %n, 1\n%more: i1 = gt %n, 0\njump_if %more, busy\n"
        "%v = add %v, 1\nstore %x, %v\natomic.xchg %lock, 0:i32";
    npu_module *module = new_kernel("%x: ptr, %work: i32", code);
    int64_t *x = new_pinned_memory(16);

    OK(RUN(module, 5000, P(x), N(1)));
    OK(RUN(module, 100, P(x), N(20000)));
    ck_assert_int_eq(*x, 5100);
}

/* Each waits for the next one, so all must be under way at once, and they end backwards. */
TEST_LOOP(an_instance_can_wait_for_a_later_one, 2)
{
    const uint32_t count = _i ? 600 : 12;
    int32_t *flags = new_pinned_memory((count + 1) * sizeof(*flags));

    flags[count] = 1;
    begin_kernel("%flags: ptr");
    line("%%id: i32 = program_id 0\n%%own: ptr = addptr %%flags, %%id, 4\n%%next: ptr = addptr "
         "%%own, 1, 4");
    line("spin:\n%%v: i32 = load%s %%next\n%%idle: i1 = eq %%v, 0\njump_if %%idle, spin",
         _i ? ".volatile" : "");
    line("%%v = add %%v, 1\nstore %%own, %%v");
    OK(RUN(end_kernel(), count, P(flags)));
    ck_assert_int_eq(flags[0], count + 1);
}

TEST(an_endless_kernel_yields_and_can_be_dropped)
{
    const char *const loops[] = {"again:\njump again", "again:\natomic.add %x, 0:i64\njump again"};
    npu_module *increment = new_kernel("%x: ptr", INCREMENT);
    int64_t *x = new_pinned_memory(8);
    npu_stream *high = new_stream(0), *low;

    OK(npu_stream_create(0, NPU_PRIORITY_LOW, &low));
    for (int i = 0; i < 2; i++) {
        npu_module *endless = new_kernel("%x: ptr", loops[i]);

        OK(npu_module_launch(endless, low, GRID(3), ARGUMENTS(P(x)), NULL));
        ck_assert(stays_busy(low));
        OK(npu_module_launch(increment, high, GRID(1), ARGUMENTS(P(x)), NULL));
        OK(npu_stream_synchronize(high));
        ck_assert_int_eq(*x, i + 1);
        NOT_READY(npu_stream_query(low));
        OK(npu_device_reset(0));
        OK(npu_module_unload(endless));
    }
}

TEST(a_kernel_can_wait_for_the_host_while_it_holds_a_tile)
{
    const char *code =
        "%v: i64[4] = load_block %x, 0, 1, 0, 4\nstore %flag, 1:i64\nspin:\n"
        "%go: i64 = load.volatile %flag\n%idle: i1 = eq %go, 1\njump_if %idle, spin\n"
        "%v = add %v, %go\nstore_block %x, %v, 1, 0, 4";
    int64_t *x = new_pinned_memory(32);
    _Atomic int64_t *flag = new_pinned_memory(8);
    npu_stream *stream = new_stream(0);

    x[3] = 5;
    OK(npu_module_launch(new_kernel("%x: ptr, %flag: ptr", code), stream, GRID(1),
                         ARGUMENTS(P(x), P((void *)flag)), NULL));
    while (!*flag)
        usleep(1000);
    x[3] = 100;
    *flag = 2;
    OK(npu_stream_synchronize(stream));
    ck_assert_int_eq(x[3], 7);
}

TEST(a_graph_keeps_its_module_and_can_be_moved)
{
    npu_module *module =
        new_kernel("%x: ptr, %skip: i32", "%p: ptr = addptr %x, %skip, 8\n%v: i64 = load %p\n"
                                          "%v = add %v, 1\nstore %p, %v");
    int64_t *x = new_pinned_memory(4096), *elsewhere = new_pinned_memory(32);
    npu_stream *stream = new_stream(0);
    npu_graph *graphs[2];
    const char *name;

    for (int i = 0; i < 2; i++) {
        OK(npu_graph_begin_capture(stream, NULL));
        OK(npu_module_launch(module, stream, GRID(1), ARGUMENTS(P(x + 101), N(i)), NULL));
        OK(npu_module_launch(module, stream, GRID(1), ARGUMENTS(P(x + 101), N(-1)), NULL));
        OK(npu_graph_end_capture(stream, &graphs[i]));
    }
    OK(npu_module_unload(module));
    OK(npu_graph_get_node_name(graphs[0], 0, &name));
    ck_assert_str_eq(name, "test");
    for (int i = 0; i < 2; i++) {
        OK(npu_graph_launch(graphs[i], stream));
        OK(npu_graph_set_movable(graphs[i], &(npu_graph_buffer){x + 100, 16}, 1));
    }
    OK(npu_graph_launch_moved(graphs[0], stream, (void *[]){elsewhere}, 1));
    OK(npu_stream_synchronize(stream));
    ck_assert_mem_eq(x + 100, ((int64_t[]){2, 1, 1}), 24);
    ck_assert_mem_eq(elsewhere, ((int64_t[]){1, 1, 0}), 24);

    /* On a slow host the fault comes before the launch has returned. */
    npu_status launched = npu_graph_launch_moved(graphs[1], stream, (void *[]){elsewhere}, 1);

    FAULTS("which has the offsets -8 to 7", launched ? launched : npu_stream_synchronize(stream));
    OK(npu_graph_destroy(graphs[0]));
    OK(npu_graph_destroy(graphs[1]));
}

static void keep_engine(const npu_trace_record *record, void *engine)
{
    if (strcmp(record->name, "test") == 0)
        *(const char **)engine = record->engine;
}

TEST(a_module_runs_on_any_device_and_shows_in_traces)
{
    npu_module *module = new_kernel("%x: ptr", INCREMENT);
    int64_t *x = new_pinned_memory(8);
    npu_stream *other = new_stream(1);
    npu_subscriber *subscriber;
    const char *engine = "";

    OK(RUN(module, 1, P(x)));
    OK(npu_trace_subscribe(NPU_TRACE_DEVICE, keep_engine, &engine, &subscriber));
    OK(npu_stream_delay(other, 20 * MS));
    OK(npu_module_launch(module, other, GRID(1), ARGUMENTS(P(x)), NULL));
    OK(npu_module_unload(module));
    ck_assert_int_eq(*x, 2);
    OK(npu_trace_unsubscribe(subscriber));
    ck_assert_str_eq(engine, "programmable");
}

TEST(each_device_reports_its_own_fault)
{
    npu_module *module =
        new_kernel("%x: ptr, %at: i32", "%p: ptr = addptr %x, %at, 8\nstore %p, %at");
    npu_stream *streams[] = {new_stream(0), new_stream(1)};

    /* Both fault before either is asked, unless this thread is so slow that a launch notices. */
    for (int i = 0; i < 2; i++) {
        npu_argument arguments[] = {P(new_pinned_memory(8)), N(i + 1)};

        OK(npu_stream_delay(streams[i], 50 * MS));

        npu_status status = npu_module_launch(module, streams[i], GRID(1), arguments, 2, NULL);

        ck_assert(status == NPU_OK || status == NPU_ERROR_DEVICE_FAULT);
    }
    usleep(150000);
    FAILS(NPU_ERROR_DEVICE_FAULT, "at offset 16 of", npu_stream_synchronize(streams[1]));
    FAILS(NPU_ERROR_DEVICE_FAULT, "at offset 8 of", npu_stream_synchronize(streams[0]));
}

TEST_LOOP(a_long_report_is_cut_between_characters, 2)
{
    char text[1001] = "";

    for (int i = 0; i < 500; i++)
        strcpy(text + 2 * i, "\u00e9");
    begin_kernel("%n: i32");
    line("loc \"%s%s\", 1\nassert 0, \"%s\"", text, _i ? "x" : "", text);
    FAILS(NPU_ERROR_DEVICE_FAULT, "kernel test, ...\u00e9", RUN(end_kernel(), 1, N(0)));
    ck_assert_str_eq(strchr(npu_last_error(), 0) - strlen("\u00e9..."), "\u00e9...");
}

TEST(the_driver_accounts_for_the_engine)
{
    uint64_t busy_ns = 0;

    if (on_sim())
        SKIP("there is no driver");
    OK(RUN(new_kernel("%x: ptr", INCREMENT), 1, P(new_pinned_memory(8))));
    for (int fd = 0; fd < 100; fd++) {
        const char key[] = "drm-engine-programmable:";
        char text[200];

        snprintf(text, sizeof(text), "/proc/self/fdinfo/%d", fd);

        FILE *file = fopen(text, "r");

        while (file && fgets(text, sizeof(text), file))
            if (strncmp(text, key, strlen(key)) == 0)
                busy_ns += strtoull(text + strlen(key), NULL, 10);
        if (file)
            fclose(file);
    }
    ck_assert_uint_gt(busy_ns, 0);
}

static char printed[1000];
static size_t printed_length;

/* Keeps the end of what has been printed. */
static void keep_printed(const char *text, void *user)
{
    size_t length = strlen(text);

    ck_assert_ptr_eq(user, printed);
    printed_length += length;
    if (length < sizeof(printed) - strlen(printed))
        memcpy(strchr(printed, 0), text, length + 1);
    else
        snprintf(printed, sizeof(printed), "%s", text + length - 100);
}

static npu_status launch_printing(npu_module *module, npu_stream *stream, uint32_t instances,
                                  int64_t n)
{
    npu_launch_options options = NPU_LAUNCH_OPTIONS_INIT;

    options.on_print = keep_printed;
    options.user = printed;
    return npu_module_launch(module, stream, GRID(instances), ARGUMENTS(N(n)), &options);
}

TEST(print_shows_each_element_in_each_notation)
{
    const char *code = "%i: i32[2, 1] = iota 0\n%x: f16[2, 1] = cast %i\nprint %x, \" %s\\t\"\n"
                       "print %n, \" \"\nprint.u %n, \" \"\nprint.x 1:f32, \" \"\nprint 1:i1, \" "
                       "\"\nprint \" end\"";
    npu_stream *stream = new_stream(0);

    OK(launch_printing(new_kernel("%n: i8", code), stream, 1, -3));
    OK(npu_stream_synchronize(stream));
    ck_assert_str_eq(
        printed, "pid (0, 0, 0) idx (0, 0) %s\t0.000000\npid (0, 0, 0) idx (1, 0) %s\t1.000000\n"
                 "pid (0, 0, 0) idx () -3\npid (0, 0, 0) idx () 253\n"
                 "pid (0, 0, 0) idx () 0x3f800000\npid (0, 0, 0) idx () 1\npid (0, 0, 0) end\n");
}

TEST(printed_lines_keep_their_order_in_graphs_and_before_a_fault)
{
    const char *code = "print %n, \" \"\n%i: i32[2, 3] = iota 1\n%ok: i1[2, 3] = lt %i, %n\n"
                       "loc \"k.py\", 9\nassert %ok, \"100% of \\\"n\\\"\"";
    npu_module *module = new_kernel("%n: i32", code);
    npu_stream *stream = new_stream(0);
    npu_graph *graph;

    OK(npu_graph_begin_capture(stream, NULL));
    OK(launch_printing(module, stream, 1, 4));
    OK(npu_graph_end_capture(stream, &graph));
    OK(launch_printing(module, stream, 2, 3));
    OK(npu_graph_launch(graph, stream));
    OK(npu_graph_launch(graph, stream));
    OK(npu_graph_destroy(graph));
    OK(npu_stream_synchronize(stream));

    npu_status status = launch_printing(module, stream, 9, 2);

    FAULTS("k.py:9, program (0, 0, 0): an assertion failed at index (0, 2): 100% of \"n\"",
           status == NPU_OK ? npu_stream_synchronize(stream) : status);
    ck_assert_str_eq(printed,
                     "pid (0, 0, 0) idx () 3\npid (1, 0, 0) idx () 3\npid (0, 0, 0) idx () 4\n"
                     "pid (0, 0, 0) idx () 4\npid (0, 0, 0) idx () 2\n");
}

TEST(too_many_lines_are_counted)
{
    npu_stream *stream = new_stream(0);

    OK(launch_printing(new_kernel("%n: i32", "%x: i32[100000] = mov %n\nprint %x, \" ab \""),
                       stream, 3, 7));
    OK(npu_stream_synchronize(stream));
    /* Each line has 31 bytes. */
    ck_assert_ptr_nonnull(strstr(printed, "pid (1, 0, 0) idx ("));
    ck_assert_ptr_nonnull(strstr(printed, " ab 7\n[164700 more lines were dropped]\n"));
    ck_assert_uint_eq(printed_length, 135300 * 31 + strlen("[164700 more lines were dropped]\n"));
}

static bool interrupt_at_once(void)
{
    return true;
}

TEST(printing_launches_behind_an_endless_one_can_be_interrupted)
{
    npu_module *module = new_kernel("%n: i32", "print %n, \" \"\nagain:\njump again");
    npu_stream *stream = new_stream(0);
    npu_status status;

    OK(launch_printing(module, stream, 1, 1));
    ck_assert(stays_busy(stream));
    npu_set_interrupt_handler(interrupt_at_once);
    while ((status = launch_printing(module, stream, 1, 2)) == NPU_OK)
        ;
    ck_assert_int_eq(status, NPU_ERROR_INTERRUPTED);
    OK(npu_device_reset(0));
    ck_assert_str_eq(printed, "pid (0, 0, 0) idx () 1\n");
}

TEST(lines_go_to_stdout_by_default)
{
    FILE *file = tmpfile();
    char text[64] = "";

    dup2(fileno(file), STDOUT_FILENO);
    OK(RUN(new_kernel("%n: i32", "print %n, \" n: \""), 1, N(42)));
    ck_assert_int_gt(pread(fileno(file), text, sizeof(text) - 1, 0), 0);
    ck_assert_str_eq(text, "pid (0, 0, 0) idx () n: 42\n");
}
