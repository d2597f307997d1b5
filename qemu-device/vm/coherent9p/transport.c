// SPDX-License-Identifier: MIT
/*
 * QEMU answers most requests before the store that announces them returns; see
 * 9p-quick-requests.patch. 9p still sleeps until an interrupt says so, mostly on
 * another CPU, which has to be woken and then wakes the first. That costs more
 * than the request. So the sender takes its own answer, with no interrupt.
 */

#include <linux/pci.h>
#include <linux/slab.h>
#include <linux/virtio.h>

#include "coherent9p.h"

#include <net/9p/transport.h>

/**
 * struct transport - A mount's virtio transport, with its senders replaced.
 * @ops: What the client calls.
 * @stock: What it called before.
 * @queue: The device's only one.
 * @senders: How many threads are inside @ops.
 */
struct transport {
	struct p9_trans_module ops;
	const struct p9_trans_module *stock;
	struct virtqueue *queue;
	unsigned int senders;
};

/* Covers taking answers, switching a queue's interrupt, and the counts of senders. */
static DEFINE_SPINLOCK(answers_lock);
static void (*stock_take_answers)(struct virtqueue *queue);

/* Leaves the interrupt on, for the answers that are yet to come. */
static void coherent9p_take_answers(struct virtqueue *queue)
{
	lockdep_assert_held(&answers_lock);

	do
		stock_take_answers(queue);
	while (!virtqueue_enable_cb(queue));
}

static void coherent9p_interrupt(struct virtqueue *queue)
{
	guard(spinlock_irqsave)(&answers_lock);

	coherent9p_take_answers(queue);
}

/*
 * A sender that sleeps, for room in the queue or for its answer, needs the
 * interrupt. So it is off only for a lone sender that will do neither.
 */
static struct transport *coherent9p_enter(struct p9_client *client, bool awaits_answer)
{
	struct transport *transport = container_of(client->trans_mod, struct transport, ops);
	struct virtqueue *queue = transport->queue;

	guard(spinlock_irqsave)(&answers_lock);

	if (transport->senders++)
		coherent9p_take_answers(queue);
	else if (!awaits_answer && queue->num_free == virtqueue_get_vring_size(queue))
		virtqueue_disable_cb(queue);

	return transport;
}

static void coherent9p_leave(struct transport *transport)
{
	guard(spinlock_irqsave)(&answers_lock);

	transport->senders--;
	coherent9p_take_answers(transport->queue);
}

static int coherent9p_request(struct p9_client *client, struct p9_req_t *req)
{
	struct transport *transport = coherent9p_enter(client, false);
	int err = transport->stock->request(client, req);

	coherent9p_leave(transport);
	return err;
}

static int coherent9p_zc_request(struct p9_client *client, struct p9_req_t *req,
				 struct iov_iter *in, struct iov_iter *out, int in_size,
				 int out_size, int header_size)
{
	struct transport *transport = coherent9p_enter(client, true);
	int err = transport->stock->zc_request(client, req, in, out, in_size, out_size,
					       header_size);

	coherent9p_leave(transport);
	return err;
}

/* Each virtio device is the only child of a PCI one. 9p gives it its client's private data. */
static struct virtqueue * __init coherent9p_find_queue(struct p9_client *client)
{
	struct virtqueue *queue = NULL;
	struct pci_dev *pdev = NULL;

	while ((pdev = pci_get_device(PCI_VENDOR_ID_REDHAT_QUMRANET, PCI_ANY_ID, pdev))) {
		struct device *child __free(put_device) = device_find_any_child(&pdev->dev);

		if (child && is_virtio_device(child) && dev_to_virtio(child)->priv == client->trans)
			queue = list_first_entry(&dev_to_virtio(child)->vqs, typeof(*queue), list);
	}

	return queue;
}

/* No request may be under way. */
void __init coherent9p_transport_init(struct p9_client *client)
{
	struct virtqueue *queue = coherent9p_find_queue(client);
	struct transport *transport;

	if (WARN_ON(!queue))
		return;

	transport = kzalloc(sizeof(*transport), GFP_KERNEL | __GFP_NOFAIL);
	transport->stock = client->trans_mod;
	transport->queue = queue;
	transport->ops = *client->trans_mod;
	transport->ops.request = coherent9p_request;
	transport->ops.zc_request = coherent9p_zc_request;
	client->trans_mod = &transport->ops;

	stock_take_answers = queue->callback;
	queue->callback = coherent9p_interrupt;
}
