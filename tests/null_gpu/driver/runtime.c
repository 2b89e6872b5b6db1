// The CUDA runtime, as torch calls it. Whatever is not here reaches the real runtime, which finds no driver and fails.
#define _GNU_SOURCE
#include "card.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// Autotuners repeat a kernel until a budget of about 100 ms is spent: a long time keeps that short.
#define ELAPSED_MS 500.0f

static __thread cudaError_t last_error;

static cudaError_t fail(cudaError_t error) { return last_error = error; }
cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

// The device

cudaError_t cudaGetDeviceCount(int *devices) {
    if (driver_version() / 1000 < CUDART_VERSION / 1000) return *devices = 0, fail(cudaErrorInsufficientDriver);
    return (*devices = card_count()) ? 0 : fail(cudaErrorNoDevice);
}

cudaError_t cudaGetDevice(int *device) { return *device = 0; }
cudaError_t cudaSetDevice(int device) { return device ? fail(cudaErrorInvalidDevice) : 0; }
cudaError_t cudaDriverGetVersion(int *version) { return *version = driver_version(), 0; }
cudaError_t cudaRuntimeGetVersion(int *version) { return *version = CUDART_VERSION, 0; }
cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) { return *can = 0; }
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { return *greatest = -5, *least = 0; }

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    return *value = card_attribute(attribute), 0;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
#define OF(name) card_attribute(cudaDevAttr##name)
    *properties = (struct cudaDeviceProp){
        .totalGlobalMem = card()->memory,
        .major = OF(ComputeCapabilityMajor),
        .minor = OF(ComputeCapabilityMinor),
        .multiProcessorCount = OF(MultiProcessorCount),
        .maxThreadsPerMultiProcessor = OF(MaxThreadsPerMultiProcessor),
        .maxBlocksPerMultiProcessor = OF(MaxBlocksPerMultiprocessor),
        .sharedMemPerBlock = OF(MaxSharedMemoryPerBlock),
        .sharedMemPerBlockOptin = OF(MaxSharedMemoryPerBlockOptin),
        .sharedMemPerMultiprocessor = OF(MaxSharedMemoryPerMultiprocessor),
        .reservedSharedMemPerBlock = OF(ReservedSharedMemoryPerBlock),
        .regsPerBlock = OF(MaxRegistersPerBlock),
        .regsPerMultiprocessor = OF(MaxRegistersPerMultiprocessor),
        .maxThreadsPerBlock = OF(MaxThreadsPerBlock),
        .maxThreadsDim = {OF(MaxBlockDimX), OF(MaxBlockDimY), OF(MaxBlockDimZ)},
        .maxGridSize = {OF(MaxGridDimX), OF(MaxGridDimY), OF(MaxGridDimZ)},
        .warpSize = OF(WarpSize),
        .l2CacheSize = OF(L2CacheSize),
        .memoryBusWidth = OF(GlobalMemoryBusWidth),
        .unifiedAddressing = OF(UnifiedAddressing),
        .cooperativeLaunch = OF(CooperativeLaunch),
        .clusterLaunch = OF(ClusterLaunch),
    };
    strcpy(properties->name, card()->name);
    return 0;
}

static int unsupported(void) { return cudaErrorNotSupported; }

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags, enum cudaDriverEntryPointQueryResult *result) {
    *function = dlsym(RTLD_DEFAULT, name) ?: (void *)unsupported;
    if (result) *result = cudaDriverEntryPointSuccess;
    return 0;
}

// Memory

static cudaError_t allocated(void **pointer, size_t bytes, Place place) {
    *pointer = bytes ? allocate(bytes, place) : NULL;
    return bytes && !*pointer ? fail(cudaErrorMemoryAllocation) : 0;
}

cudaError_t cudaMalloc(void **pointer, size_t bytes) { return allocated(pointer, bytes, DEVICE); }
cudaError_t cudaHostAlloc(void **pointer, size_t bytes, unsigned flags) { return allocated(pointer, bytes, PINNED); }
cudaError_t cudaFreeHost(void *pointer) { return release(pointer), 0; }
cudaError_t cudaHostRegister(void *start, size_t bytes, unsigned flags) { return remember(start, bytes, PINNED), 0; }
cudaError_t cudaHostUnregister(void *pointer) { return forget(pointer), 0; }
cudaError_t cudaMemGetInfo(size_t *spare, size_t *total) { return *spare = free_memory(), *total = card()->memory, 0; }

cudaError_t cudaFree(void *pointer) {
    if (pointer) COUNT(WAIT, "cudaFree"); // with no notice: torch holds its allocator's lock, and Python could deadlock
    return release(pointer), 0;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *pointer) {
    Place place = place_of(pointer);
    *attributes = (struct cudaPointerAttributes){
        .type = (enum cudaMemoryType)place,
        .devicePointer = place == PAGEABLE ? NULL : (void *)pointer,
        .hostPointer = place == DEVICE ? NULL : (void *)pointer,
    };
    return 0;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t stream) {
    return copy(to, from, bytes), 0;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind) {
    WAITED();
    return copy(to, from, bytes), 0;
}

LAUNCHES(cudaMemset)
LAUNCHES(cudaMemsetAsync)
SUCCEEDS(cudaMemcpyToSymbol)

// Streams and events: all work is done as soon as it is queued

MAKES_HANDLE(cudaStreamCreate)
MAKES_HANDLE(cudaStreamCreateWithFlags)
MAKES_HANDLE(cudaStreamCreateWithPriority)
MAKES_HANDLE(cudaEventCreate)
MAKES_HANDLE(cudaEventCreateWithFlags)
SUCCEEDS(cudaStreamDestroy)
SUCCEEDS(cudaStreamQuery)
SUCCEEDS(cudaStreamWaitEvent)
SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaEventQuery)
SUCCEEDS(cudaEventRecord)
SUCCEEDS(cudaEventRecordWithFlags)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode)

cudaError_t cudaDeviceSynchronize(void) { WAITED(); return 0; }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { WAITED(); return 0; }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { WAITED(); return 0; }
cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) { return *ms = ELAPSED_MS, 0; }
cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority) { return *priority = 0; }
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data) { return function(data), 0; }

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    return *status = cudaStreamCaptureStatusNone, 0;
}

int capture_info(cudaStream_t, enum cudaStreamCaptureStatus *) __asm__("cudaStreamGetCaptureInfo");
int capture_info(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    return cudaStreamIsCapturing(stream, status);
}

// Kernels. As it loads, a library names each of its own by the address of a function on the host.

typedef struct Entry {
    const void *address;
    Kernel *kernel;
    struct Entry *next;
} Entry;

#define BUCKETS 65521
static Entry *registry[BUCKETS];

void **__cudaRegisterFatBinary(void *binary) { return new_handle(); }
SUCCEEDS(__cudaRegisterFatBinaryEnd)
SUCCEEDS(__cudaUnregisterFatBinary)
SUCCEEDS(__cudaRegisterVar)

void __cudaRegisterFunction(void **binary, const void *address, char *device_function, const char *name) {
    Entry *entry = malloc(sizeof *entry), **bucket = &registry[(uintptr_t)address % BUCKETS];
    *entry = (Entry){address, new_kernel(name), *bucket};
    __atomic_store_n(bucket, entry, __ATOMIC_RELEASE); // the loader's lock admits one writer at a time
}

static Kernel *kernel_at(const void *address) {
    for (Entry *entry = registry[(uintptr_t)address % BUCKETS]; entry; entry = entry->next)
        if (entry->address == address) return entry->kernel;
    return NULL;
}

static __thread struct Configuration {
    dim3 grid, block;
    size_t shared;
    cudaStream_t stream;
} pushed[8];
static __thread int depth; // a kernel's argument may launch another

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    return pushed[depth++] = (struct Configuration){grid, block, shared, stream}, 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, cudaStream_t *stream) {
    struct Configuration top = pushed[--depth];
    return *grid = top.grid, *block = top.block, *shared = top.shared, *stream = top.stream, 0;
}

cudaError_t cudaLaunchKernel(const void *address, dim3 grid, dim3 block, void **args, size_t shared, cudaStream_t s) {
    Kernel *kernel = kernel_at(address);
    if (!kernel) return fail(cudaErrorInvalidDeviceFunction);
    bool fits = launch(kernel, (unsigned[]){grid.x, grid.y, grid.z}, (unsigned[]){block.x, block.y, block.z}, shared);
    return fits ? 0 : fail(cudaErrorInvalidConfiguration);
}

cudaError_t __cudaGetKernel(const void **handle, const void *address) { return *handle = address, 0; }

cudaError_t __cudaLaunchKernel(const void *handle, dim3 grid, dim3 block, void **args, size_t shared, cudaStream_t s) {
    return cudaLaunchKernel(handle, grid, block, args, shared, s);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *address, void **args) {
    return cudaLaunchKernel(address, config->gridDim, config->blockDim, args, config->dynamicSmemBytes, config->stream);
}

cudaError_t cudaFuncSetAttribute(const void *address, enum cudaFuncAttribute attribute, int value) {
    Kernel *kernel = kernel_at(address);
    if (!kernel) return fail(cudaErrorInvalidDeviceFunction);
    bool is_refused = attribute == cudaFuncAttributeMaxDynamicSharedMemorySize && !allow_shared(kernel, value);
    return is_refused ? fail(cudaErrorInvalidValue) : 0;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *address) {
    int version = 10 * card()->major + card()->minor;
    *attributes = (struct cudaFuncAttributes){
        .maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = version, .binaryVersion = version};
    return 0;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *address, int threads,
                                                                   size_t shared, unsigned flags) {
    return *blocks = blocks_resident(threads, shared), 0;
}
