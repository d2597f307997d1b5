// SPDX-License-Identifier: MIT
/* Faults on demand. */
#include <stdlib.h>

#include "device.h"

struct npu_injection {
    LIST_ENTRY(npu_injection) link;
    enum npu_hw_inject kind;
    unsigned int context; /* 0 for all */
    bool mailbox;
    bool due;
    uint64_t after;
    uint64_t arg;
};

static bool is_device_wide(enum npu_hw_inject kind)
{
    return kind >= NPU_HW_INJECT_CRASH;
}

static void strike(struct npu_model *model, enum npu_hw_inject kind, uint64_t arg)
{
    static const unsigned int alerts[NPU_HW_INJECT_COUNT] = {
        [NPU_HW_INJECT_CRASH] = NPU_ATTENTION_CRASH,
        [NPU_HW_INJECT_LOCKUP] = NPU_ATTENTION_LOCKUP,
        [NPU_HW_INJECT_GONE] = NPU_ATTENTION_GONE,
    };

    if (kind == NPU_HW_INJECT_LOST_IRQ)
        model->interrupts_to_lose = arg ? arg : 1;
    else
        npu_core_alert(model, alerts[kind]);
}

static void disarm(struct npu_model *model, struct npu_injection *injection)
{
    LIST_REMOVE(injection, link);
    free(injection);
    model->injecting = !LIST_EMPTY(&model->injections);
}

/* A walk during which the current member may be disarmed. */
#define FOR_EACH_INJECTION(injection, model)                                                       \
    for (struct npu_injection *injection = LIST_FIRST(&(model)->injections), *following;           \
         injection && (following = LIST_NEXT(injection, link), true); injection = following)

/* Context 0 clears everyone's. */
void npu_inject_clear(struct npu_model *model, unsigned int context)
{
    pthread_mutex_lock(&model->lock);
    FOR_EACH_INJECTION (injection, model)
        if (!context || injection->context == context)
            disarm(model, injection);
    pthread_mutex_unlock(&model->lock);
    if (!context) {
        model->interrupts_to_lose = 0;
        model->attention &= ~(NPU_ATTENTION_CRASH | NPU_ATTENTION_LOCKUP);
    }
}

static bool arm_later(struct npu_model *model, const struct npu_injection *wanted)
{
    struct npu_injection *added = malloc(sizeof(*added));

    if (!added)
        return false;
    *added = *wanted;
    pthread_mutex_lock(&model->lock);
    FOR_EACH_INJECTION (injection, model)
        if (injection->kind == added->kind && injection->context == added->context)
            disarm(model, injection);
    LIST_INSERT_HEAD(&model->injections, added, link);
    model->injecting = true;
    pthread_mutex_unlock(&model->lock);
    return true;
}

/* A write to NPU_REG_INJECT_KIND. */
bool npu_inject_arm(struct npu_model *model, uint64_t kind)
{
    uint64_t context = model->inject_context;
    bool mailbox = kind & NPU_HW_INJECT_MAILBOX;

    kind &= ~(uint64_t)NPU_HW_INJECT_MAILBOX;
    if (kind >= NPU_HW_INJECT_COUNT || context >= NPU_HW_CONTEXTS)
        return false;

    struct npu_injection wanted = {
        .kind = kind,
        .context = context,
        .mailbox = mailbox,
        .due = !mailbox && !model->inject_after,
        .after = model->inject_after,
        .arg = model->inject_arg,
    };

    if (kind == NPU_HW_INJECT_CLEAR)
        npu_inject_clear(model, context);
    else if (!wanted.due || !is_device_wide(kind))
        return arm_later(model, &wanted);
    else if (kind == NPU_HW_INJECT_GONE)
        npu_device_unplug(model);
    else
        strike(model, kind, wanted.arg);
    return true;
}

static bool concerns(const struct npu_injection *injection, unsigned int context)
{
    return !injection->context || injection->context == context;
}

void npu_inject_count(struct npu_model *model, unsigned int context, bool mailbox)
{
    pthread_mutex_lock(&model->lock);
    FOR_EACH_INJECTION (injection, model) {
        if (injection->due || injection->mailbox != mailbox ||
            !(mailbox || concerns(injection, context)))
            continue;
        injection->due = injection->after-- == 0;
        if (injection->due && is_device_wide(injection->kind)) {
            strike(model, injection->kind, injection->arg);
            disarm(model, injection);
        }
    }
    pthread_mutex_unlock(&model->lock);
}

struct npu_injected_faults npu_inject_take(struct npu_model *model, unsigned int context)
{
    struct npu_injected_faults injected = {0};

    pthread_mutex_lock(&model->lock);
    FOR_EACH_INJECTION (injection, model) {
        if (!injection->due || !concerns(injection, context))
            continue;
        if (injection->kind == NPU_HW_INJECT_SLOW) {
            injected.delay_ns +=
                injection->arg < NPU_DELAY_MAX / 1000 ? injection->arg * 1000 : NPU_DELAY_MAX;
        } else if (!injected.hang && !injected.memory_error) {
            injected.hang = injection->kind == NPU_HW_INJECT_ENGINE_HANG;
            injected.memory_error = !injected.hang;
            disarm(model, injection);
        }
    }
    pthread_mutex_unlock(&model->lock);
    return injected;
}
