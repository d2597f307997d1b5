// SPDX-License-Identifier: MIT
#include "frame.h"

#include "signature.h"

/* Some providers have no more. */
#define TAG_BITS 48

void ccl_channel_init(struct ccl_channel *channel, const struct ccl_digest *session_key, int sender,
                      int receiver, int index)
{
    int32_t route[] = {sender, receiver, index};

    channel->key = ccl_hmac(session_key, "channel", route, sizeof(route));
    uint64_t random = ccl_hmac(session_key, "tag", route, sizeof(route)).words[0];

    channel->tag =
        ((random * NPU_CCL_MAX_RANKS + sender) * CCL_CHANNELS + index) & ((1ULL << TAG_BITS) - 1);
    channel->frames = 0;
}

static struct ccl_digest mac(const struct ccl_channel *channel, uint64_t signature,
                             uint64_t envelope)
{
    uint64_t text[] = {channel->frames, signature, envelope};

    return ccl_hmac(&channel->key, "frame", text, sizeof(text));
}

void ccl_frame_seal(const struct ccl_channel *channel, uint64_t signature, uint64_t envelope,
                    struct ccl_frame_header *out_header)
{
    *out_header =
        (struct ccl_frame_header){signature, envelope, mac(channel, signature, envelope), {0}};
}

enum ccl_frame_verdict ccl_frame_accept(struct ccl_channel *channel,
                                        const struct ccl_frame_header *header, size_t size,
                                        size_t max_payload)
{
    if (size < sizeof(*header))
        return CCL_FRAME_FOREIGN;

    struct ccl_digest expected = mac(channel, header->signature, header->envelope);
    size_t payload = size - sizeof(*header);

    if (!ccl_digest_equal(&expected, &header->mac))
        return CCL_FRAME_FOREIGN;
    if (payload > max_payload || payload != ccl_envelope_size(header->envelope))
        return CCL_FRAME_BAD_LENGTH;
    channel->frames++;
    return CCL_FRAME_GOOD;
}
