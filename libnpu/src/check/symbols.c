// SPDX-License-Identifier: MIT
/* Names and lines for native frames, from binutils' addr2line. Only a report needs them. */
#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>

#include "check/state.h"

/* What it prints about the offsets, or NULL. */
static FILE *start_addr2line(char **arguments, pid_t *out_pid)
{
    posix_spawn_file_actions_t actions;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC))
        return NULL;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);

    /* With no environment it preloads nothing, and asks no server for symbols. */
    bool failed = posix_spawnp(out_pid, arguments[0], &actions, NULL, arguments, (char *[]){NULL});

    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (!failed)
        return checker_require(fdopen(ends[0], "r"));
    close(ends[0]);
    return NULL;
}

/* The next line up to the last separator, and the number after that. NULL if it is unknown. */
static const char *read_name(FILE *output, int separator, int *out_number)
{
    NPU_AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    char *end;

    if (getline(&line, &capacity, output) <= 0 || *line == '?' || !(end = strrchr(line, separator)))
        return NULL;
    *end = '\0';
    *out_number = (int)strtol(end + 1, NULL, 10);
    return npu_intern(line);
}

static void resolve_module(struct checker_stack *stack, const char *module)
{
    char *arguments[STACK_MAX_DEPTH + 4] = {"addr2line", "-Cfe", (char *)module};
    char offsets[STACK_MAX_DEPTH][20];
    size_t count = 3;
    pid_t pid;

    for (size_t i = 0; i < stack->depth; i++) {
        snprintf(offsets[i], sizeof(offsets[i]), "%" PRIx64, stack->frames[i].offset);
        if (stack->frames[i].module == module)
            arguments[count++] = offsets[i];
    }

    FILE *output = start_addr2line(arguments, &pid);

    if (!output)
        return;
    for (struct frame *frame = stack->frames; frame < stack->frames + stack->depth; frame++) {
        if (frame->module != module)
            continue;
        frame->function = read_name(output, '\n', &frame->line);
        frame->file = read_name(output, ':', &frame->line);
        if (!frame->line)
            frame->file = NULL;
    }
    fclose(output);
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
}

void checker_stack_resolve(const struct checker_stack *constant)
{
    /* Only what is read under the checker's lock changes. */
    struct checker_stack *stack = (struct checker_stack *)constant;

    if (!stack || stack->has_symbols)
        return;
    stack->has_symbols = true;
    for (size_t i = 0; i < stack->depth; i++) {
        const struct frame *frame = &stack->frames[i];
        bool is_new = frame->module != NULL;

        for (size_t j = 0; j < i; j++)
            is_new &= stack->frames[j].module != frame->module;
        if (is_new)
            resolve_module(stack, frame->module);
    }
}
