/* SimpleSerial v2.1: COBS frames with a CRC-8. A frame is read to its end
 * before it is judged, so each one draws exactly one status. */
#include <string.h>

#include "harness.h"

enum status { OK, BAD_COMMAND, BAD_CRC, BAD_LENGTH = 4, BAD_FRAME };
enum { AES = 0x01, BATCH = 'b', VERSION = 'v', LIST = 'w' };
enum { HAS_PLAINTEXT = 1, HAS_KEY = 2, HAS_MASK = 4 };
enum { LONGEST_FRAME = 254, LONGEST_REPLY = 16 };

static uint8_t crc8(const uint8_t *bytes, unsigned n)
{
    /* The polynomial 0x4D times each nibble. */
    static const uint8_t table[16] = {0x00, 0x4d, 0x9a, 0xd7, 0x79, 0x34, 0xe3, 0xae,
                                      0xf2, 0xbf, 0x68, 0x25, 0x8b, 0xc6, 0x11, 0x5c};
    uint8_t crc = 0;

    while (n--) {
        crc ^= *bytes++;
        crc = (uint8_t)(crc << 4) ^ table[crc >> 4];
        crc = (uint8_t)(crc << 4) ^ table[crc >> 4];
    }
    return crc;
}

static void reply(uint8_t kind, const void *data, unsigned n)
{
    uint8_t frame[LONGEST_REPLY + 5];
    unsigned end = n + 4, zero = end;

    frame[1] = kind;
    frame[2] = (uint8_t)n;
    memcpy(frame + 3, data, n);
    frame[n + 3] = crc8(frame + 1, n + 2);
    frame[0] = frame[end] = 0;
    /* Each zero becomes the distance to the next. */
    for (unsigned i = end; i--;) {
        if (frame[i] == 0) {
            frame[i] = (uint8_t)(zero - i);
            zero = i;
        }
    }
    for (unsigned i = 0; i <= end; i++)
        board_send(frame[i]);
}

/* The fields that are present come in the order mask, key, plaintext. */
static enum status aes(unsigned fields, uint8_t *data, unsigned n)
{
    unsigned mask = fields & HAS_MASK ? 1u + data[0] : 0;

    if (n != mask + (fields & HAS_KEY ? 16 : 0) + (fields & HAS_PLAINTEXT ? 16 : 0))
        return BAD_LENGTH;
    data += mask;
    if (fields & HAS_KEY) {
        harness_set_key(data);
        data += 16;
    }
    if (fields & HAS_PLAINTEXT) {
        harness_encrypt(data);
        reply('r', data, 16);
    }
    return OK;
}

static enum status batch(unsigned scheme, const uint8_t *data, unsigned n)
{
    struct batch request;
    uint32_t digest[4];

    if (n != sizeof request)
        return BAD_LENGTH;
    memcpy(&request, data, sizeof request);
    harness_batch(scheme, &request, digest);
    reply('r', digest, sizeof digest);
    return OK;
}

/* Undoes the stuffing of n bytes in place and obeys the packet: command, subcommand, length, data, CRC. */
static enum status obey(uint8_t *frame, unsigned n)
{
    static const uint8_t version = 3, commands[] = {VERSION, LIST, AES, BATCH};
    uint8_t *packet = frame + 1;
    unsigned at = 0;

    if (n > LONGEST_FRAME)
        return BAD_LENGTH;
    while (at < n) {
        unsigned distance = frame[at];

        frame[at] = 0;
        at += distance;
    }
    if (at != n || n < 5)
        return BAD_FRAME;
    if (packet[2] != n - 5)
        return BAD_LENGTH;
    if (crc8(packet, n - 1) != 0)
        return BAD_CRC;
    switch (packet[0]) {
    case AES:
        return aes(packet[1], packet + 3, packet[2]);
#ifdef IN_SRAM
    /* An image in flash refuses this, so the host notices when a reset has put one in our place. */
    case 'B':
#endif
    case BATCH:
        return batch(packet[1], packet + 3, packet[2]);
    case VERSION:
        reply('r', &version, 1);
        return OK;
    case LIST:
        reply('r', commands, sizeof commands);
        return OK;
    default:
        return BAD_COMMAND;
    }
}

void simpleserial_serve(void)
{
    static uint8_t frame[LONGEST_FRAME + 1];

    harness_set_key(frame); /* still all zero */
    for (;;) {
        unsigned n = 0;
        uint8_t byte, status;

        while ((byte = board_receive()) != 0)
            if (n < sizeof frame)
                frame[n++] = byte;
        status = (uint8_t)obey(frame, n);
        reply('e', &status, 1);
    }
}
