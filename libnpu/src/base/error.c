// SPDX-License-Identifier: MIT
/* Status names, each thread's last message, and the log. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "base/environment.h"
#include "base/support.h"

static _Thread_local char last_error[NPU_MESSAGE_SIZE];

const char *npu_version(void)
{
    return NPU_VERSION;
}

const char *npu_status_name(npu_status status)
{
#define NAME(value) [value] = #value
    static const char *const names[] = {
        NAME(NPU_OK),
        NAME(NPU_NOT_READY),
        NAME(NPU_ERROR_INVALID_ARGUMENT),
        NAME(NPU_ERROR_INVALID_STATE),
        NAME(NPU_ERROR_NOT_SUPPORTED),
        NAME(NPU_ERROR_NO_DEVICE),
        NAME(NPU_ERROR_OUT_OF_MEMORY),
        NAME(NPU_ERROR_LIMIT),
        NAME(NPU_ERROR_PERMISSION),
        NAME(NPU_ERROR_TIMEOUT),
        NAME(NPU_ERROR_DEVICE_FAULT),
        NAME(NPU_ERROR_DEVICE_RESET),
        NAME(NPU_ERROR_DEVICE_GONE),
        NAME(NPU_ERROR_FORKED),
        NAME(NPU_ERROR_SYSTEM),
        NAME(NPU_ERROR_REMOTE),
        NAME(NPU_ERROR_MISMATCH),
        NAME(NPU_ERROR_ABORTED),
        NAME(NPU_ERROR_INTERRUPTED),
    };
#undef NAME

    return (size_t)status < NPU_COUNT_OF(names) ? names[status] : "NPU_ERROR_UNKNOWN";
}

const char *npu_last_error(void)
{
    return last_error;
}

void npu_set_error(const char *format, ...)
{
    /* The arguments may point into last_error. */
    char text[NPU_MESSAGE_SIZE];
    int saved = errno;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    memcpy(last_error, text, strlen(text) + 1);
    npu_log(NPU_LOG_DEBUG, "%s", text);
    errno = saved;
}

const char *npu_address_space_advice(void)
{
    static _Thread_local char advice[96];
    struct rlimit limit;

    if (getrlimit(RLIMIT_AS, &limit) || limit.rlim_cur == RLIM_INFINITY)
        return "";
    snprintf(advice, sizeof(advice), "; raise ulimit -v, which allows %llu MiB of address space",
             (unsigned long long)limit.rlim_cur >> 20);
    return advice;
}

void npu_log(enum npu_log_level level, const char *format, ...)
{
    const char *const *names = npu_env_variables[NPU_ENV_LOG].choices;
    int chosen = npu_env_find_choice(NPU_ENV_LOG);

    /* The choices are the levels, and then "off". */
    if (chosen > NPU_LOG_DEBUG || (int)level > (chosen < 0 ? NPU_LOG_WARN : chosen))
        return;

    char text[2 * NPU_MESSAGE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "libnpu[%d] %s: %s\n", getpid(), names[level], text);
}
