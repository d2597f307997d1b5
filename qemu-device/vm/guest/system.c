// SPDX-License-Identifier: MIT
/*
 * File systems, modules and udev. The initramfs holds /upper, with the files that npu-vm adds to
 * the guest. It becomes the writable layer over the host's root or, with --standalone, the root.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "init.h"

#define NINE_P   "trans=virtio,version=9p2000.L,msize=512000,access=any,noxattr,"
#define KMEMLEAK "/sys/kernel/debug/kmemleak"

static void make_folders(const char *path)
{
    char partial[PATH_MAX];

    for (size_t end = 1; end <= strlen(path); end++) {
        if (path[end] != '/' && path[end] != '\0')
            continue;
        snprintf(partial, sizeof(partial), "%.*s", (int)end, path);
        mkdir(partial, 0755);
    }
}

static void mount_at(const char *target, const char *source, const char *type, unsigned long flags,
                     const char *options)
{
    make_folders(target);
    if (mount(source, target, type, flags, options))
        die("mount %s", target);
}

static void write_file(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);

    if (fd < 0 || write(fd, text, strlen(text)) < 0)
        die("write %s", path);
    close(fd);
}

static void load_module(const char *path, const char *parameters)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0 || syscall(SYS_finit_module, fd, parameters, 0))
        die("load %s", path);
    close(fd);
}

static void load_modules(const char *key)
{
    char **paths = setting_list(key);

    for (char **path = paths; *path; path++) {
        load_module(*path, "");
        unlink(*path);
    }
    free(paths);
}

static void mount_shares(void)
{
    const char *options = setting("coherent") ? NINE_P "cache=mmap" : NINE_P "cache=loose";
    char **paths = setting_list("share");

    for (int i = 0; paths[i]; i++) {
        char tag[32];

        snprintf(tag, sizeof(tag), "share%d", i);
        mount_at(paths[i], tag, "9p", MS_NOSUID | MS_NODEV, options);
    }
    free(paths);
}

void system_mount(void)
{
    load_modules("boot-module");
    if (setting("standalone")) {
        mount_at("/new", "/upper", NULL, MS_BIND, NULL);
    } else {
        mount_at("/host", "root", "9p", MS_RDONLY, NINE_P "cache=loose");
        make_folders("/work");
        mount_at("/new", "overlay", "overlay", MS_NOSUID | MS_NODEV | MS_NOATIME,
                 "lowerdir=/host,upperdir=/upper,workdir=/work,xino=off");
    }
    if (chdir("/new") || mount(".", "/", NULL, MS_MOVE, NULL) || chroot(".") || chdir("/"))
        die("switch to the new root");

    mount_at("/proc", "proc", "proc", 0, NULL);
    mount_at("/sys", "sysfs", "sysfs", 0, NULL);
    mount_at("/sys/kernel/debug", "debugfs", "debugfs", 0, NULL);
    mount_at("/sys/kernel/tracing", "tracefs", "tracefs", 0, NULL);
    mount_at("/dev", "devtmpfs", "devtmpfs", 0, NULL);
    mount_at("/dev/pts", "devpts", "devpts", 0, "gid=5,mode=620");
    mount_at("/dev/shm", "tmpfs", "tmpfs", MS_NOSUID | MS_NODEV, NULL);
    mount_at("/run", "tmpfs", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755");
    if (symlink("/proc/self/fd", "/dev/fd") || symlink("fd/0", "/dev/stdin") ||
        symlink("fd/1", "/dev/stdout") || symlink("fd/2", "/dev/stderr"))
        die("link /dev/fd");
    mount_shares();
}

static void start_loopback(void)
{
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &request))
        die("start the loopback interface");
    close(fd);
}

void system_configure(void)
{
    static const char name[] = "npu-vm";

    if (sethostname(name, strlen(name)))
        die("set the host name");
    start_loopback();
    /* Tests run as an ordinary user, and read the log and import these kinds of dma-buf. */
    write_file("/proc/sys/kernel/dmesg_restrict", "0");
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
        /* The host's rules are for the host's hardware, and slow to read. */
        mount_at("/lib/udev/rules.d", "/npu-vm/rules.d", NULL, MS_BIND, NULL);
        mount_at("/etc/udev", "tmpfs", "tmpfs", 0, NULL);
        pid = start(udevd, "--daemon");
    }
    load_modules("module");
    if (udevd)
        finish(pid, "start udev");
    if (driver)
        load_module(driver, setting("driver-parameters"));
    if (udevd)
        finish(start("/bin/udevadm", "settle"), "wait for udev");
}

/* Workers may still be freeing what the command's processes left. */
static void unload_driver(void)
{
    for (int tries = 0; syscall(SYS_delete_module, "npu", O_NONBLOCK) && errno != ENOENT; tries++) {
        if (errno != EWOULDBLOCK || tries == 30)
            die("unload the driver");
        sleep(1);
    }
}

void system_report_leaks(void)
{
    char text[4096];
    ssize_t size;
    bool leaked = false;

    /* What the driver still points at is a leak only once it is gone. */
    unload_driver();
    /* kmemleak ignores objects younger than 5 s, and those that changed since the last scan. */
    write_file(KMEMLEAK, "scan");
    sleep(6);
    write_file(KMEMLEAK, "scan");

    int fd = open(KMEMLEAK, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        die("open %s", KMEMLEAK);
    while ((size = read(fd, text, sizeof(text))) > 0) {
        channel_send(FRAME_STDERR, text, size);
        leaked = true;
    }
    close(fd);
    if (leaked)
        write_file("/dev/kmsg", "<3>BUG: kmemleak found unreferenced objects\n");
}
