// SPDX-License-Identifier: MIT
/* Modules, the kernel's settings, udev and the driver. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "init.h"

#define KMEMLEAK "/sys/kernel/debug/kmemleak"

void system_write_file(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);

    if (fd < 0 || write(fd, text, strlen(text)) < 0)
        die("write %s", path);
    close(fd);
}

void system_load_module(const char *path, const char *parameters)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0 || syscall(SYS_finit_module, fd, parameters, 0))
        die("load %s", path);
    close(fd);
}

void system_load_modules(const char *key)
{
    char **paths = setting_list(key);

    for (char **path = paths; *path; path++) {
        system_load_module(*path, "");
        unlink(*path);
    }
    free(paths);
}

void system_configure(void)
{
    /* Only stores to mapped files are held back, and a panic loses those. */
    system_write_file("/proc/sys/vm/dirty_expire_centisecs", "100");
    system_write_file("/proc/sys/vm/dirty_writeback_centisecs", "100");
    /* Tests run as an ordinary user, and read the log and import these kinds of dma-buf. */
    system_write_file("/proc/sys/kernel/dmesg_restrict", "0");
    chmod("/dev/udmabuf", 0666);
    chmod("/dev/dma_heap/system", 0666);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){4096, 524288});
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
}

static pid_t start(const char *program, const char *argument)
{
    pid_t pid = fork();

    if (pid < 0)
        die("fork");
    if (pid == 0) {
        execl(program, program, argument, NULL);
        _exit(127);
    }
    return pid;
}

static void finish(pid_t pid, const char *what)
{
    int status;

    if (waitpid(pid, &status, 0) < 0 || status) {
        errno = EIO;
        die("%s", what);
    }
}

void system_load_driver(void)
{
    const char *driver = setting("driver");
    const char *udevd = driver ? setting("udevd") : NULL;
    pid_t pid = 0;

    if (udevd) {
        mounts_prepare_udev();
        pid = start(udevd, "--daemon");
    }
    system_load_modules("module");
    if (udevd)
        finish(pid, "start udev");
    debugger_prepare();
    if (driver)
        system_load_module(driver, setting("driver-parameters"));
    if (udevd)
        finish(start("/bin/udevadm", "settle"), "wait for udev");
}

/* Workers may still be freeing what the command's processes left. */
static void unload_driver(void)
{
    const char *name = setting("driver-name");

    for (int tries = 0; name && syscall(SYS_delete_module, name, O_NONBLOCK) && errno != ENOENT;
         tries++) {
        if (errno != EWOULDBLOCK || tries == 30)
            die("unload the driver");
        sleep(1);
    }
}

void system_report_leaks(void)
{
    /* What the driver still points at is a leak only once it is gone. */
    unload_driver();
    /* kmemleak ignores objects younger than 5 s, and those that changed since the last scan. */
    system_write_file(KMEMLEAK, "scan");
    sleep(6);
    system_write_file(KMEMLEAK, "scan");
    if (channel_send_file(FRAME_STDERR, KMEMLEAK))
        system_write_file("/dev/kmsg", "<3>BUG: kmemleak found unreferenced objects\n");
}
