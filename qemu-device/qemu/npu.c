/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The NPU as a PCI Express endpoint
 *
 * What the device does is in a shared library, the model (npu_model.h). This
 * file gives it configuration space, BARs and MSI-X, and stops it with the VM.
 */

#include "qemu/osdep.h"
#include <dlfcn.h>
#include "hw/pci/msix.h"
#include "hw/pci/pci_bridge.h"
#include "hw/pci/pcie.h"
#include "migration/vmstate.h"
#include "qapi/error.h"
#include "qemu/log.h"
#include "qemu/module.h"
#include "qemu/rcu.h"
#include "qemu/timer.h"
#include "qemu/units.h"
#include "npu.h"
#include "trace.h"

#define NPU_CAP_PM          0x60
#define NPU_CAP_EXPRESS     0x80
#define NPU_CAP_AER         0x100

#define NPU_MEMORY_ALIGN    (2 * MiB)
#define NPU_MEMORY_MIN      (16 * MiB)
#define NPU_MEMORY_MAX      (64 * GiB)

#define NPU_REMOVAL_POLL_MS 100

/* The model's callbacks */

static void npu_host_discard(void *opaque, uint64_t offset, uint64_t size)
{
    NpuState *s = opaque;

    trace_npu_discard(s, offset, size);
    if (!QEMU_IS_ALIGNED(offset | size, qemu_real_host_page_size()) ||
        ram_block_discard_range(s->memory.ram_block, offset, size)) {
        memset(qemu_ram_get_host_addr(s->memory.ram_block) + offset, 0, size);
    }
}

static void npu_host_interrupt(void *opaque, unsigned int vector)
{
    NpuState *s = opaque;

    if (!qatomic_fetch_or(&s->irq_pending, 1u << vector)) {
        qemu_bh_schedule(s->irq_bh);
    }
}

static void npu_irq_bh(void *opaque)
{
    NpuState *s = opaque;
    unsigned int pending;

    /* A message is a write by the device, so it waits for the VM too. */
    if (s->paused) {
        return;
    }
    pending = qatomic_xchg(&s->irq_pending, 0);
    if (!DEVICE(s)->realized || s->removed || !msix_enabled(PCI_DEVICE(s))) {
        return;
    }
    for (unsigned int vector = 0; vector < NPU_IRQ_COUNT; vector++) {
        if (pending & (1u << vector)) {
            trace_npu_interrupt(s, vector);
            msix_notify(PCI_DEVICE(s), vector);
        }
    }
}

static void npu_host_thread_start(void *opaque)
{
    sigset_t all;

    /* QEMU's signals are meant for its main loop and its vCPUs. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    rcu_register_thread();
}

static void npu_host_thread_stop(void *opaque)
{
    rcu_unregister_thread();
}

void npu_guest_error(void *opaque, const char *message)
{
    trace_npu_guest_error(opaque, message);
    qemu_log_mask(LOG_GUEST_ERROR, "npu: %s\n", message);
}

static const struct npu_model_host npu_host = {
    .map = npu_dma_map,
    .unmap = npu_dma_unmap,
    .wrote = npu_dma_wrote,
    .discard = npu_host_discard,
    .interrupt = npu_host_interrupt,
    .thread_start = npu_host_thread_start,
    .thread_stop = npu_host_thread_stop,
    .guest_error = npu_guest_error,
    .hold = npu_gdb_host_hold,
};

/* Call the model's reset() or unplug(), both of which wait for its threads. */
static void npu_stop(NpuState *s, void (*stop)(struct npu_model *model))
{
    npu_dma_set_blocked(s, true);
    stop(s->model);
    qatomic_set(&s->irq_pending, 0);
    npu_dma_set_blocked(s, false);
}

static void npu_vm_state_changed(void *opaque, bool running, RunState state)
{
    NpuState *s = opaque;

    if (npu_gdb_vm_state_changed(s, running)) {
        return; /* the core has to step while the machine stands still */
    }

    trace_npu_paused(s, !running);
    s->paused = !running;
    if (running) {
        s->api->set_paused(s->model, false);
        qemu_bh_schedule(s->irq_bh);
    } else {
        /* See npu-dma.c. Stopping the vCPUs has just dropped the BQL too. */
        bql_unlock();
        s->api->set_paused(s->model, true);
        bql_lock();
    }
}

/* BARs */

static uint64_t npu_regs_read(void *opaque, hwaddr offset, unsigned size)
{
    NpuState *s = opaque;
    uint64_t value = s->api->read(s->model, offset, size);

    trace_npu_reg_read(s, offset, value);
    return value;
}

static void npu_regs_write(void *opaque, hwaddr offset, uint64_t value,
                           unsigned size)
{
    NpuState *s = opaque;

    trace_npu_reg_write(s, offset, value);
    /*
     * A write may wait for running tiles or zero gigabytes. The access holds
     * the region, and so the model, even if the device is unplugged meanwhile.
     */
    bql_unlock();
    s->api->write(s->model, offset, value, size);
    bql_lock();
}

static const MemoryRegionOps npu_regs_ops = {
    .read = npu_regs_read,
    .write = npu_regs_write,
    .endianness = DEVICE_LITTLE_ENDIAN,
    .valid = { .min_access_size = 4, .max_access_size = 8 },
    .impl = { .min_access_size = 4, .max_access_size = 8 },
};

static uint64_t npu_absent_read(void *opaque, hwaddr offset, unsigned size)
{
    return UINT64_MAX;
}

static void npu_absent_write(void *opaque, hwaddr offset, uint64_t value,
                             unsigned size)
{
}

static const MemoryRegionOps npu_absent_ops = {
    .read = npu_absent_read,
    .write = npu_absent_write,
    .endianness = DEVICE_LITTLE_ENDIAN,
    .valid = { .min_access_size = 1, .max_access_size = 8, .unaligned = true },
    .impl = { .min_access_size = 1, .max_access_size = 8, .unaligned = true },
};

/* Configuration space */

static bool npu_is_bus_master(PCIDevice *dev)
{
    return pci_get_word(dev->config + PCI_COMMAND) & PCI_COMMAND_MASTER;
}

static uint32_t npu_config_read(PCIDevice *dev, uint32_t address, int len)
{
    if (NPU(dev)->removed) {
        return UINT32_MAX;
    }
    return pci_default_read_config(dev, address, len);
}

static void npu_config_write(PCIDevice *dev, uint32_t address, uint32_t value,
                             int len)
{
    NpuState *s = NPU(dev);
    bool was_bus_master = npu_is_bus_master(dev);

    if (s->removed) {
        return;
    }
    pci_default_write_config(dev, address, value, len);
    pcie_aer_write_config(dev, address, value, len);
    if (was_bus_master && !npu_is_bus_master(dev)) {
        /* Only a reset makes the model give up the pointers that it holds. */
        npu_stop(s, s->api->reset);
    }
    pcie_cap_flr_write_config(dev, address, value, len);
}

/* Surprise removal */

static bool npu_get_removed(Object *obj, Error **errp)
{
    return NPU(obj)->removed;
}

/* A slot tells nobody when the guest turns it off, hence the polling. */
static void npu_finish_removal(void *opaque)
{
    NpuState *s = opaque;
    PCIDevice *port = pci_bridge_get_device(pci_get_bus(PCI_DEVICE(s)));
    uint16_t control = pci_get_word(port->config + port->exp.exp_cap +
                                    PCI_EXP_SLTCTL);

    if ((control & PCI_EXP_SLTCTL_PCC) != PCI_EXP_SLTCTL_PWR_OFF ||
        (control & PCI_EXP_SLTCTL_PIC) != PCI_EXP_SLTCTL_PWR_IND_OFF) {
        timer_mod(s->removal_timer,
                  qemu_clock_get_ms(QEMU_CLOCK_VIRTUAL) + NPU_REMOVAL_POLL_MS);
        return;
    }
    hotplug_handler_unplug(qdev_get_hotplug_handler(DEVICE(s)), DEVICE(s),
                           &error_abort);
    object_unparent(OBJECT(s));
}

/*
 * device_del asks the guest first, and an unmapped BAR reads as zero where
 * real hardware gives all ones. So the device stays on the bus and plays dead,
 * while its slot reports that it is empty. It goes once the guest has powered
 * the slot off.
 */
static void npu_set_removed(Object *obj, bool value, Error **errp)
{
    NpuState *s = NPU(obj);
    PCIDevice *port = NULL;
    uint8_t *cap;

    if (DEVICE(s)->realized) {
        port = pci_bridge_get_device(pci_get_bus(PCI_DEVICE(s)));
    }
    if (!port || !pci_is_express_downstream_port(port)) {
        error_setg(errp, "the device is not in a PCI Express slot");
        return;
    }
    if (!value || s->removed) {
        error_setg(errp, "a device can be removed once, and for good");
        return;
    }

    trace_npu_surprise_removal(s);
    s->removed = true;
    npu_stop(s, s->api->unplug);
    memory_region_set_enabled(&s->absent, true);

    cap = port->config + port->exp.exp_cap;
    pci_word_test_and_clear_mask(cap + PCI_EXP_LNKSTA, PCI_EXP_LNKSTA_DLLLA);
    pci_word_test_and_clear_mask(cap + PCI_EXP_SLTSTA, PCI_EXP_SLTSTA_PDS);
    pci_word_test_and_set_mask(cap + PCI_EXP_SLTSTA, PCI_EXP_SLTSTA_PDC);
    /* The button is the one public way to raise the slot's interrupt. */
    pcie_cap_slot_push_attention_button(port);
    pci_word_test_and_clear_mask(cap + PCI_EXP_SLTSTA, PCI_EXP_SLTSTA_ABP);

    s->removal_timer = timer_new_ms(QEMU_CLOCK_VIRTUAL, npu_finish_removal, s);
    timer_mod(s->removal_timer, qemu_clock_get_ms(QEMU_CLOCK_VIRTUAL));
}

/* Life cycle */

static bool npu_load_library(NpuState *s, Error **errp)
{
    const char *path = s->library ?: NPU_MODEL_LIBRARY;
    /* Never closed: its worker pool serves all devices. */
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);

    s->api = handle ? dlsym(handle, "npu_model_api") : NULL;
    if (!s->api) {
        error_setg(errp, "cannot load the device model: %s", dlerror());
        return false;
    }
    if (s->api->abi != NPU_MODEL_ABI) {
        error_setg(errp, "%s has interface version %u, and QEMU needs %u",
                   path, s->api->abi, NPU_MODEL_ABI);
        return false;
    }
    return true;
}

static bool npu_create_model(NpuState *s, Error **errp)
{
    ERRP_GUARD();
    struct npu_model_config config = {
        .host = &npu_host,
        .opaque = s,
        .memory_size = s->memory_size,
        .threads = s->threads,
    };

    memory_region_init_ram_flags_nomigrate(&s->memory, OBJECT(s), "npu-memory",
                                           s->memory_size, 0, errp);
    if (*errp) {
        return false;
    }
    config.memory = memory_region_get_ram_ptr(&s->memory);
    memcpy(config.uuid, s->uuid.data, sizeof(config.uuid));

    s->irq_bh = qemu_bh_new_guarded(npu_irq_bh, s,
                                    &DEVICE(s)->mem_reentrancy_guard);
    s->model = s->api->create(&config);
    if (!s->model) {
        error_setg_errno(errp, errno, "cannot create the device model");
        return false;
    }
    return true;
}

static void npu_init_bars(NpuState *s)
{
    PCIDevice *dev = PCI_DEVICE(s);
    Object *obj = OBJECT(s);
    uint64_t bar_size = pow2ceil(s->memory_size);

    memory_region_init_io(&s->regs, obj, &npu_regs_ops, s, "npu-regs",
                          NPU_REGS_SIZE);
    /* Writes drop the BQL, so accesses overlap. The model is thread-safe. */
    s->regs.disable_reentrancy_guard = true;
    pci_register_bar(dev, NPU_BAR_REGS, PCI_BASE_ADDRESS_SPACE_MEMORY,
                     &s->regs);

    pci_register_bar(dev, NPU_BAR_DOORBELL, PCI_BASE_ADDRESS_MEM_TYPE_64,
                     &s->doorbell_bar);

    memory_region_init(&s->memory_bar, obj, "npu-memory-bar", bar_size);
    memory_region_add_subregion(&s->memory_bar, 0, &s->memory);
    memory_region_init_io(&s->absent, obj, &npu_absent_ops, s, "npu-absent",
                          bar_size);
    memory_region_set_enabled(&s->absent, false);
    memory_region_add_subregion_overlap(&s->memory_bar, 0, &s->absent, 1);
    pci_register_bar(dev, NPU_BAR_MEMORY,
                     PCI_BASE_ADDRESS_MEM_TYPE_64 |
                     PCI_BASE_ADDRESS_MEM_PREFETCH, &s->memory_bar);
}

static bool npu_init_capabilities(PCIDevice *dev, Error **errp)
{
    if (pci_pm_init(dev, NPU_CAP_PM, errp) < 0) {
        return false;
    }
    pci_set_word(dev->config + NPU_CAP_PM + PCI_PM_PMC, PCI_PM_CAP_VER_1_2);
    pci_set_word(dev->config + NPU_CAP_PM + PCI_PM_CTRL,
                 PCI_PM_CTRL_NO_SOFT_RESET);
    pci_set_word(dev->wmask + NPU_CAP_PM + PCI_PM_CTRL, PCI_PM_CTRL_STATE_MASK);

    if (pcie_endpoint_cap_init(dev, NPU_CAP_EXPRESS) < 0) {
        error_setg(errp, "cannot add the PCI Express capability");
        return false;
    }
    pcie_cap_flr_init(dev);
    pcie_cap_deverr_init(dev);
    if (pcie_aer_init(dev, PCI_ERR_VER, NPU_CAP_AER, PCI_ERR_SIZEOF,
                      errp) < 0) {
        return false;
    }

    if (msix_init_exclusive_bar(dev, NPU_IRQ_COUNT, NPU_BAR_MSIX, errp)) {
        pcie_aer_exit(dev);
        return false;
    }
    for (int vector = 0; vector < NPU_IRQ_COUNT; vector++) {
        msix_vector_use(dev, vector);
    }
    return true;
}

static void npu_realize(PCIDevice *dev, Error **errp)
{
    NpuState *s = NPU(dev);

    if (!pci_bus_is_express(pci_get_bus(dev))) {
        error_setg(errp, "the NPU needs a PCI Express bus");
        return;
    }
    if (s->memory_size < NPU_MEMORY_MIN || s->memory_size > NPU_MEMORY_MAX ||
        !QEMU_IS_ALIGNED(s->memory_size, NPU_MEMORY_ALIGN)) {
        error_setg(errp, "memory must be a multiple of 2 MiB, "
                   "from 16 MiB to 64 GiB");
        return;
    }
    if (qemu_uuid_is_null(&s->uuid)) {
        qemu_uuid_generate(&s->uuid);
    }

    if (!npu_load_library(s, errp) || !npu_create_model(s, errp) ||
        !npu_gdb_init(s, errp) || !npu_doorbells_init(s, errp)) {
        return;
    }
    if (!npu_init_capabilities(dev, errp)) {
        npu_doorbells_exit(s);
        return;
    }
    npu_init_bars(s);
    npu_dma_init(s);

    /* A guest that suspends itself has not been stopped, and wakes unseen. */
    s->paused = !runstate_is_running() && !runstate_check(RUN_STATE_SUSPENDED);
    s->api->set_paused(s->model, s->paused);
    s->vm_state = qemu_add_vm_change_state_handler(npu_vm_state_changed, s);
}

static void npu_exit(PCIDevice *dev)
{
    NpuState *s = NPU(dev);

    timer_free(s->removal_timer);
    qemu_del_vm_change_state_handler(s->vm_state);
    npu_stop(s, s->api->unplug);
    npu_dma_exit(s);
    npu_doorbells_exit(s);
    msix_unuse_all_vectors(dev);
    msix_uninit_exclusive_bar(dev);
    pcie_aer_exit(dev);
    pcie_cap_exit(dev);
}

/* Only now has the last access to a BAR ended. */
static void npu_finalize(Object *obj)
{
    NpuState *s = NPU(obj);

    if (s->model) {
        s->api->destroy(s->model);
    }
    npu_gdb_finalize(s);
    if (s->irq_bh) {
        qemu_bh_delete(s->irq_bh);
    }
}

static void npu_reset(DeviceState *qdev)
{
    NpuState *s = NPU(qdev);
    PCIDevice *dev = PCI_DEVICE(qdev);

    trace_npu_reset(s);
    npu_stop(s, s->api->reset);
    pcie_cap_deverr_reset(dev);
    pci_word_test_and_clear_mask(dev->config + NPU_CAP_PM + PCI_PM_CTRL,
                                 PCI_PM_CTRL_STATE_MASK);
}

static NPU_PROPERTY_CONST Property npu_properties[] = {
    DEFINE_PROP_STRING("library", NpuState, library),
    DEFINE_PROP_SIZE("memory", NpuState, memory_size, 4 * GiB),
    DEFINE_PROP_UINT32("threads", NpuState, threads, 0),
    DEFINE_PROP_UUID_NODEFAULT("uuid", NpuState, uuid),
    DEFINE_PROP_ON_OFF_AUTO("ioeventfd", NpuState, ioeventfd, ON_OFF_AUTO_AUTO),
    DEFINE_PROP_STRING("gdb", NpuState, gdb),
    DEFINE_PROP_BOOL("gdb-wait", NpuState, gdb_wait, false),
    NPU_PROPERTY_END
};

static const VMStateDescription npu_vmstate = {
    .name = TYPE_NPU,
    .unmigratable = 1,
};

static void npu_class_init(ObjectClass *klass, NPU_CLASS_DATA *data)
{
    DeviceClass *dc = DEVICE_CLASS(klass);
    PCIDeviceClass *pc = PCI_DEVICE_CLASS(klass);

    pc->realize = npu_realize;
    pc->exit = npu_exit;
    pc->config_read = npu_config_read;
    pc->config_write = npu_config_write;
    pc->vendor_id = NPU_PCI_VENDOR;
    pc->device_id = NPU_PCI_DEVICE;
    pc->class_id = NPU_PCI_CLASS;
    pc->revision = NPU_HW_REVISION;

    dc->desc = "Neural processing unit";
    dc->vmsd = &npu_vmstate;
    device_class_set_legacy_reset(dc, npu_reset);
    device_class_set_props(dc, npu_properties);
    set_bit(DEVICE_CATEGORY_MISC, dc->categories);

    object_class_property_add_bool(klass, "removed", npu_get_removed,
                                   npu_set_removed);
    object_class_property_set_description(klass, "removed",
        "Set to pull the device out of its slot without telling the guest");
}

static const TypeInfo npu_types[] = {
    {
        .name = TYPE_NPU,
        .parent = TYPE_PCI_DEVICE,
        .instance_size = sizeof(NpuState),
        .instance_finalize = npu_finalize,
        .class_init = npu_class_init,
        .interfaces = (InterfaceInfo[]) {
            { INTERFACE_PCIE_DEVICE },
            { }
        },
    },
};

DEFINE_TYPES(npu_types)
