// SPDX-License-Identifier: MIT
/* Stops and steps the core, and keeps its breakpoints. They outlast a reset. */
#include "gdb_target.h"

/* A step keeps the hold, unless it takes the host to boot the core first. */
static void update_hold(struct npu_gdb_target *target)
{
    struct npu_model *model = target->model;
    bool hold =
        target->mode == NPU_GDB_STOPPED || (target->mode == NPU_GDB_STEPPING && target->core_is_on);

    if (hold == target->holding)
        return;
    target->holding = hold;
    if (hold)
        npu_clock_stop(model);
    else
        npu_clock_start(model);
    if (model->config.host->hold)
        model->config.host->hold(model->config.opaque, hold);
}

static void set_mode(struct npu_gdb_target *target, enum npu_gdb_mode mode)
{
    target->mode = mode;
    update_hold(target);
    npu_core_alert(target->model, NPU_ATTENTION_DEBUG);
}

void npu_gdb_target_stop(struct npu_gdb_target *target, enum npu_gdb_signal signal)
{
    if (target->mode == NPU_GDB_STOPPED)
        return;
    target->signal = signal;
    set_mode(target, NPU_GDB_STOPPED);
}

void npu_gdb_target_resume(struct npu_gdb_target *target, enum npu_gdb_mode mode, bool pass_trap)
{
    target->crashing |= target->trapped && pass_trap;
    target->trapped = false;
    target->hit.size = 0;
    target->waits = false;
    set_mode(target, mode);
}

void npu_gdb_target_detach(struct npu_gdb_target *target)
{
    memset(target->breakpoints, 0, sizeof(target->breakpoints));
    memset(target->breakpoint_types, 0, sizeof(target->breakpoint_types));
    target->watchpoint_count = 0;
    target->attached = false;
    npu_gdb_target_resume(target, NPU_GDB_RUNNING, false);
}

void npu_gdb_target_switch(struct npu_gdb_target *target, bool on)
{
    target->model->cpu->breakpoints = target->breakpoints;
    target->core_is_on = on;
    target->trapped = target->crashing = false;
    update_hold(target);
}

static bool set_breakpoint(struct npu_gdb_target *target, enum npu_gdb_point type, uint64_t address,
                           bool present)
{
    if (address >= NPU_CORE_RAM_SIZE || address % 4)
        return false;
    /* A function that gdb calls returns to the stack. The fetch fault there stops the core. */
    if (address >= NPU_CORE_CODE_SIZE)
        return true;

    uint8_t *types = &target->breakpoint_types[address / 4];

    *types = present ? *types | 1 << type : *types & ~(1 << type);
    target->breakpoints[address / 4] = *types;
    npu_cpu_forget(target->model->cpu, address);
    return true;
}

/* A packet may come twice, so neither a point that is there nor one that is not is an error. */
bool npu_gdb_target_set_point(struct npu_gdb_target *target, struct npu_gdb_watchpoint point,
                              bool present)
{
    if (point.type < NPU_GDB_WATCH_WRITE)
        return set_breakpoint(target, point.type, point.address, present);
    for (unsigned int i = 0; i < target->watchpoint_count; i++) {
        struct npu_gdb_watchpoint *old = &target->watchpoints[i];

        if (old->type == point.type && old->address == point.address && old->size == point.size)
            *old = target->watchpoints[--target->watchpoint_count];
    }
    if (!present)
        return true;
    if (!point.size || target->watchpoint_count == NPU_GDB_WATCHPOINTS)
        return false;
    target->watchpoints[target->watchpoint_count++] = point;
    return true;
}

bool npu_gdb_target_read(struct npu_gdb_target *target, uint64_t address, uint8_t *out_byte)
{
    uint64_t value;

    if (address < NPU_CORE_RAM_SIZE)
        value = target->model->cpu->ram[address];
    else if (address >= NPU_CORE_IO || !npu_io_load(target->model, address, 1, &value))
        return false;
    *out_byte = value;
    return true;
}

bool npu_gdb_target_write(struct npu_gdb_target *target, uint64_t address, uint8_t byte)
{
    if (address >= NPU_CORE_RAM_SIZE)
        return npu_shared_write(target->model, address - NPU_CORE_SHARED, 1, byte);
    target->model->cpu->ram[address] = byte;
    npu_cpu_forget(target->model->cpu, address);
    return true;
}

/* On RISC-V, gdb expects a watchpoint to stop the core before the access. */
static bool hits_watchpoint(struct npu_gdb_target *target)
{
    struct npu_cpu_access access = npu_cpu_next_access(target->model->cpu);

    for (unsigned int i = 0; access.size && i < target->watchpoint_count; i++) {
        struct npu_gdb_watchpoint point = target->watchpoints[i];

        if (point.type == (access.write ? NPU_GDB_WATCH_READ : NPU_GDB_WATCH_WRITE))
            continue;
        if (access.address - point.address < point.size ||
            point.address - access.address < access.size) {
            target->hit = point;
            return true;
        }
    }
    return false;
}

static enum npu_cpu_exit advance(struct npu_gdb_target *target, unsigned int jumps)
{
    struct npu_cpu *cpu = target->model->cpu;
    enum npu_cpu_exit exit = NPU_CPU_BUDGET;

    if (target->mode == NPU_GDB_STEPPING) {
        if (!hits_watchpoint(target) && npu_cpu_step(cpu) == NPU_CPU_TRAP)
            return NPU_CPU_TRAP;
        return NPU_CPU_BREAK;
    }
    if (!target->watchpoint_count)
        return npu_cpu_run(cpu, jumps);
    for (; jumps && exit == NPU_CPU_BUDGET; jumps--) {
        if ((cpu->pc < NPU_CORE_CODE_SIZE && target->breakpoints[cpu->pc / 4]) ||
            hits_watchpoint(target))
            return NPU_CPU_BREAK;
        exit = npu_cpu_step(cpu);
    }
    return exit;
}

/* EBREAK is no SIGTRAP, which gdb would never pass on: the firmware uses it to give up. */
static enum npu_gdb_signal signal_of(enum npu_cpu_cause cause)
{
    switch (cause) {
    case NPU_CAUSE_FETCH_MISALIGNED:
        return NPU_GDB_SIGBUS;
    case NPU_CAUSE_ILLEGAL:
        return NPU_GDB_SIGILL;
    case NPU_CAUSE_BREAKPOINT:
        return NPU_GDB_SIGABRT;
    case NPU_CAUSE_ECALL:
        return NPU_GDB_SIGSYS;
    default:
        return NPU_GDB_SIGSEGV;
    }
}

enum npu_cpu_exit npu_gdb_target_run(struct npu_gdb_target *target, unsigned int jumps)
{
    if (target->waits)
        npu_gdb_target_stop(target, NPU_GDB_SIGTRAP);
    if (target->mode == NPU_GDB_STOPPED)
        return NPU_CPU_BUDGET;
    if (target->crashing)
        return NPU_CPU_TRAP;

    enum npu_cpu_exit exit = advance(target, jumps);

    target->trapped = exit == NPU_CPU_TRAP && target->attached;
    if (target->trapped)
        npu_gdb_target_stop(target, signal_of(target->model->cpu->cause));
    else if (exit == NPU_CPU_BREAK)
        npu_gdb_target_stop(target, NPU_GDB_SIGTRAP);
    return target->mode == NPU_GDB_STOPPED ? NPU_CPU_BUDGET : exit;
}
