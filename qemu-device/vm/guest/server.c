// SPDX-License-Identifier: MIT
/* init's main loop: npu-vm's frames, the ends of processes, and npu-vm-ctl's requests. */
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "control.h"
#include "init.h"
#include "kernel_log.h"

/* What is polled. */
enum {
    CHANNEL,
    CHILDREN,
    LISTENER,
    CLIENT,
    STREAMS
};

static int fds[STREAMS];
static int log_fd;
static bool awaiting_reply;
static bool shutting_down;
static bool check_leaks;

static int listen_for_requests(void)
{
    struct sockaddr_un address = {AF_UNIX, CONTROL_GUEST_PATH};
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) ||
        chmod(CONTROL_GUEST_PATH, 0666) || listen(fd, 16))
        die("listen for requests");
    return fd;
}

static void close_client(void)
{
    close(fds[CLIENT]);
    fds[CLIENT] = -1;
    awaiting_reply = false;
}

static void handle_request(void)
{
    char request[CONTROL_REQUEST_MAX];
    ssize_t size = recv(fds[CLIENT], request, sizeof(request), 0);

    awaiting_reply = size > 0;
    if (awaiting_reply)
        channel_send(FRAME_REQUEST, 0, request, size);
    else
        close_client();
}

static void handle_frame(void)
{
    struct frame *frame = channel_receive();

    if (!frame)
        return;
    if (frame->command) {
        commands_handle(frame);
        return;
    }
    if (frame->type == FRAME_REPLY) {
        send(fds[CLIENT], frame->data, frame->size, MSG_NOSIGNAL);
        close_client();
    } else if (frame->type == FRAME_SHUT_DOWN) {
        shutting_down = true;
        check_leaks = frame->data[0];
    }
    free(frame);
}

static void report_kernel_bugs(void)
{
    char report[256];

    if (kernel_log_find_report(log_fd, report, sizeof(report)))
        channel_send(FRAME_KERNEL_REPORT, 0, report, strlen(report));
}

static void reap(void)
{
    struct signalfd_siginfo info;
    int status;
    pid_t pid;

    if (read(fds[CHILDREN], &info, sizeof(info)) < 0)
        return;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        if (!commands_include(pid))
            continue;
        /* By the time the host has the status, it has the command's stores to mapped files. */
        sync();
        report_kernel_bugs();
        commands_finish(pid, WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    }
}

static void serve_once(void)
{
    struct pollfd watches[STREAMS + COMMAND_WATCHES];

    for (int i = 0; i < STREAMS; i++)
        watches[i] = (struct pollfd){.fd = fds[i], .events = POLLIN};
    if (fds[CLIENT] >= 0)
        watches[LISTENER].fd = -1;
    if (awaiting_reply)
        watches[CLIENT].fd = -1;
    commands_watch(watches + STREAMS);
    if (poll(watches, STREAMS + COMMAND_WATCHES, -1) < 0)
        return;

    /* First, since the others close streams. */
    commands_relay(watches + STREAMS);
    if (watches[CLIENT].revents)
        handle_request();
    if (watches[CHANNEL].revents)
        handle_frame();
    if (watches[LISTENER].revents)
        fds[CLIENT] = accept4(fds[LISTENER], NULL, NULL, SOCK_CLOEXEC);
    if (watches[CHILDREN].revents)
        reap();
}

/* Closing their files is part of what a test of the driver tests. One may be stuck, though. */
static void end_all_processes(void)
{
    kill(-1, SIGKILL);
    /* npu-vm may not wait for a process that is stuck, so mapped files go first. */
    sync();
    for (int waits = 0; waits < 5000;) {
        pid_t pid = waitpid(-1, NULL, WNOHANG);

        if (pid < 0)
            break;
        if (pid == 0) {
            usleep(2000);
            waits++;
        }
    }
    sync();
    commands_finish(-1, 128 + SIGKILL);
}

void server_run(int channel, int kernel_log)
{
    sigset_t children;

    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    signal(SIGPIPE, SIG_IGN);
    log_fd = kernel_log;
    fds[CHANNEL] = channel;
    fds[CHILDREN] = signalfd(-1, &children, SFD_CLOEXEC);
    fds[LISTENER] = listen_for_requests();
    fds[CLIENT] = -1;

    channel_send(FRAME_READY, 0, NULL, 0);
    while (!shutting_down)
        serve_once();
    end_all_processes();
    if (check_leaks)
        system_report_leaks();
    report_kernel_bugs();
}
