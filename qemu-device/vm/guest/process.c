// SPDX-License-Identifier: MIT
/* A command's processes. npu_vm/command.py writes its settings. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "init.h"

static unsigned long number(const struct settings *settings, const char *key)
{
    return strtoul(settings_find(settings, key), NULL, 10);
}

static bool open_pipe(int stream, int ours[3], int theirs[3])
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC))
        return false;
    ours[stream] = ends[stream == STDIN_FILENO];
    theirs[stream] = ends[stream != STDIN_FILENO];
    return true;
}

static bool open_terminal(const struct settings *settings, int ours[3], int theirs[3])
{
    struct winsize size = {number(settings, "rows"), number(settings, "columns"), 0, 0};

    return openpty(&ours[0], &theirs[0], NULL, NULL, &size) == 0 && (ours[1] = dup(ours[0])) >= 0 &&
           (theirs[1] = dup(theirs[0])) >= 0;
}

static bool open_streams(const struct settings *settings, int ours[3], int theirs[3])
{
    if (settings_find(settings, "rows")
            ? !open_terminal(settings, ours, theirs)
            : !open_pipe(0, ours, theirs) || !open_pipe(1, ours, theirs))
        return false;
    /* Where the host's two streams are one file, so are these, which keeps their order. */
    if (settings_find(settings, "merge-stderr") ? (theirs[2] = dup(theirs[1])) < 0
                                                : !open_pipe(2, ours, theirs))
        return false;
    for (int i = 0; i < 3; i++) {
        /* Opening /dev/stdout checks the owner. */
        if (fchown(theirs[i], number(settings, "uid"), number(settings, "gid")))
            return false;
        fcntl(ours[i], F_SETFL, O_NONBLOCK);
    }
    return true;
}

__attribute__((noreturn)) static void execute(const struct settings *settings, const int theirs[3])
{
    const char *directory = settings_find(settings, "directory");
    char **arguments = settings_list(settings, "argument");
    char **names = settings_list(settings, "group");
    gid_t groups[256];
    size_t count = 0;
    sigset_t none;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_DFL);
    setsid();
    for (int i = 0; i < 3; i++)
        dup2(theirs[i], i);
    closefrom(3);
    if (isatty(STDIN_FILENO))
        ioctl(STDIN_FILENO, TIOCSCTTY, 0);

    for (; names[count] && count < sizeof(groups) / sizeof(groups[0]); count++)
        groups[count] = strtoul(names[count], NULL, 10);
    umask(number(settings, "umask"));
    if (setgroups(count, groups) || setgid(number(settings, "gid")) ||
        setuid(number(settings, "uid")) || chdir(directory)) {
        fprintf(stderr, "npu-vm: cannot enter %s: %m\n", directory);
        _exit(126);
    }
    environ = settings_list(settings, "environment");
    execvp(arguments[0], arguments);

    int status = errno == ENOENT ? 127 : 126;

    fprintf(stderr, "npu-vm: cannot run %s: %m\n", arguments[0]);
    _exit(status);
}

pid_t process_start(const struct settings *settings, int out_streams[3])
{
    int theirs[3] = {-1, -1, -1};

    memcpy(out_streams, theirs, sizeof(theirs));
    pid_t pid = open_streams(settings, out_streams, theirs) ? fork() : -1;
    int error = errno;

    if (pid == 0)
        execute(settings, theirs);
    for (int i = 0; i < 3; i++) {
        close(theirs[i]);
        if (pid < 0)
            close(out_streams[i]);
    }
    errno = error;
    return pid;
}

/* Whether a /proc/PID/stat is of the process's child, or of an orphan in its session. */
static bool is_offspring(const char *path, pid_t pid)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    char text[256] = "", *field;
    long ids[3]; /* of its parent, group and session */

    if (fd < 0)
        return false;
    field = read(fd, text, sizeof(text) - 1) > 0 ? strrchr(text, ')') : NULL;
    close(fd);
    if (!field)
        return false;
    field += strlen(") S");
    for (int i = 0; i < 3; i++)
        ids[i] = strtol(field, &field, 10);
    return ids[0] == pid || (ids[0] == 1 && ids[2] == pid);
}

/* A launcher such as torchrun gives each worker a session, so a signal to a group is not enough. */
void process_kill_with_descendants(pid_t pid)
{
    glob_t found;

    /* It must start no more children, and must not die yet: they would become ours. */
    kill(pid, SIGSTOP);
    if (glob("/proc/[1-9]*/stat", GLOB_NOSORT, NULL, &found) == 0) {
        for (size_t i = 0; i < found.gl_pathc; i++) {
            pid_t other = (pid_t)strtol(found.gl_pathv[i] + strlen("/proc/"), NULL, 10);

            if (other != pid && is_offspring(found.gl_pathv[i], pid))
                process_kill_with_descendants(other);
        }
    }
    globfree(&found);
    kill(pid, SIGKILL);
}
