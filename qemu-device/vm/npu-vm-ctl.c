// SPDX-License-Identifier: MIT
/* Sends a request to a running npu-vm, from the host or from inside the guest. */
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "guest/control.h"

#define NAME_SIZE 96
/* In the flags of /proc/net/unix. */
#define LISTENING " 00010000 "

static const char usage[] =
    "usage: npu-vm-ctl [--vm NAME] [--node K] REQUEST\n"
    "\n"
    "On the host:\n"
    "  exec [--root] [--env NAME[=VALUE]]... [--] [COMMAND...]\n"
    "                          run a command or a shell in the guest; --node all runs it on each\n"
    "  gdb [ARG...]            attach gdb to the kernel of an npu-vm --gdb\n"
    "  gdb-firmware [ARG...]   attach gdb to the device of an npu-vm --gdb-firmware\n"
    "  list                    print the names of your guests\n"
    "  stop                    end the guest, or all nodes, and wait for that\n"
    "\n"
    "On the host or in the guest:\n"
    "  status                  say what each node is doing\n"
    "  log                     print the end of the kernel's log\n"
    "  unplug SLOT             press the slot's button, and wait until the guest lets go\n"
    "  unplug SLOT surprise    pull the device out without warning\n"
    "  plug SLOT               put a new device into an empty slot\n"
    "  aer SLOT KIND           raise a PCIe error: correctable, nonfatal or fatal\n"
    "  wake                    wake a suspended guest\n"
    "  cut NODE                take a node's network link down\n"
    "  restore NODE            bring it back\n"
    "  power-off NODE          end a node without warning\n"
    "\n"
    "Slots and nodes count from 0. NAME is npu-vm's --name, or else its process id. It is\n"
    "needed if you run more than one npu-vm. Without --node, a request is for node 0 or, from\n"
    "a guest, for that guest.\n";

/* Counts the user's guests, and gives the last one's name. Prints each name if asked to. */
static int find_guests(char out_name[NAME_SIZE], bool print)
{
    FILE *sockets = fopen("/proc/net/unix", "re");
    char line[512], prefix[32];
    int count = 0;

    snprintf(prefix, sizeof(prefix), " @" CONTROL_HOST_PREFIX, geteuid());
    while (sockets && fgets(line, sizeof(line), sockets)) {
        char *found = strstr(line, prefix);

        if (!found || !strstr(line, LISTENING))
            continue;
        found += strlen(prefix);
        snprintf(out_name, NAME_SIZE, "%.*s", (int)strcspn(found, "\n"), found);
        if (print)
            puts(out_name);
        count++;
    }
    if (sockets)
        fclose(sockets);
    return count;
}

/* With no name, connects to the init of the guest that we are in. */
static int connect_to(const char *name)
{
    struct sockaddr_un address = {AF_UNIX, CONTROL_GUEST_PATH};
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    socklen_t length = sizeof(address);
    struct ucred peer;

    if (name) {
        snprintf(address.sun_path, sizeof(address.sun_path), "@" CONTROL_HOST_PREFIX "%s",
                 geteuid(), name);
        length = offsetof(struct sockaddr_un, sun_path) + strlen(address.sun_path);
        address.sun_path[0] = '\0';
    }
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, length) ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}))
        return -1;
    /* Anyone can take an abstract name. */
    errno = EPERM;
    return name && peer.uid != geteuid() ? -1 : fd;
}

static int ask(const char *name, const char *node, char **words)
{
    static char reply[CONTROL_REPLY_MAX + 1];
    char request[CONTROL_REQUEST_MAX] = "";
    int fd = connect_to(name);

    if (node)
        snprintf(request, sizeof(request), "node %s ", node);
    for (; *words; words++) {
        size_t used = strlen(request);

        snprintf(request + used, sizeof(request) - used, "%s ", *words);
    }
    if (fd < 0 || send(fd, request, strlen(request), MSG_NOSIGNAL) < 0 ||
        recv(fd, reply, CONTROL_REPLY_MAX, 0) < 0) {
        fprintf(stderr, "npu-vm-ctl: cannot reach the guest '%s': %m\n", name ?: "");
        return EXIT_FAILURE;
    }
    close(fd);
    if (strncmp(reply, "ok", 2) == 0)
        return fputs(reply + 2, stdout) < 0 || fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
    fprintf(stderr, "npu-vm-ctl: %s\n", reply[0] ? reply : "the guest ended");
    return EXIT_FAILURE;
}

/* npu-vm already relays streams and terminals; npu_vm/client.py goes on from here. */
static int hand_over(const char *name, const char *node, char **words, int count)
{
    char path[PATH_MAX] = "";
    const char *arguments[count + 5];

    if (readlink("/proc/self/exe", path, sizeof(path) - sizeof("npu-vm")) > 0) {
        memcpy(strrchr(path, '/') + 1, "npu-vm", sizeof("npu-vm"));
        memcpy(arguments, (const char *[]){path, "--client", name, node ?: "0"},
               4 * sizeof(char *));
        memcpy(arguments + 4, words, (count + 1) * sizeof(char *));
        execv(path, (char **)arguments);
    }
    fprintf(stderr, "npu-vm-ctl: cannot run %s: %m\n", path);
    return 125;
}

static bool is(const char *word, const char *other)
{
    return strcmp(word, other) == 0;
}

int main(int argc, char **argv)
{
    const char *name = NULL, *node = NULL;
    char **words = argv + 1, only[NAME_SIZE];

    if (argc == 2 && (is(argv[1], "--help") || is(argv[1], "-h"))) {
        fputs(usage, stdout);
        return EXIT_SUCCESS;
    }
    if (argc == 2 && is(argv[1], "list")) {
        find_guests(only, true);
        return EXIT_SUCCESS;
    }
    for (; words[0] && words[1] && (is(words[0], "--vm") || is(words[0], "--node")); words += 2)
        *(is(words[0], "--vm") ? &name : &node) = words[1];
    if (!words[0] || words[0][0] == '-' || is(words[0], "list")) {
        fputs(usage, stderr);
        return 2;
    }
    bool is_exec = is(words[0], "exec");

    if (!name && access(CONTROL_GUEST_PATH, F_OK)) {
        int count = find_guests(only, false);

        if (count != 1) {
            fprintf(stderr, "npu-vm-ctl: %s\n",
                    count ? "several guests are running; choose one with --vm"
                          : "no guest is running");
            return is_exec ? 125 : EXIT_FAILURE;
        }
        name = only;
    }
    if (name && (is_exec || is(words[0], "gdb") || is(words[0], "gdb-firmware")))
        return hand_over(name, node, words, (int)(argv + argc - words));
    return ask(name, node, words);
}
