// SPDX-License-Identifier: MIT
/* How long a firmware crash keeps a program from its device. */
#include "bench.h"

#define CRASHES 15

static void fill_and_check(npu_stream *stream, void *memory, uint64_t value)
{
    uint64_t result = 0;

    MUST(npu_fill_async(stream, memory, value, sizeof(value), 1));
    MUST(npu_copy_async(stream, &result, memory, sizeof(result)));
    MUST(npu_stream_synchronize(stream));
    if (result != value)
        bench_fail("the device gave a wrong result after its recovery");
}

static double measure_recovery(void)
{
    npu_injection crash = NPU_INJECTION_INIT;
    npu_stream *stream = bench_stream();
    double times[CRASHES];
    void *memory;

    crash.kind = NPU_INJECT_FIRMWARE_CRASH;
    MUST(npu_memory_alloc(0, sizeof(uint64_t), &memory));
    fill_and_check(stream, memory, CRASHES);

    for (int i = 0; i < CRASHES; i++) {
        /* The program learns of the crash as any would, by waiting for its work. */
        MUST(npu_stream_delay(stream, 60000000000));
        double start = bench_now();

        MUST(npu_inject(0, &crash));
        if (npu_stream_synchronize(stream) != NPU_ERROR_DEVICE_RESET)
            bench_fail("the crash was not reported");
        MUST(npu_device_reset(0));
        fill_and_check(stream, memory, i);
        times[i] = (bench_now() - start) * 1e3;
    }
    return bench_median(times, CRASHES);
}

BENCH_REGISTER(recovery_ms, .unit = "ms", .measure = measure_recovery, .disruptive = true,
               .summary = "from a firmware crash to a checked result; only when named, as root")
