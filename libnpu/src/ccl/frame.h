/* SPDX-License-Identifier: MIT */
/*
 * What crosses between hosts: a header, then a payload.
 *
 * Anyone can reach libfabric's port, so each header carries a MAC under a key that only the
 * communicator's ranks have. It covers the header and the frame's place in its channel, so a frame
 * cannot be forged, repeated or redirected. It does not cover the payload, which would cost more
 * than sending it.
 */
#ifndef NPU_CCL_FRAME_H
#define NPU_CCL_FRAME_H

#include "digest.h"

#define CCL_CHANNELS 8 /* from one rank to another */

struct ccl_frame_header {
    uint64_t signature;
    uint64_t envelope; /* has the payload's size */
    struct ccl_digest mac;
    uint64_t reserved[2];
};

/* Frames from one rank to another, in order. Both ends keep one of these. */
struct ccl_channel {
    struct ccl_digest key;
    uint64_t tag;            /* libfabric's; a stranger cannot guess it either */
    _Atomic uint64_t frames; /* so far; the sender counts one once it has been posted */
};

enum ccl_frame_verdict {
    CCL_FRAME_GOOD,
    CCL_FRAME_FOREIGN,    /* not the next frame of this channel's sender */
    CCL_FRAME_BAD_LENGTH, /* the sender's, but too long, or not as long as it says */
};

void ccl_channel_init(struct ccl_channel *channel, const struct ccl_digest *session_key, int sender,
                      int receiver, int index);
/* Fills in the header of the channel's next frame. */
void ccl_frame_seal(const struct ccl_channel *channel, uint64_t signature, uint64_t envelope,
                    struct ccl_frame_header *out_header);
/* size is how many bytes arrived, with the header. A good frame is counted. */
enum ccl_frame_verdict ccl_frame_accept(struct ccl_channel *channel,
                                        const struct ccl_frame_header *header, size_t size,
                                        size_t max_payload);

#endif
