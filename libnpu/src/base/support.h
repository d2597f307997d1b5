/* SPDX-License-Identifier: MIT */
/* What every layer of libnpu needs: failure, logging, time and threads. */
#ifndef NPU_SUPPORT_H
#define NPU_SUPPORT_H

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include <npu/base.h>

#define npu_likely(condition)   __builtin_expect(!!(condition), 1)
#define npu_unlikely(condition) __builtin_expect(!!(condition), 0)

#define NPU_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Returns a call's status from the caller, unless it is NPU_OK. */
#define NPU_TRY(call)                                                                              \
    do {                                                                                           \
        npu_status try_status_ = (call);                                                           \
        if (npu_unlikely(try_status_ != NPU_OK))                                                   \
            return try_status_;                                                                    \
    } while (0)

static inline void npu_unlock_(pthread_mutex_t *const *mutex)
{
    pthread_mutex_unlock(*mutex);
}

static inline pthread_mutex_t *npu_lock_(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

#define NPU_PASTE_(a, b) a##b
#define NPU_PASTE(a, b)  NPU_PASTE_(a, b)

/* Holds a mutex until the end of the scope. */
#define NPU_GUARD(mutex)                                                                           \
    __attribute__((cleanup(npu_unlock_), unused)) pthread_mutex_t *const NPU_PASTE(                \
        guard_, __LINE__) = npu_lock_(mutex)

static inline void npu_free_(void *variable)
{
    free(*(void **)variable);
}

/* Closes a descriptor unless it is -1, and leaves -1 in its place. errno stays as it is. */
static inline void npu_close(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

/* These mark a variable that is freed, or closed unless it is -1, at the end of its scope. */
#define NPU_AUTO_FREE  __attribute__((cleanup(npu_free_), unused))
#define NPU_AUTO_CLOSE __attribute__((cleanup(npu_close)))

/* These give such a variable's value to a new owner, and leave nothing to release. */
#define NPU_STEAL(pointer) NPU_EXCHANGE_(pointer, NULL)
#define NPU_STEAL_FD(fd)   NPU_EXCHANGE_(fd, -1)
#define NPU_EXCHANGE_(variable, value)                                                             \
    ({                                                                                             \
        typeof(variable) old_ = (variable);                                                        \
        (variable) = (value);                                                                      \
        old_;                                                                                      \
    })

/* Sets this thread's message. The arguments may include npu_last_error(). */
__attribute__((cold, format(printf, 1, 2))) void npu_set_error(const char *format, ...);

/* Sets the message and yields status. By habit it reads "function: argument is ...". */
#define npu_fail(status, ...) (npu_set_error(__VA_ARGS__), (npu_status)(status))
#define npu_invalid(...)      npu_fail(NPU_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

/* Fails the calling function for one of its arguments. */
#define NPU_REQUIRE(condition, format, ...)                                                        \
    do {                                                                                           \
        if (npu_unlikely(!(condition)))                                                            \
            return npu_invalid("%s: " format, __func__, ##__VA_ARGS__);                            \
    } while (0)

#define NPU_REQUIRE_POINTER(pointer) NPU_REQUIRE(pointer, #pointer " is NULL")

/* As NPU_TRY, but first puts a text and a colon before the call's message. */
#define NPU_TRY_AS(call, format, ...)                                                              \
    do {                                                                                           \
        npu_status try_status_ = (call);                                                           \
        if (npu_unlikely(try_status_ != NPU_OK))                                                   \
            return npu_fail(try_status_, format ": %s", ##__VA_ARGS__, npu_last_error());          \
    } while (0)

enum npu_log_level {
    NPU_LOG_ERROR,
    NPU_LOG_WARN, /* the default */
    NPU_LOG_INFO,
    NPU_LOG_DEBUG,
};

/* One line to stderr, if NPU_LOG asks for that level. */
__attribute__((format(printf, 2, 3))) void npu_log(enum npu_log_level level, const char *format,
                                                   ...);

/* CLOCK_MONOTONIC, for what must end even while npu_now() stands still, such as a spin. */
uint64_t npu_monotonic(void);
/* The same less the time held, and a time-out as a deadline on it. NPU_FOREVER stays itself. */
uint64_t npu_now(void);
uint64_t npu_deadline(uint64_t timeout_ns);
/* Stops npu_now(), or lets it go on. */
void npu_clock_hold(bool hold);
/* When a sleep on CLOCK_MONOTONIC should end and look at the deadline again. */
struct timespec npu_wake_time(uint64_t deadline);

/* A copy of text that lasts as long as the process, the same for equal texts; NULL without memory.
 */
const char *npu_intern(const char *text);

#define NPU_MESSAGE_SIZE 1024

/* To end a message about memory: what to do if ulimit -v is in force, or else "". */
const char *npu_address_space_advice(void);

#define npu_fail_no_memory()                                                                       \
    npu_fail(NPU_ERROR_OUT_OF_MEMORY, "the host is out of memory%s", npu_address_space_advice())

/* Returns that failure from the caller, unless an allocation has succeeded. */
#define NPU_TRY_ALLOC(allocated) NPU_TRY((allocated) ? NPU_OK : npu_fail_no_memory())

/*
 * Fails with the text, then errno's, and the status that fits errno. A thread for whose stack there
 * is no room gives EAGAIN.
 */
#define npu_fail_errno(format, ...)                                                                \
    npu_fail(npu_errno_status(), format ": %m%s", ##__VA_ARGS__,                                   \
             errno == ENOMEM || errno == EAGAIN ? npu_address_space_advice() : "")

static inline npu_status npu_errno_status(void)
{
    switch (errno) {
    case ENOMEM:
        return NPU_ERROR_OUT_OF_MEMORY;
    case EMFILE:
    case ENFILE:
    case EDQUOT:
    case ENOSPC:
        return NPU_ERROR_LIMIT;
    case EPERM:
    case EACCES:
        return NPU_ERROR_PERMISSION;
    case EINTR:
        return NPU_ERROR_INTERRUPTED;
    case ENODEV:
        return NPU_ERROR_DEVICE_GONE;
    case EBADF:
    case EFAULT:
        return NPU_ERROR_INVALID_ARGUMENT;
    default:
        return NPU_ERROR_SYSTEM;
    }
}

#define NPU_MS 1000000ULL

static inline uint64_t npu_deadline_ms(uint64_t timeout_ms)
{
    return npu_deadline(timeout_ms < NPU_FOREVER / NPU_MS ? timeout_ms * NPU_MS : NPU_FOREVER);
}

static inline struct timespec npu_timespec(uint64_t ns)
{
    return (struct timespec){(time_t)(ns / (1000 * NPU_MS)), (long)(ns % (1000 * NPU_MS))};
}

/* No wait sleeps for longer than this before it calls npu_check_interrupt(). */
#define NPU_NAP_NS (100 * NPU_MS)

extern _Thread_local unsigned int npu_interrupts_held;

static inline void npu_restore_interrupts_(const unsigned int *before)
{
    npu_interrupts_held = *before;
}

/* Until the end of the scope, nothing interrupts this thread's waits. */
#define NPU_UNINTERRUPTIBLE()                                                                      \
    __attribute__((cleanup(npu_restore_interrupts_), unused))                                      \
    const unsigned int interrupts_before_ = npu_interrupts_held++

/* For a thread that waits on another's behalf: its waits are interrupted once the flag is set. */
void npu_interrupt_on(const _Atomic bool *flag);

/* Up to 256 bytes that are fit for a key. */
npu_status npu_random(void *bytes, size_t size);

/*
 * Reads a text file, and drops a UTF-8 BOM. The text gets a NUL at its end, and the caller frees
 * it. A message leaves the file's name to the caller.
 */
npu_status npu_read_text(const char *path, size_t max_size, char **out_text, size_t *out_size);

/* Reads a whole decimal number, with blanks round it. */
bool npu_parse_number(const char *text, uint64_t *out_value);

/*
 * Starts a thread that takes none of the program's signals, and is uninterruptible. The caller
 * joins it; if out_thread is NULL it is detached.
 */
npu_status npu_thread_start(const char *name, void *(*run)(void *argument), void *argument,
                            pthread_t *out_thread);

/* The kernel's id of the calling thread. glibc 2.28, the oldest that we run on, has no gettid(). */
int npu_thread_id(void);

/* A condition whose timed waits take what npu_wake_time() returns. */
void npu_condition_init(pthread_cond_t *condition);

/* Makes room for one more element in an array that holds count. False without memory. */
bool npu_array_grow(void *array_pointer, size_t *capacity, size_t count, size_t element_size);

/* alignment is a power of two. */
static inline uint64_t npu_align_up(uint64_t value, uint64_t alignment)
{
    return (value + alignment - 1) & ~(alignment - 1);
}

static inline uint64_t npu_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline void npu_cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
