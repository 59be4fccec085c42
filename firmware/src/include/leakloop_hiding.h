/* The loop marks of leakloop.h in a build that shuffles and adds decoys.
 *
 * One compilation serves every plan: how many states each loop runs on is read
 * from a table that is written at link time. */
#ifndef LEAKLOOP_HIDING_H
#define LEAKLOOP_HIDING_H

/* By step and round: the real state plus its decoys, or 0 for a loop that runs in order. */
extern const uint8_t leakloop_states[4][11];
/* The most of those, then the place of each state in its array, the real one first. */
extern const uint8_t leakloop_places[17];
/* leakloop_random, unless the build is a frozen control. */
uint32_t leakloop_noise(void);

/* An index leaks its weight, so the real state's place has an ordinary one. */
#define LEAKLOOP_REAL_PLACE 6

typedef uint32_t __attribute__((may_alias)) leakloop_word;

/* Stretches two random words, 61 bits, over one loop or one array: a word from the
 * product's generator for each pass would cost more than the pass. Only high bits are good. */
struct leakloop_stream {
    uint32_t x, factor;
};

#define LEAKLOOP_STREAM(name)                 \
    struct leakloop_stream name;              \
    name.x = leakloop_noise();                \
    name.factor = (leakloop_noise() & ~7u) | 5

LEAKLOOP_INLINE uint32_t leakloop_next(struct leakloop_stream *stream)
{
    return stream->x = stream->x * stream->factor + stream->factor;
}

LEAKLOOP_INLINE void leakloop_fill(uint8_t *states, struct leakloop_stream *stream)
{
    for (unsigned n = leakloop_places[0]; n > 1; n--) {
        leakloop_word *dummy = (leakloop_word *)(states + 16 * leakloop_places[n]);

#pragma GCC unroll 4
        for (unsigned w = 0; w < 4; w++) {
            uint32_t x = leakloop_next(stream);

            dummy[w] = x ^ x >> 16;
        }
    }
}

/* Lists the indices of all passes on the first n states. */
LEAKLOOP_INLINE void leakloop_list(uint8_t *list, unsigned passes, unsigned n)
{
    leakloop_word *to = (leakloop_word *)list;

    for (const uint8_t *place = &leakloop_places[1]; n--; place++) {
        uint32_t four = *place * passes * 0x01010101u + 0x03020100u;

#pragma GCC unroll 4
        for (unsigned w = 0; w < passes / 4; w++)
            *to++ = four + w * 0x04040404u;
    }
}

/* One step of Fisher and Yates: takes a random entry out of the first left + 1. */
LEAKLOOP_INLINE unsigned leakloop_take(uint8_t *list, unsigned left, struct leakloop_stream *stream)
{
    unsigned at = (unsigned)((uint64_t)leakloop_next(stream) * (left + 1) >> 32), taken = list[at];

    list[at] = list[left];
    return taken;
}

#define LEAKLOOP_STATE(name)                            \
    uint8_t name[16 * 16] __attribute__((aligned(4)));  \
    do {                                                \
        if (leakloop_places[0] > 1) {                   \
            LEAKLOOP_STREAM(leakloop_stream_);          \
            leakloop_fill(name, &leakloop_stream_);     \
        }                                               \
    } while (0)

#define LEAKLOOP_REAL(name) ((name) + 16 * LEAKLOOP_REAL_PLACE)
#define LEAKLOOP_BESIDE(b, j) (((b) & ~15u) | (j) % 16u)

#define LEAKLOOP_FOR(i, passes, step, round, ...)                                                             \
    do {                                                                                                      \
        _Static_assert((passes) == 4 || (passes) == 8 || (passes) == 16, "a marked loop has 4, 8 or 16 passes"); \
        unsigned leakloop_left_ = leakloop_states[step][round];                                               \
        if (leakloop_left_ == 0) {                                                                            \
            for (unsigned i = LEAKLOOP_REAL_PLACE * (passes); i < (LEAKLOOP_REAL_PLACE + 1) * (passes); i++) { \
                __VA_ARGS__;                                                                                  \
            }                                                                                                 \
            break;                                                                                            \
        }                                                                                                     \
        uint8_t leakloop_list_[16 * (passes)] __attribute__((aligned(4)));                                    \
        leakloop_list(leakloop_list_, passes, leakloop_left_);                                                \
        LEAKLOOP_STREAM(leakloop_stream_);                                                                    \
        leakloop_left_ *= (passes);                                                                           \
        do {                                                                                                  \
            unsigned i = leakloop_take(leakloop_list_, --leakloop_left_, &leakloop_stream_);                  \
            __VA_ARGS__;                                                                                      \
        } while (leakloop_left_);                                                                             \
    } while (0)

#endif
