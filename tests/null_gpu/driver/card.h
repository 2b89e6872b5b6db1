// The pretended card, which the stand-ins for the runtime, the driver and the libraries share.
#pragma once
#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const char *key, *name;
    int major, minor, processors, threads_a_processor, blocks_a_processor, shared_a_block, l2_bytes;
    int clock_khz, memory_khz, bus_bits;
    size_t memory;
} Card;

const Card *card(void);
int card_count(void);              // 0 where CUDA_VISIBLE_DEVICES hides it
int driver_version(void);          // CUDA's own, unless NULL_GPU_DRIVER gives another, such as 12040
int card_attribute(int attribute); // the driver and the runtime number them alike
int blocks_resident(int threads, size_t shared);

// null_gpu.py knows these letters.
typedef enum { LAUNCH = 'L', REFUSAL = 'R', WAIT = 'W', COPY = 'C' } Kind;

typedef struct Tally {
    const char *name;
    Kind kind;
    long count;
    struct Tally *next; // of those counted at least once
} Tally;

void count(Tally *tally);
#define COUNT(kind_, name_) do { static Tally tally = {.name = name_, .kind = kind_}; count(&tally); } while (0)

// Tells null_gpu.py, which notes the line of Python that is running.
void notify(Kind kind);
#define WAITED() do { COUNT(WAIT, __func__); notify(WAIT); } while (0)

typedef struct {
    Tally launched, refused;
    int dynamic_shared_limit, registers, local_bytes;
} Kernel;

Kernel *new_kernel(const char *name);
bool allow_shared(Kernel *kernel, int bytes);
bool launch(Kernel *kernel, const unsigned grid[3], const unsigned block[3], size_t shared);

typedef enum { PAGEABLE, PINNED, DEVICE } Place; // as cudaMemoryType

void *allocate(size_t bytes, Place place);
void remember(void *start, size_t bytes, Place place);
size_t forget(void *start);
void release(void *start);
Place place_of(const void *pointer);
size_t free_memory(void);
void copy(void *to, const void *from, size_t bytes);

// For functions whose arguments do not matter: the caller cleans up the stack, so none need be declared.
#define SUCCEEDS(name) int stand_in_##name(void) __asm__(#name); int stand_in_##name(void) { return 0; }
#define LAUNCHES(name) \
    int stand_in_##name(void) __asm__(#name); int stand_in_##name(void) { COUNT(LAUNCH, #name); return 0; }
#define MAKES_HANDLE(name) \
    int stand_in_##name(void **) __asm__(#name); \
    int stand_in_##name(void **handle) { *handle = new_handle(); return 0; }

void *new_handle(void); // unique, and never to be read
