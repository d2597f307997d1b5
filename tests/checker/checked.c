// SPDX-License-Identifier: MIT
#include "checked.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

npu_tensor vector_at(void *data)
{
    return npu_tensor_dense(data, NPU_F32, 1, (int64_t[]){ELEMENTS});
}

npu_tensor empty(npu_stream *stream)
{
    return vector_at(new_block(stream, BYTES));
}

npu_tensor zeros(npu_stream *stream)
{
    npu_tensor tensor = empty(stream);

    OK(npu_fill_async(stream, tensor.data, 0, 1, BYTES));
    return tensor;
}

void follow(npu_stream *waiter, npu_stream *other)
{
    npu_event *event = new_event(0);

    OK(npu_event_record(event, other));
    OK(npu_stream_wait_event(waiter, event));
    OK(npu_event_destroy(event));
}

struct outcome run_checked(void (*function)(bool), bool argument)
{
    int errors = memfd_create("errors", 0), status;

    ck_assert_int_ge(errors, 0);
    ck_assert_int_eq(fcntl(errors, F_SETFL, O_APPEND), 0);
    pid_t child = fork();

    if (!child) {
        dup2(errors, STDERR_FILENO);
        setenv("NPU_CHECK", "1", false);
        function(argument);
        exit(0);
    }
    ck_assert_int_eq(waitpid(child, &status, 0), child);

    off_t size = lseek(errors, 0, SEEK_END);
    char *text = calloc(1, size + 1);

    ck_assert_int_eq(pread(errors, text, size, 0), size);
    close(errors);
    return (struct outcome){WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), text};
}

size_t count_occurrences(const char *text, const char *part)
{
    size_t count = 0;

    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

void check_quietly(void)
{
    setenv("NPU_CHECK", "1", true);
    npu_checker_ignore_leaks();
    ck_assert_ptr_nonnull(freopen("/dev/null", "w", stderr));
}
