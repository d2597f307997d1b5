// SPDX-License-Identifier: MIT
/*
 * How the processes that use the in-process back end find each other. Each has a socket, named by
 * its id, in a folder that only the user can enter. There it reports its usage and takes faults.
 */
#include <dirent.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/socket.h"
#include "kmd/sim.h"

#define PROTOCOL     1
#define HEARTBEAT_MS 200
#define PATIENCE_MS  5000
#define FOLDER_SIZE  88

struct question {
    uint32_t protocol;
    uint32_t index;
    uint32_t inject; /* whether to arm the fault below */
    uint32_t kind;
    uint64_t after;
    uint64_t argument;
};

struct answer {
    uint64_t is_open;
    npu_process_info process;
};

static int listener = -1;
static char own_socket[PATH_MAX];

static bool find_folder(char out_folder[FOLDER_SIZE])
{
    const char *base = npu_env(NPU_ENV_XDG_RUNTIME_DIR);
    struct stat status;

    if (!base || stat(base, &status) || status.st_uid != geteuid() ||
        snprintf(out_folder, FOLDER_SIZE, "%s/libnpu", base) >= FOLDER_SIZE)
        snprintf(out_folder, FOLDER_SIZE, "/tmp/libnpu-%u", geteuid());
    mkdir(out_folder, 0700);
    if (lstat(out_folder, &status))
        return false;
    errno = EPERM;
    return S_ISDIR(status.st_mode) && status.st_uid == geteuid() && !(status.st_mode & 0077);
}

static void serve(int connection)
{
    uint64_t deadline = npu_deadline_ms(PATIENCE_MS);
    struct question question;
    struct answer answer = {0};

    if (!npu_socket_receive(connection, &question, sizeof(question), NULL, 0, deadline) ||
        question.protocol != PROTOCOL || question.kind > NPU_INJECT_DEVICE_GONE)
        return;

    struct npu_sim *sim = npu_sim_find(question.index);

    answer.is_open = sim != NULL;
    if (sim && question.inject)
        npu_sim_inject(sim, &(npu_injection){.kind = question.kind,
                                             .after = question.after,
                                             .argument = question.argument});
    else if (sim)
        npu_sim_describe_process(sim, &answer.process);
    npu_socket_send(connection, &answer, sizeof(answer), NULL, 0, deadline);
}

static void *run(void *unused)
{
    for (;;) {
        struct pollfd waiting = {.fd = listener, .events = POLLIN};

        if (poll(&waiting, 1, HEARTBEAT_MS) > 0) {
            NPU_AUTO_CLOSE int connection = npu_socket_accept(listener);

            if (connection >= 0)
                serve(connection);
            else
                poll(NULL, 0, HEARTBEAT_MS); /* out of descriptors, most likely */
        }
        for (unsigned int index = 0; index < NPU_MAX_DEVICES; index++)
            if (npu_sim_find(index))
                npu_sim_heartbeat(npu_sim_find(index));
    }
    return unused;
}

static void forget_in_child(void)
{
    npu_close(&listener);
}

__attribute__((destructor)) static void remove_socket(void)
{
    if (listener >= 0)
        unlink(own_socket);
}

npu_status npu_sim_service_start(void)
{
    static bool started;
    char folder[FOLDER_SIZE];

    if (started)
        return NPU_OK;
    if (listener < 0 && find_folder(folder)) {
        snprintf(own_socket, sizeof(own_socket), "%s/%d", folder, getpid());
        unlink(own_socket);
        listener = npu_socket_listen_unix(own_socket, SOCK_SEQPACKET);
        pthread_atfork(NULL, NULL, forget_in_child);
    }
    if (listener < 0)
        npu_log(NPU_LOG_INFO, "npu-smi will not see this process: %s: %m", folder);
    NPU_TRY(npu_thread_start("npu-sim", run, NULL, NULL));
    started = true;
    return NPU_OK;
}

/* Whether the process answered, and has the device open. Clears away a dead one's socket. */
static bool ask(const char *folder, pid_t pid, const struct question *question,
                struct answer *out_answer)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/%d", folder, pid);

    /* An interrupt here would pass for a process that does not answer. */
    NPU_UNINTERRUPTIBLE();
    uint64_t deadline = npu_deadline_ms(PATIENCE_MS);
    NPU_AUTO_CLOSE int connection = npu_socket_connect_unix(path, SOCK_SEQPACKET, deadline);

    if (connection < 0) {
        if (errno == ECONNREFUSED && kill(pid, 0) && errno == ESRCH)
            unlink(path);
        return false;
    }
    return npu_socket_send(connection, question, sizeof(*question), NULL, 0, deadline) &&
           npu_socket_receive(connection, out_answer, sizeof(*out_answer), NULL, 0, deadline) &&
           out_answer->is_open;
}

static void ask_all(const struct question *question, npu_process_fn visit, void *user)
{
    char folder[FOLDER_SIZE];
    DIR *listing = find_folder(folder) ? opendir(folder) : NULL;

    if (!listing)
        return;
    for (struct dirent *entry; (entry = readdir(listing));) {
        struct answer answer;
        uint64_t pid;

        if (npu_parse_number(entry->d_name, &pid) && pid <= INT_MAX && (pid_t)pid != getpid() &&
            ask(folder, (pid_t)pid, question, &answer) && visit) {
            answer.process.name[sizeof(answer.process.name) - 1] = '\0';
            visit(&answer.process, user);
        }
    }
    closedir(listing);
}

void npu_sim_visit_others(unsigned int index, npu_process_fn visit, void *user)
{
    ask_all(&(struct question){.protocol = PROTOCOL, .index = index}, visit, user);
}

npu_status npu_sim_inject_others(unsigned int index, const npu_injection *injection)
{
    const struct question question = {.protocol = PROTOCOL,
                                      .index = index,
                                      .inject = true,
                                      .kind = injection->kind,
                                      .after = injection->after,
                                      .argument = injection->argument};
    char folder[FOLDER_SIZE];
    struct answer answer;

    if (injection->pid == NPU_INJECT_EVERYONE)
        ask_all(&question, NULL, NULL);
    else if (!find_folder(folder) || !ask(folder, injection->pid, &question, &answer))
        return npu_invalid("pid %d is no process of this user that has the device open",
                           injection->pid);
    return NPU_OK;
}
