/* SPDX-License-Identifier: MIT */
/*
 * The checker, which finds races and memory errors when NPU_CHECK is set. A program needs none of
 * these functions to be checked. The first four are for tests, and the rest for bindings.
 *
 * None opens a device or waits for one. While the checker is off there are no findings, and what a
 * binding tells it is dropped.
 */
#ifndef NPU_CHECKER_H
#define NPU_CHECKER_H

#include <npu/base.h>

/* The exit status of a process that has findings. */
#define NPU_CHECKER_EXIT_STATUS 66

/* Whether the checker is on. Until a device is open, this is what NPU_CHECK asks for. */
NPU_API bool npu_checker_is_on(void);

/* The distinct findings of this process so far, without the suppressed ones. */
NPU_API size_t npu_checker_count(void);

typedef struct npu_finding {
    size_t struct_size;
    const char *kind; /* such as "race"; the name that a suppression file uses */
    const char *text; /* the report, as it was printed */
    const char *json; /* the same as one line of JSON */
} npu_finding;

#define NPU_FINDING_INIT NPU_STRUCT_INIT(npu_finding)

/* One of them, oldest first. The strings are the library's, and last until npu_checker_clear(). */
NPU_API npu_status npu_checker_get_finding(size_t index, npu_finding *out_finding);

/*
 * Forgets the findings so far. They no longer decide the exit status, also under npu-run, and each
 * is reported again if it recurs.
 */
NPU_API void npu_checker_clear(void);

/* Adds a frame to a stack. The strings are copied. */
typedef void (*npu_frame_fn)(const char *function, const char *file, int line, void *user);

/* How reports speak a binding's language. A field that is NULL keeps C's. */
typedef struct npu_checker_language {
    size_t struct_size;

    /*
     * These run on any thread, under libnpu's locks, and in a handler of SIGSEGV. They must not
     * call libnpu, or wait for another thread.
     *
     * identify_stack() runs for each launch, allocation and free. It gives a hash of the calling
     * thread's stack, or 0 to have the native stack used. describe_stack() follows if the hash is
     * new, and adds the frames from the innermost.
     */
    uint64_t (*identify_stack)(void);
    void (*describe_stack)(npu_frame_fn add, void *user);
    /* How many of the process's threads can queue work of their own accord, or SIZE_MAX. */
    size_t (*count_threads)(void);

    /* The calls that a report recommends. */
    const char *wait_stream;     /* makes one stream wait for another */
    const char *wait_collective; /* makes a stream wait for a collective */
    const char *record_stream;
    const char *synchronize; /* makes the host wait for a stream */
    const char *fill;
} npu_checker_language;

#define NPU_CHECKER_LANGUAGE_INIT NPU_STRUCT_INIT(npu_checker_language)

/*
 * Sets the process's language. The struct is copied, but its functions and strings must last as
 * long as the process. The two functions for stacks come together or not at all.
 */
NPU_API npu_status npu_checker_set_language(const npu_checker_language *language);

/* Turns off the search for leaks, for a binding that keeps memory until the process ends. */
NPU_API void npu_checker_ignore_leaks(void);

#define NPU_HOST_ACCESS_WRITES (1U << 0)
#define NPU_HOST_ACCESS_PARTLY (1U << 1) /* it touches only some of the elements */

/* An array that the CPU is about to read or write. */
typedef struct npu_host_access {
    size_t struct_size;
    const char *name; /* of the operation; it must last as long as the process */
    unsigned int flags;
    const void *data;
    size_t element_size;
    size_t ndim;
    const int64_t *shape;
    const int64_t *strides; /* in elements */
} npu_host_access;

#define NPU_HOST_ACCESS_INIT NPU_STRUCT_INIT(npu_host_access)

/*
 * Reports a finding if the array lies in pinned or registered memory that queued work still uses.
 * The checker notices most such accesses by itself, but not those to registered or shareable
 * memory, or to a page that the work uses only a part of.
 */
NPU_API npu_status npu_checker_note_host_access(const npu_host_access *access);

/*
 * While this is set, the calling thread's waits and queries order nothing. It is for those that a
 * binding makes for itself, and whose answer the program never learns. Returns the earlier setting.
 */
NPU_API bool npu_checker_ignore_waits(bool ignore);

/*
 * For a cache of pinned memory: the allocation that starts at pointer has a new owner, who uses
 * only its first size bytes. The accesses to it that the devices have finished are forgotten. Any
 * other pointer is ignored.
 */
NPU_API void npu_checker_note_reuse(const void *pointer, size_t size);

#endif
