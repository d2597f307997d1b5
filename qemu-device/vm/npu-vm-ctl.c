// SPDX-License-Identifier: MIT
/* Asks a running npu-vm for a hardware event, from the host or from inside the guest. */
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#include "guest/control.h"

static const char usage[] =
    "usage: npu-vm-ctl [--vm NAME] REQUEST\n"
    "\n"
    "  unplug SLOT             press the slot's button, and wait until the guest lets go\n"
    "  unplug SLOT surprise    pull the device out without warning\n"
    "  plug SLOT               put a new device into an empty slot\n"
    "  aer SLOT KIND           raise a PCIe error: correctable, nonfatal or fatal\n"
    "  wake                    wake a suspended guest\n"
    "\n"
    "Slots count from 0. NAME is npu-vm's --name, or else its process id. It is\n"
    "needed on a host that runs more than one guest.\n";

static bool find_only_guest(char *name, size_t size)
{
    FILE *sockets = fopen("/proc/net/unix", "re");
    bool several = false;
    char line[512];

    name[0] = '\0';
    while (sockets && fgets(line, sizeof(line), sockets)) {
        char *found = strstr(line, " @" CONTROL_PREFIX);

        if (!found)
            continue;
        found += strlen(" @" CONTROL_PREFIX);
        found[strcspn(found, "\n")] = '\0';
        several |= name[0] && strcmp(name, found) != 0;
        snprintf(name, size, "%s", found);
    }
    if (sockets)
        fclose(sockets);
    if (several)
        fputs("npu-vm-ctl: several guests are running; choose one with --vm\n", stderr);
    else if (!name[0])
        fputs("npu-vm-ctl: no guest is running\n", stderr);
    return name[0] && !several;
}

static int ask(const char *name, const char *request)
{
    char reply[CONTROL_MESSAGE_MAX + 1] = "";
    struct sockaddr_un address;
    socklen_t length = control_address(&address, name);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

    if (fd < 0 || connect(fd, (struct sockaddr *)&address, length) ||
        send(fd, request, strlen(request), MSG_NOSIGNAL) < 0 ||
        recv(fd, reply, CONTROL_MESSAGE_MAX, 0) < 0) {
        fprintf(stderr, "npu-vm-ctl: cannot reach the guest '%s': %m\n", name);
        return EXIT_FAILURE;
    }
    close(fd);
    if (strcmp(reply, "ok") == 0)
        return EXIT_SUCCESS;
    fprintf(stderr, "npu-vm-ctl: %s\n", reply[0] ? reply : "the guest ended");
    return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    char name[96], request[CONTROL_MESSAGE_MAX] = "";
    bool named = argc > 2 && strcmp(argv[1], "--vm") == 0;
    int first = named ? 3 : 1;

    if (argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)) {
        fputs(usage, stdout);
        return EXIT_SUCCESS;
    }
    if (first >= argc || argv[first][0] == '-') {
        fputs(usage, stderr);
        return 2;
    }
    if (!named && !find_only_guest(name, sizeof(name)))
        return EXIT_FAILURE;
    for (int i = first; i < argc; i++) {
        size_t used = strlen(request);

        snprintf(request + used, sizeof(request) - used, "%s ", argv[i]);
    }
    return ask(named ? argv[2] : name, request);
}
