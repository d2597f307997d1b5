// SPDX-License-Identifier: MIT
#include <dirent.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common.h"

static npu_device_properties properties_of(int device)
{
    npu_device_properties properties = NPU_DEVICE_PROPERTIES_INIT;

    OK(npu_device_get_properties(device, &properties));
    return properties;
}

TEST(properties_describe_the_device)
{
    npu_device_properties first = properties_of(0), second = properties_of(1);
    int count;

    OK(npu_device_count(&count));
    ck_assert_int_eq(count, 2);
    ck_assert_str_eq(first.backend, on_sim() ? "sim" : "drm");
    ck_assert_int_eq(strstr(first.name, "in-process") != NULL, on_sim());
    ck_assert_int_eq(access(first.node, R_OK | W_OK) == 0, !on_sim());
    ck_assert_str_eq(first.firmware, npu_version());
    ck_assert_mem_ne(first.uuid, second.uuid, sizeof(first.uuid));
    ck_assert_uint_eq(first.memory_size, 4096 * MIB);
    ck_assert_uint_eq(second.index, 1);
    ck_assert_uint_ge(first.compute_units, 1);
    ck_assert_uint_eq(first.max_streams, NPU_MAX_STREAMS);
    ck_assert_int_eq(first.submit_mode, is_fenced() ? NPU_SUBMIT_FENCED : NPU_SUBMIT_DIRECT);

    OK(npu_device_check(0));
    second = properties_of(0);
    ck_assert_mem_eq(&first, &second, sizeof(first));
}

TEST(structs_of_a_later_release_are_accepted)
{
    struct {
        npu_device_properties known;
        uint64_t later;
    } result = {.known.struct_size = sizeof(result), .later = 7};
    struct {
        npu_injection known;
        uint64_t later;
    } input = {.known.struct_size = sizeof(input)};

    OK(npu_device_get_properties(0, &result.known));
    ck_assert_uint_eq(result.known.struct_size, sizeof(result));
    ck_assert_uint_eq(result.later, 0);
    OK(npu_inject(0, &input.known));
    input.later = 1;
    INVALID("does not know", npu_inject(0, &input.known));
}

TEST(visible_devices_are_chosen_and_ordered)
{
    static const struct {
        const char *text;
        int count;
    } good[] = {{"", 0}, {"-1", 0}, {"1", 1}, {" 1, 0\r", 2}};
    int count;

    setenv("NPU_VISIBLE_DEVICES", "0,x", 1);
    INVALID("\"x\"", npu_device_count(&count));
    setenv("NPU_VISIBLE_DEVICES", "2", 1);
    INVALID("none of the 2 devices", npu_device_count(&count));
    setenv("NPU_VISIBLE_DEVICES", "1,1", 1);
    INVALID("twice", npu_device_count(&count));
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        setenv("NPU_VISIBLE_DEVICES", good[i].text, 1);
        OK(npu_device_count(&count));
        ck_assert_int_eq(count, good[i].count);
        FAILS(NPU_ERROR_NO_DEVICE, "device is", npu_device_synchronize(count));
    }
    ck_assert_uint_eq(properties_of(0).index, 1);
    ck_assert_uint_eq(properties_of(1).index, 0);
    check_device_works(0);
}

TEST(bad_settings_are_named)
{
    static const char *const names[] = {"NPU_BACKEND", "NPU_SUBMIT", "NPU_STRESS",
                                        "NPU_LAUNCH_BLOCKING", "NPU_INJECT"};

    setenv("NPU_BACKEND", "SIM", 1);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        setenv(names[i], "maybe", 1);
        INVALID(names[i], npu_device_synchronize(0));
        setenv(names[i], i ? "" : "Sim", 1);
    }
    setenv("NPU_THREADS", "0", 1);
    INVALID("NPU_THREADS", npu_device_synchronize(0));
    setenv("NPU_THREADS", "3", 1);
    setenv("NPU_SUBMIT", "fenced", 1);
    FAILS(NPU_ERROR_NOT_SUPPORTED, "needs the kernel driver", npu_device_synchronize(0));
    unsetenv("NPU_SUBMIT");
    setenv("NPU_FIRMWARE", "/etc/passwd", 1);
    FAILS(NPU_ERROR_NO_DEVICE, "not an NPU firmware image", npu_device_synchronize(0));
    unsetenv("NPU_FIRMWARE");
    setenv("NPU_SIM_DEVICES", "3", 1);
    setenv("NPU_SIM_MEMORY", "64", 1);
    ck_assert_uint_eq(properties_of(2).memory_size, 64 * MIB);
    ck_assert_uint_eq(properties_of(2).compute_units, 3);
}

TEST(a_limit_on_address_space_is_named_with_its_remedy)
{
    const struct rlimit limit = {2048 * MIB, 2048 * MIB};
    void *pointer;

    if (is_sanitized())
        SKIP("the sanitizers reserve more address space than the limit");
    setenv("NPU_BACKEND", "sim", 1);
    setenv("NPU_THREADS", "2", 1);
    unsetenv("NPU_SUBMIT");
    ck_assert_int_eq(setrlimit(RLIMIT_AS, &limit), 0);
    FAILS(NPU_ERROR_OUT_OF_MEMORY, "NPU_SIM_MEMORY", npu_device_check(0));
    ck_assert_ptr_nonnull(strstr(npu_last_error(), "ulimit -v, which allows 2048 MiB"));
    setenv("NPU_SIM_MEMORY", "64", 1);
    check_device_works(0);
    FAILS(NPU_ERROR_OUT_OF_MEMORY, "ulimit -v", npu_memory_alloc_host(2048 * MIB, 0, &pointer));
}

TEST(the_back_end_follows_the_machine)
{
    bool has_device = access("/dev/accel/accel0", F_OK) == 0;

    unsetenv("NPU_BACKEND");
    ck_assert_str_eq(properties_of(0).backend, has_device ? "drm" : "sim");
}

static int count_threads(void)
{
    DIR *folder = opendir("/proc/self/task");
    int count = 0;

    ck_assert_ptr_nonnull(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void use_device(struct peer parent)
{
    (void)parent;
    ck_assert(!npu_is_forked());
    check_device_works(0);
}

TEST(counting_and_describing_initialise_nothing)
{
    int descriptors = count_descriptors(), threads = count_threads(), count;
    npu_pointer_info info = NPU_POINTER_INFO_INIT;
    bool can;

    OK(npu_device_count(&count));
    OK(npu_memory_query(&count, &info));
    OK(npu_device_can_access_peer(0, 1, &can));
    ck_assert(can && properties_of(1).name[0] && !npu_device_is_open(1));
    ck_assert(!npu_device_is_open(0));
    ck_assert_int_eq(count_descriptors(), descriptors);
    ck_assert_int_eq(count_threads(), threads);
    join_peer(start_peer(use_device));
}

static npu_stream *inherited_stream;
static void *inherited_block;

static void try_device(struct peer parent)
{
    void *pointer;
    int count;

    (void)parent;
    ck_assert(npu_is_forked());
    OK(npu_device_count(&count));
    FAILS(NPU_ERROR_FORKED, "forked", npu_memory_alloc(1, 1, &pointer));
    FAILS(NPU_ERROR_FORKED, "forked", npu_fill_async(inherited_stream, inherited_block, 0, 1, 1));
    FAILS(NPU_ERROR_FORKED, "forked", npu_pool_free(inherited_block));
    FAILS(NPU_ERROR_FORKED, "forked", npu_stream_destroy(inherited_stream));
}

TEST(the_child_of_an_initialised_parent_is_told)
{
    inherited_stream = new_stream(0);
    inherited_block = new_block(inherited_stream, 8);
    OK(npu_fill_async(inherited_stream, inherited_block, 5, 8, 1));
    join_peer(start_peer(try_device));
    ck_assert_uint_eq(read_word(inherited_block), 5);
}

static struct {
    npu_stream *stream;
    npu_event *event;
    npu_graph *graph;
    npu_pool *pool;
    void *block;
    void *pinned;
    int order;
} leftovers;

static void destroy_leftover(int which)
{
    switch (which) {
    case 0:
        OK(npu_stream_destroy(leftovers.stream));
        break;
    case 1:
        OK(npu_pool_destroy(leftovers.pool));
        break;
    case 2:
        OK(npu_graph_destroy(leftovers.graph));
        break;
    case 3:
        OK(npu_event_destroy(leftovers.event));
        break;
    case 4:
        OK(npu_pool_free(leftovers.block));
        break;
    default:
        OK(npu_memory_free(leftovers.pinned));
    }
}

static void destroy_from_atexit(void)
{
    for (int i = 0; i < 3; i++)
        destroy_leftover((leftovers.order + (leftovers.order % 2 ? i : 6 - i)) % 6);
}

__attribute__((destructor)) static void destroy_from_destructor(void)
{
    for (int i = 3; leftovers.stream && i < 6; i++)
        destroy_leftover((leftovers.order + (leftovers.order % 2 ? i : 6 - i)) % 6);
}

static void leave_objects_behind(struct peer parent)
{
    (void)parent;
    atexit(destroy_from_atexit);
    leftovers.stream = new_stream(0);
    leftovers.event = new_event(NPU_EVENT_TIMING);
    leftovers.pinned = new_pinned_memory(64);
    OK(npu_pool_create(0, &leftovers.pool));
    OK(npu_graph_begin_capture(leftovers.stream, leftovers.pool));
    leftovers.block = new_block(leftovers.stream, 64);
    OK(npu_copy_async(leftovers.stream, leftovers.block, leftovers.pinned, 64));
    OK(npu_graph_end_capture(leftovers.stream, &leftovers.graph));
    OK(npu_stream_delay(leftovers.stream, 10 * MS));
    OK(npu_graph_launch(leftovers.graph, leftovers.stream));
    OK(npu_event_record(leftovers.event, leftovers.stream));
}

TEST(objects_can_be_destroyed_at_exit_in_any_order)
{
    for (leftovers.order = 0; leftovers.order < 6; leftovers.order++)
        join_peer(start_peer(leave_objects_behind));
}

TEST(utilisation_follows_the_work)
{
    uint64_t busy_before, busy_after, now_before, now_after;
    unsigned int percent = 0;

    /* On sim the figure covers all of the user's processes, and no other has this device. */
    setenv("NPU_SIM_DEVICES", "16", 1);

    int device = on_sim() ? 15 : 0;

    OK(npu_device_get_utilization(device, &percent));
    ck_assert_uint_lt(percent, 50);
    OK(npu_device_get_busy_time(device, &busy_before, &now_before));
    queue_sum(new_stream(device), ENDLESS_SUM);
    for (int tries = 0; tries < 30 && percent < 50; tries++)
        OK(npu_device_get_utilization(device, &percent));
    OK(npu_device_get_busy_time(device, &busy_after, &now_after));
    ck_assert(percent >= 50 && percent <= 100);
    ck_assert_uint_ge(now_after - now_before, 100 * MS);
    ck_assert_uint_ge(busy_after - busy_before, 50 * MS);
}

static void hold_memory(struct peer parent)
{
    npu_stream *stream = new_stream(1);

    OK(npu_fill_async(stream, new_device_memory(1, 24 * MIB), 1, 1, 24 * MIB));
    OK(npu_stream_synchronize(stream));
    meet(parent);
    meet(parent);
}

static void find_process(const npu_process_info *process, void *wanted)
{
    if (process->pid == ((npu_process_info *)wanted)->pid)
        *(npu_process_info *)wanted = *process;
}

static npu_process_info look_up(int device, int pid)
{
    npu_process_info process = {.pid = pid};

    OK(npu_device_list_processes(device, find_process, &process));
    return process;
}

TEST(processes_are_listed_while_they_live)
{
    struct peer peer = start_peer(hold_memory);

    meet(peer);

    npu_process_info process = look_up(1, peer.pid);

    ck_assert_uint_ge(process.memory_bytes, 24 * MIB);
    ck_assert_uint_lt(process.memory_bytes, 26 * MIB);
    ck_assert_uint_gt(process.busy_ns, 0);
    ck_assert_ptr_nonnull(strstr(process.name, "conformance"));
    ck_assert_uint_ne(look_up(1, getpid()).struct_size, 0);
    ck_assert_uint_eq(look_up(0, peer.pid).struct_size, 0);
    kill_peer(peer);
    ck_assert_uint_eq(look_up(1, peer.pid).struct_size, 0);
}
