// SPDX-License-Identifier: MIT
/*
 * The host's hold on the device. Between two runs of its firmware the core's thread has no pointer
 * in hand. There it stops the engines and stands by, and the TLBs are the host's until it goes on.
 */
#include "device.h"

void npu_clock_stop(struct npu_model *model)
{
    pthread_mutex_lock(&model->clock_lock);
    if (model->clock_stops++ == 0)
        model->clock_lag = -(int64_t)npu_clock(model);
    pthread_mutex_unlock(&model->clock_lock);
}

void npu_clock_start(struct npu_model *model)
{
    pthread_mutex_lock(&model->clock_lock);
    if (--model->clock_stops == 0)
        model->clock_lag += (int64_t)npu_now();
    pthread_mutex_unlock(&model->clock_lock);
}

void npu_core_stand_by(struct npu_model *model)
{
    npu_jobs_hold(model, NULL);
    pthread_mutex_lock(&model->lock);
    model->standing_by = true;
    pthread_cond_broadcast(&model->changed);
    while (model->holds && !(model->attention & NPU_ATTENTION_HALT))
        pthread_cond_wait(&model->changed, &model->lock);
    model->standing_by = false;
    pthread_mutex_unlock(&model->lock);
    if (!(model->attention & NPU_ATTENTION_STOP))
        npu_jobs_release(model);
}

/* These two need model->lock. A core that boots during a hold stands by before it runs. */
static void hold(struct npu_model *model)
{
    model->holds++;
    npu_core_alert(model, NPU_ATTENTION_HOLD);
    while (model->running && !model->standing_by)
        pthread_cond_wait(&model->changed, &model->lock);
}

static void release(struct npu_model *model)
{
    if (--model->holds)
        return;
    model->attention &= ~NPU_ATTENTION_HOLD;
    pthread_cond_broadcast(&model->changed);
}

void npu_device_set_paused(struct npu_model *model, bool paused)
{
    pthread_mutex_lock(&model->control_lock);
    pthread_mutex_lock(&model->lock);
    if (paused && !model->paused) {
        hold(model);
        npu_clock_stop(model);
    } else if (!paused && model->paused) {
        npu_clock_start(model);
        release(model);
    }
    model->paused = paused;
    pthread_mutex_unlock(&model->lock);
    pthread_mutex_unlock(&model->control_lock);
}

void npu_device_revoke(struct npu_model *model, uint64_t first, uint64_t last)
{
    /* A driver that is right has invalidated the pages already, and the device is left alone. */
    if (!npu_bus_is_cached(&model->bus, first, last))
        return;
    pthread_mutex_lock(&model->lock);
    hold(model);
    npu_bus_invalidate(&model->bus, first, last);
    release(model);
    pthread_mutex_unlock(&model->lock);
}
