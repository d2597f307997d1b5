// SPDX-License-Identifier: MIT
/*
 * The guest's file systems. The initramfs holds /upper, with the files that npu-vm adds to the
 * guest. It becomes a layer over the host's root or, with --standalone, the root.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "init.h"

/* ../coherent9p builds on this cache mode. */
#define NINE_P "trans=virtio,version=9p2000.L,msize=512000,access=any,noxattr,cache=readahead"
#define PLAIN  (MS_NOSUID | MS_NODEV | MS_NOATIME)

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

/* A share's tag, which is also where it waits in the initramfs. */
static const char *share_tag(int index)
{
    static char tag[32];

    snprintf(tag, sizeof(tag), "share%d", index);
    return tag;
}

static void mount_host(char **shares)
{
    mount_at("/host", "root", "9p", MS_RDONLY, NINE_P);
    for (int i = 0; shares[i]; i++)
        mount_at(share_tag(i), share_tag(i), "9p", PLAIN, NINE_P);
    make_folders("/work");
    mount_at("/new", "overlay", "overlay", PLAIN,
             "lowerdir=/host,upperdir=/upper,workdir=/work,xino=off");
    system_load_module("/coherent9p.ko", "");
}

static void mount_kernel_folders(void)
{
    mount_at("/proc", "proc", "proc", 0, NULL);
    mount_at("/sys", "sysfs", "sysfs", 0, NULL);
    /* A user's kernel may lack these, and then has no such folder. */
    if (access("/sys/kernel/debug", F_OK) == 0)
        mount_at("/sys/kernel/debug", "debugfs", "debugfs", 0, NULL);
    if (access("/sys/kernel/tracing", F_OK) == 0)
        mount_at("/sys/kernel/tracing", "tracefs", "tracefs", 0, NULL);
    mount_at("/dev", "devtmpfs", "devtmpfs", 0, NULL);
    mount_at("/dev/pts", "devpts", "devpts", 0, "gid=5,mode=620");
    if (symlink("/proc/self/fd", "/dev/fd") || symlink("fd/0", "/dev/stdin") ||
        symlink("fd/1", "/dev/stdout") || symlink("fd/2", "/dev/stderr"))
        die("link /dev/fd");
}

static void mount_private_folders(void)
{
    const char *runtime = setting("runtime-folder");

    mount_at("/dev/shm", "tmpfs", "tmpfs", MS_NOSUID | MS_NODEV, NULL);
    mount_at("/run", "tmpfs", "tmpfs", MS_NOSUID | MS_NODEV, NULL);
    mount_at(setting("temporary-folder"), "tmpfs", "tmpfs", MS_NOSUID | MS_NODEV, NULL);
    make_folders(runtime);
    if (chmod(runtime, 0700) ||
        chown(runtime, strtoul(setting("uid"), NULL, 10), strtoul(setting("gid"), NULL, 10)))
        die("make %s", runtime);
}

void mounts_set_up(void)
{
    char **shares = setting_list("share");
    int initramfs = open("/", O_PATH | O_CLOEXEC);

    if (setting("standalone"))
        mount_at("/new", "/upper", NULL, MS_BIND, NULL);
    else
        mount_host(shares);
    if (chdir("/new") || mount(".", "/", NULL, MS_MOVE, NULL) || chroot(".") || chdir("/"))
        die("switch to the new root");

    mount_kernel_folders();
    mount_private_folders();
    for (int i = 0; shares[i]; i++) {
        make_folders(shares[i]);
        if (move_mount(initramfs, share_tag(i), AT_FDCWD, shares[i], 0))
            die("mount %s", shares[i]);
    }
    close(initramfs);
    free(shares);
}

void mounts_prepare_udev(void)
{
    /* The host's rules are for the host's hardware, and slow to read. */
    mount_at("/lib/udev/rules.d", "/npu-vm/rules.d", NULL, MS_BIND, NULL);
    mount_at("/etc/udev", "tmpfs", "tmpfs", MS_RDONLY, NULL);
}

void mounts_seal(void)
{
    if (setting("read-only") && mount(NULL, "/", NULL, MS_REMOUNT | MS_RDONLY | PLAIN, NULL))
        die("make / read-only");
}
