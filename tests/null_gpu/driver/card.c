// What a card is, what is counted, and memory that holds nothing.
#define _GNU_SOURCE
#include "card.h"

#include <cuda.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define KIB 1024
#define MIB ((size_t)1 << 20)
#define CONTEXT_BYTES (512 * MIB) // roughly what a real context takes
#define DEFAULT_SHARED (48 * KIB) // a kernel must ask for more

static const Card CARDS[] = {
    {"h100", "Null H100", 9, 0, 132, 2048, 32, 227 * KIB, 50 * MIB, 1980000, 2619000, 5120, 81000 * MIB},
    {"a100", "Null A100", 8, 0, 108, 2048, 32, 163 * KIB, 40 * MIB, 1410000, 1593000, 5120, 81000 * MIB},
    {"4090", "Null RTX 4090", 8, 9, 128, 1536, 24, 99 * KIB, 72 * MIB, 2520000, 10501000, 384, 24100 * MIB},
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

const Card *card(void) {
    const char *key = getenv("NULL_GPU_CARD");
    for (size_t i = 0; key && i < sizeof CARDS / sizeof *CARDS; i++)
        if (!strcmp(key, CARDS[i].key)) return &CARDS[i];
    return CARDS;
}

int card_count(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return !visible || visible[0] == '0';
}

int driver_version(void) {
    const char *given = getenv("NULL_GPU_DRIVER");
    return given ? atoi(given) : CUDA_VERSION;
}

int card_attribute(int attribute) {
    const Card *c = card();
#define IS(name, value) case CU_DEVICE_ATTRIBUTE_##name: return value
    switch (attribute) {
        IS(COMPUTE_CAPABILITY_MAJOR, c->major);
        IS(COMPUTE_CAPABILITY_MINOR, c->minor);
        IS(MULTIPROCESSOR_COUNT, c->processors);
        IS(MAX_THREADS_PER_MULTIPROCESSOR, c->threads_a_processor);
        IS(MAX_BLOCKS_PER_MULTIPROCESSOR, c->blocks_a_processor);
        IS(MAX_SHARED_MEMORY_PER_BLOCK, DEFAULT_SHARED);
        IS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, c->shared_a_block);
        IS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, c->shared_a_block + KIB);
        IS(RESERVED_SHARED_MEMORY_PER_BLOCK, KIB);
        IS(MAX_REGISTERS_PER_BLOCK, 65536);
        IS(MAX_REGISTERS_PER_MULTIPROCESSOR, 65536);
        IS(MAX_THREADS_PER_BLOCK, 1024);
        IS(MAX_BLOCK_DIM_X, 1024);
        IS(MAX_BLOCK_DIM_Y, 1024);
        IS(MAX_BLOCK_DIM_Z, 64);
        IS(MAX_GRID_DIM_X, INT32_MAX);
        IS(MAX_GRID_DIM_Y, 65535);
        IS(MAX_GRID_DIM_Z, 65535);
        IS(WARP_SIZE, 32);
        IS(L2_CACHE_SIZE, c->l2_bytes);
        IS(CLOCK_RATE, c->clock_khz);
        IS(MEMORY_CLOCK_RATE, c->memory_khz);
        IS(GLOBAL_MEMORY_BUS_WIDTH, c->bus_bits);
        IS(UNIFIED_ADDRESSING, 1);
        IS(COOPERATIVE_LAUNCH, 1);
        IS(CLUSTER_LAUNCH, c->major >= 9);
    }
    return 0;
}

int blocks_resident(int threads, size_t shared) {
    const Card *c = card();
    int by_threads = c->threads_a_processor / (threads ?: 1), by_shared = (c->shared_a_block + KIB) / (shared + KIB);
    int blocks = by_threads < by_shared ? by_threads : by_shared;
    return blocks < c->blocks_a_processor ? blocks : c->blocks_a_processor;
}

void *new_handle(void) {
    static uintptr_t last = 0x1000;
    return (void *)__atomic_add_fetch(&last, 16, __ATOMIC_RELAXED);
}

// Counting

static Tally *counted;
static void (*listener)(int);

void count(Tally *tally) {
    pthread_mutex_lock(&lock);
    if (!tally->count++) tally->next = counted, counted = tally;
    pthread_mutex_unlock(&lock);
}

void notify(Kind kind) {
    if (listener) listener(kind);
}

Tally *null_gpu_tallies(void) { return counted; }
void null_gpu_listen(void (*callback)(int)) { listener = callback; }

// Kernels

Kernel *new_kernel(const char *name) {
    Kernel *kernel = malloc(sizeof *kernel);
    *kernel = (Kernel){{name, LAUNCH}, {name, REFUSAL}, DEFAULT_SHARED, .registers = 32};
    return kernel;
}

bool allow_shared(Kernel *kernel, int bytes) {
    if (bytes > card()->shared_a_block) return count(&kernel->refused), false;
    kernel->dynamic_shared_limit = bytes;
    return true;
}

bool launch(Kernel *kernel, const unsigned grid[3], const unsigned block[3], size_t shared) {
    size_t threads = (size_t)block[0] * block[1] * block[2];
    bool fits = grid[0] && grid[1] && grid[2] && grid[0] <= INT32_MAX && grid[1] <= 65535 && grid[2] <= 65535 &&
                threads && threads <= 1024 && block[2] <= 64 && shared <= (size_t)kernel->dynamic_shared_limit;
    if (!fits)
        fprintf(stderr, "null GPU: refused %s: grid (%u, %u, %u), block (%u, %u, %u), %zu bytes of shared memory\n",
                kernel->launched.name, grid[0], grid[1], grid[2], block[0], block[1], block[2], shared);
    count(fits ? &kernel->launched : &kernel->refused);
    return fits;
}

// Memory

typedef struct Range {
    char *start;
    size_t bytes;
    Place place;
    struct Range *next;
} Range;

static Range *ranges;
static size_t device_bytes = CONTEXT_BYTES;

size_t free_memory(void) { return card()->memory - device_bytes; }

void remember(void *start, size_t bytes, Place place) {
    Range *range = malloc(sizeof *range);
    pthread_mutex_lock(&lock);
    *range = (Range){start, bytes, place, ranges};
    ranges = range;
    if (place == DEVICE) device_bytes += bytes;
    pthread_mutex_unlock(&lock);
}

size_t forget(void *start) {
    size_t bytes = 0;
    pthread_mutex_lock(&lock);
    Range **link = &ranges;
    while (*link && (*link)->start != start) link = &(*link)->next;
    Range *range = *link;
    if (range) {
        *link = range->next, bytes = range->bytes;
        if (range->place == DEVICE) device_bytes -= bytes;
        free(range);
    }
    pthread_mutex_unlock(&lock);
    return bytes;
}

// Device memory may not be touched, so it costs nothing, and a host that reads it crashes, as on a real card.
void *allocate(size_t bytes, Place place) {
    if (place == DEVICE && bytes > free_memory()) return NULL;
    int access = place == DEVICE ? PROT_NONE : PROT_READ | PROT_WRITE;
    void *start = mmap(NULL, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) return NULL;
    remember(start, bytes, place);
    return start;
}

void release(void *start) {
    size_t bytes = forget(start);
    if (bytes) munmap(start, bytes);
}

Place place_of(const void *pointer) {
    pthread_mutex_lock(&lock);
    Range *range = ranges;
    while (range && (uintptr_t)pointer - (uintptr_t)range->start >= range->bytes) range = range->next;
    Place place = range ? range->place : PAGEABLE;
    pthread_mutex_unlock(&lock);
    return place;
}

// Reading an untouched page costs no memory, and writing to it does: so a checkpoint's zeros take none.
static void clear(char *start, size_t bytes) {
    static const char zeros[4096];
    for (size_t done = 0; done < bytes; done += sizeof zeros) {
        size_t size = bytes - done < sizeof zeros ? bytes - done : sizeof zeros;
        if (memcmp(start + done, zeros, size)) memset(start + done, 0, size);
    }
}

void copy(void *to, const void *from, size_t bytes) {
    if (!bytes) return;
    Place source = place_of(from), target = place_of(to);
    if (target == DEVICE) {
        if (source == DEVICE) COUNT(COPY, "device to device");
        else if (source == PINNED) COUNT(COPY, "pinned to device");
        else COUNT(COPY, "pageable to device");
    } else if (source == DEVICE) {
        COUNT(COPY, "device to host");
        clear(to, bytes);
        notify(COPY);
    } else {
        memmove(to, from, bytes);
    }
}
