/* A libFuzzer target for the snapshot reader. settings.h gives NAMED and real. */
#include "settings.h"

#include <stdlib.h>
#include <string.h>

static NAMED(instance) c, before;

static void try(const uint8_t *bytes, size_t size)
{
    static uint8_t again[SNAPSHOT_BYTES];
    NAMED(inputs) in;
    NAMED(outputs) out;
    real *const sample = (real *)&in;
    for (size_t i = 0; i < sizeof in / sizeof(real); ++i) sample[i] = (real)(i + 1) / 8;
    NAMED(init)(&c);
    NAMED(step)(&c, &in, &out);
    memcpy(&before, &c, sizeof c);
    if (NAMED(restore)(&c, bytes, size) != 0) {
        if (memcmp(&before, &c, sizeof c) != 0) abort();
        return;
    }
    /* What was taken can be saved, taken again and stepped from. */
    if (NAMED(restore)(&c, again, NAMED(save)(&c, again, sizeof again)) != 0) abort();
    for (int k = 0; k < 3; ++k) NAMED(step)(&c, &in, &out);
}

static uint32_t word(const uint8_t *at)
{
    uint32_t value;
    memcpy(&value, at, 4);
    return value;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try(data, size);
    /* Mutations would never get past the checksum, so each is also tried with a right one. */
    const uint64_t end = size < 40 ? size : 36 + (uint64_t)word(data + 8) * ((uint64_t)word(data + 20) + word(data + 32));
    if (size >= 40 && word(data + 8) <= 8 && end + 4 <= size) {
        uint8_t *const mended = memcpy(malloc(size), data, size);
        uint32_t crc = ~0u;
        for (size_t i = 0; i < end; ++i) {
            crc ^= data[i];
            for (int bit = 0; bit < 8; ++bit) crc = crc & 1 ? crc >> 1 ^ 0xEDB88320u : crc >> 1;
        }
        crc = ~crc;
        memcpy(mended + end, &crc, 4);
        try(mended, size);
        free(mended);
    }
    return 0;
}
