// SPDX-License-Identifier: MIT
/* Runs the command, and relays its streams and npu-vm-ctl's requests until it ends. */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "control.h"
#include "init.h"

/* What is polled. The first three are our ends of the command's descriptors 0 to 2. */
enum {
    INPUT,
    OUTPUT,
    ERRORS,
    CHANNEL,
    CHILDREN,
    LISTENER,
    CLIENT,
    WATCH_COUNT
};

static int fds[WATCH_COUNT];
static bool on_terminal;
static bool awaiting_reply;
static bool stopped;

/* Input that the command has not taken yet. */
static struct frame input;
static size_t input_done;

static void close_watch(int which)
{
    close(fds[which]);
    fds[which] = -1;
}

static void open_pipe(int stream, int theirs[3])
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC))
        die("pipe");
    fds[stream] = ends[stream == INPUT];
    theirs[stream] = ends[stream != INPUT];
}

static void open_streams(int theirs[3], uid_t uid, gid_t gid)
{
    on_terminal = setting("terminal");
    if (on_terminal) {
        if (openpty(&fds[INPUT], &theirs[INPUT], NULL, NULL, NULL))
            die("openpty");
        fds[OUTPUT] = dup(fds[INPUT]);
        theirs[OUTPUT] = dup(theirs[INPUT]);
    } else {
        open_pipe(INPUT, theirs);
        open_pipe(OUTPUT, theirs);
    }
    /* Where the host's two streams are one file, so are these, which keeps their order. */
    if (setting("merge-stderr")) {
        fds[ERRORS] = -1;
        theirs[ERRORS] = dup(theirs[OUTPUT]);
    } else {
        open_pipe(ERRORS, theirs);
    }
    for (int i = INPUT; i <= ERRORS; i++) {
        /* Opening /dev/stdout checks the owner. */
        if (fchown(theirs[i], uid, gid))
            die("chown a stream");
        fcntl(fds[i], F_SETFL, O_NONBLOCK);
    }
}

__attribute__((noreturn)) static void execute(const int theirs[3], uid_t uid, gid_t gid)
{
    char **arguments = setting_list("argument");
    char **names = setting_list("group");
    gid_t groups[256];
    size_t count = 0;
    sigset_t none;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_DFL);
    setsid();
    for (int i = INPUT; i <= ERRORS; i++)
        dup2(theirs[i], i);
    closefrom(3);
    if (on_terminal)
        ioctl(STDIN_FILENO, TIOCSCTTY, 0);

    for (; names[count] && count < sizeof(groups) / sizeof(groups[0]); count++)
        groups[count] = strtoul(names[count], NULL, 10);
    umask(strtoul(setting("umask"), NULL, 10));
    if (setgroups(count, groups) || setgid(gid) || setuid(uid) || chdir(setting("directory"))) {
        fprintf(stderr, "npu-vm: cannot enter %s: %m\n", setting("directory"));
        _exit(126);
    }
    environ = setting_list("environment");
    execvp(arguments[0], arguments);

    int status = errno == ENOENT ? 127 : 126;

    fprintf(stderr, "npu-vm: cannot run %s: %m\n", arguments[0]);
    _exit(status);
}

static pid_t start_command(void)
{
    uid_t uid = strtoul(setting("uid"), NULL, 10);
    gid_t gid = strtoul(setting("gid"), NULL, 10);
    int theirs[3];

    open_streams(theirs, uid, gid);
    pid_t pid = fork();

    if (pid < 0)
        die("fork");
    if (pid == 0)
        execute(theirs, uid, gid);
    for (int i = INPUT; i <= ERRORS; i++)
        close(theirs[i]);
    return pid;
}

/* False once there is nothing to read. */
static bool relay_output(int stream)
{
    static char data[FRAME_MAX];
    ssize_t size = fds[stream] < 0 ? 0 : read(fds[stream], data, sizeof(data));

    if (size > 0)
        channel_send(stream == OUTPUT ? FRAME_STDOUT : FRAME_STDERR, data, size);
    else if (size == 0 || errno != EAGAIN)
        close_watch(stream);
    return size > 0;
}

static void relay_input(void)
{
    ssize_t size = write(fds[INPUT], input.data + input_done, input.size - input_done);

    if (size < 0 && errno != EAGAIN)
        close_watch(INPUT);
    else if (size > 0 && (input_done += size) == input.size)
        channel_send(FRAME_WANT_STDIN, NULL, 0);
}

static void handle_frame(void)
{
    static struct frame frame;

    if (!channel_receive(&frame))
        return;
    if (frame.type == FRAME_STDIN && frame.size == 0) {
        close_watch(INPUT);
    } else if (frame.type == FRAME_STDIN) {
        memcpy(&input, &frame, offsetof(struct frame, data) + frame.size);
        input_done = 0;
    } else if (frame.type == FRAME_WINDOW) {
        ioctl(fds[INPUT], TIOCSWINSZ, frame.data);
    } else if (frame.type == FRAME_REPLY) {
        send(fds[CLIENT], frame.data, frame.size, MSG_NOSIGNAL);
        close_watch(CLIENT);
        awaiting_reply = false;
    } else if (frame.type == FRAME_STOP) {
        /* npu-vm may not wait for a process that is stuck, so mapped files go first. */
        kill(-1, SIGKILL);
        sync();
        stopped = true;
    }
}

static void handle_request(void)
{
    char request[CONTROL_MESSAGE_MAX];
    ssize_t size = recv(fds[CLIENT], request, sizeof(request), 0);

    awaiting_reply = size > 0;
    if (awaiting_reply)
        channel_send(FRAME_REQUEST, request, size);
    else
        close_watch(CLIENT);
}

static int listen_for_requests(void)
{
    struct sockaddr_un address;
    socklen_t length = control_address(&address, "guest");
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

    if (fd < 0 || bind(fd, (struct sockaddr *)&address, length) || listen(fd, 16))
        die("listen for requests");
    return fd;
}

/* Returns the command's exit status as a shell would, or -1 if it is still running. */
static int reap(pid_t command)
{
    struct signalfd_siginfo info;
    int status;
    pid_t pid;

    if (read(fds[CHILDREN], &info, sizeof(info)) < 0)
        return -1;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
        if (pid == command)
            return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    return -1;
}

static int relay_once(pid_t command)
{
    struct pollfd watches[WATCH_COUNT];

    for (int i = 0; i < WATCH_COUNT; i++)
        watches[i] = (struct pollfd){.fd = fds[i], .events = i == INPUT ? POLLOUT : POLLIN};
    if (input_done == input.size)
        watches[INPUT].fd = -1;
    if (fds[CLIENT] >= 0)
        watches[LISTENER].fd = -1;
    if (awaiting_reply)
        watches[CLIENT].fd = -1;
    if (poll(watches, WATCH_COUNT, -1) < 0)
        return -1;

    if (watches[INPUT].revents)
        relay_input();
    for (int i = OUTPUT; i <= ERRORS; i++)
        if (watches[i].revents)
            relay_output(i);
    if (watches[CLIENT].revents)
        handle_request();
    if (watches[CHANNEL].revents)
        handle_frame();
    if (watches[LISTENER].revents)
        fds[CLIENT] = accept4(fds[LISTENER], NULL, NULL, SOCK_CLOEXEC);
    if (stopped)
        return 128 + SIGKILL;
    return watches[CHILDREN].revents ? reap(command) : -1;
}

/* Closing their files is part of what a test of the driver tests. One may be stuck, though. */
static void end_all_processes(void)
{
    kill(-1, SIGKILL);
    for (int waits = 0; waits < 5000;) {
        pid_t pid = waitpid(-1, NULL, WNOHANG);

        if (pid < 0)
            break;
        if (pid == 0) {
            usleep(2000);
            waits++;
        }
    }
}

bool command_was_stopped(void)
{
    return stopped;
}

int command_run(int channel)
{
    sigset_t children;
    int status = -1;

    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    signal(SIGPIPE, SIG_IGN);
    fds[CHANNEL] = channel;
    fds[CHILDREN] = signalfd(-1, &children, SFD_CLOEXEC);
    fds[LISTENER] = listen_for_requests();
    fds[CLIENT] = -1;

    pid_t command = start_command();

    channel_send(FRAME_WANT_STDIN, NULL, 0);
    while (status < 0)
        status = relay_once(command);
    end_all_processes();
    for (int i = OUTPUT; i <= ERRORS; i++)
        while (relay_output(i))
            continue;
    return status;
}
