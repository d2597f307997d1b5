// SPDX-License-Identifier: MIT
#include "base/support.h"

#include <ctype.h>
#include <search.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

npu_status npu_random(void *bytes, size_t size)
{
    return getentropy(bytes, size) ? npu_fail_errno("cannot get random bytes") : NPU_OK;
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(a, b);
}

const char *npu_intern(const char *text)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static void *tree;

    NPU_GUARD(&lock);
    char **entry = tfind(text, &tree, compare_texts);

    if (!entry) {
        char *copy = strdup(text);

        entry = copy ? tsearch(copy, &tree, compare_texts) : NULL;
        if (!entry)
            free(copy);
    }
    return entry ? *entry : NULL;
}

npu_status npu_read_text(const char *path, size_t max_size, char **out_text, size_t *out_size)
{
    NPU_AUTO_FREE char *text = malloc(max_size + 1);

    NPU_TRY_ALLOC(text);
    FILE *file = fopen(path, "rbe");

    if (!file)
        return npu_fail_errno("cannot open it");
    size_t size = fread(text, 1, max_size + 1, file);
    size_t bom = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    npu_status status = ferror(file) ? npu_fail_errno("cannot read it") : NPU_OK;

    fclose(file);
    NPU_TRY(status);
    if (size > max_size)
        return npu_fail(NPU_ERROR_LIMIT, "it is larger than %zu bytes", max_size);
    *out_size = size - bom;
    memmove(text, text + bom, *out_size);
    text[*out_size] = '\0';
    *out_text = NPU_STEAL(text);
    return NPU_OK;
}

bool npu_parse_number(const char *text, uint64_t *out_value)
{
    char *end;

    while (isspace((unsigned char)*text))
        text++;
    if (!isdigit((unsigned char)*text))
        return false;
    errno = 0;
    *out_value = strtoull(text, &end, 10);
    while (isspace((unsigned char)*end))
        end++;
    return !errno && !*end;
}

struct thread_start {
    void *(*run)(void *argument);
    void *argument;
};

static void *run_thread(void *argument)
{
    struct thread_start start = *(struct thread_start *)argument;

    free(argument);
    NPU_UNINTERRUPTIBLE();
    return start.run(start.argument);
}

npu_status npu_thread_start(const char *name, void *(*run)(void *argument), void *argument,
                            pthread_t *out_thread)
{
    struct thread_start *start = malloc(sizeof(*start));
    sigset_t all, before;
    pthread_t thread;

    NPU_TRY_ALLOC(start);
    *start = (struct thread_start){run, argument};
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, run_thread, start);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) {
        free(start);
        errno = error;
        return npu_fail_errno("cannot start the thread %s", name);
    }
    pthread_setname_np(thread, name);
    if (out_thread)
        *out_thread = thread;
    else
        pthread_detach(thread);
    return NPU_OK;
}

int npu_thread_id(void)
{
    return (int)syscall(SYS_gettid);
}

void npu_condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;

    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool npu_array_grow(void *array_pointer, size_t *capacity, size_t count, size_t element_size)
{
    void *array;

    if (count < *capacity)
        return true;
    memcpy(&array, array_pointer, sizeof(array));
    array = reallocarray(array, 2 * count + 4, element_size);
    if (!array)
        return false;
    memcpy(array_pointer, &array, sizeof(array));
    *capacity = 2 * count + 4;
    return true;
}
