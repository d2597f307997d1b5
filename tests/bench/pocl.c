// SPDX-License-Identifier: MIT
/* Peers of the launch benchmarks: the same additions through OpenCL, on PoCL's CPU device. */
#define CL_TARGET_OPENCL_VERSION 200

#include <CL/cl.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "frame.h"
#include "workloads.h"

struct counter {
    cl_command_queue queue;
    cl_kernel kernel;
    cl_mem sum;
    int per_step;
    bool wait_for_each;
    int launches;
};

static void check(cl_int error, const char *what)
{
    if (error != CL_SUCCESS)
        bench_fail("cannot %s: OpenCL error %d", what, error);
}

/* With no threads it is the "basic" device, which runs a kernel inside the caller's own call. */
static cl_device_id find_device(int count)
{
    cl_platform_id platform;
    cl_device_id device;
    cl_uint units;
    char threads[16];

    snprintf(threads, sizeof(threads), "%d", count);
    if (count)
        setenv("POCL_MAX_PTHREAD_COUNT", threads, 1);
    setenv("POCL_DEVICES", count ? "pthread" : "basic", 1);
    setenv("OCL_ICD_VENDORS", "pocl.icd", 1);
    check(clGetPlatformIDs(1, &platform, NULL), "find PoCL");
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL), "find its device");
    check(clGetDeviceInfo(device, CL_DEVICE_MAX_COMPUTE_UNITS, sizeof(units), &units, NULL),
          "count its threads");
    if (count && units != (cl_uint)count)
        bench_fail("PoCL has %u threads, not %d", units, count);
    return device;
}

static cl_mem bind_array(cl_context context, cl_kernel kernel, int argument, float value)
{
    float values[LAUNCH_ELEMENTS];
    cl_int error;

    for (int i = 0; i < LAUNCH_ELEMENTS; i++)
        values[i] = value;
    cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof(values), values, &error);

    check(error, "create a buffer");
    check(clSetKernelArg(kernel, argument, sizeof(buffer), &buffer), "set an argument");
    return buffer;
}

static void prepare(struct counter *c, int threads)
{
    const char *source = "kernel void add(global float *sum, global const float *ones)"
                         "{ sum[get_global_id(0)] += ones[get_global_id(0)]; }";
    cl_device_id device = find_device(threads);
    cl_int error;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &error);

    check(error, "create a context");
    c->queue = clCreateCommandQueueWithProperties(context, device, NULL, &error);
    check(error, "create a queue");
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &error);

    check(error, "create the program");
    check(clBuildProgram(program, 1, &device, "", NULL, NULL), "build the program");
    c->kernel = clCreateKernel(program, "add", &error);
    check(error, "create the kernel");
    c->sum = bind_array(context, c->kernel, 0, 0);
    bind_array(context, c->kernel, 1, 1);
}

static void step(void *context)
{
    struct counter *c = context;
    const size_t size = LAUNCH_ELEMENTS;

    for (int i = 0; i < c->per_step; i++) {
        check(clEnqueueNDRangeKernel(c->queue, c->kernel, 1, NULL, &size, &size, 0, NULL, NULL),
              "launch");
        if (c->wait_for_each)
            check(clFinish(c->queue), "wait");
    }
    check(clFinish(c->queue), "wait");
    c->launches += c->per_step;
}

static double microseconds_per_launch(int per_step, bool wait_for_each, int threads)
{
    struct counter c = {.per_step = per_step, .wait_for_each = wait_for_each};
    float sum;

    prepare(&c, threads);
    double seconds = bench_time(step, &c);

    check(clEnqueueReadBuffer(c.queue, c.sum, CL_TRUE, 0, sizeof(sum), &sum, 0, NULL, NULL),
          "read");
    if (sum != (float)c.launches)
        bench_fail("%g of %d launches took effect", sum, c.launches);
    return seconds / per_step * 1e6;
}

/* One thread, which inherits this CPU. Waking it there can cost far less than on an idle one. */
static int share_one_cpu(void)
{
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    if (sched_setaffinity(0, sizeof(cpus), &cpus))
        bench_fail("cannot stay on one CPU");
    return 1;
}

#define LAUNCHES(name, threads)                                                                    \
    BENCH(sync_##name, "us", "a tiny kernel, then a wait for it")                                  \
    {                                                                                              \
        return microseconds_per_launch(SYNC_LAUNCHES, true, threads);                              \
    }                                                                                              \
    BENCH(queued_##name, "us", "each of 2000 tiny kernels, with one wait at the end")              \
    {                                                                                              \
        return microseconds_per_launch(QUEUED_LAUNCHES, false, threads);                           \
    }

/* A kernel is one work-group, so more threads can only cost. One is usually the best. */
LAUNCHES(one_thread, 1)
LAUNCHES(one_cpu, share_one_cpu())
LAUNCHES(all_threads, bench_threads())
LAUNCHES(inline, 0)
