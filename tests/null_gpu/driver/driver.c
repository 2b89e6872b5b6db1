// The CUDA driver, as Triton, inductor and torch's jiterator call it, and the little of NVML that torch asks.
#define _GNU_SOURCE
#include "card.h"

#include <cuda.h>
#include <elf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CONTEXT ((CUcontext)0x100)

SUCCEEDS(cuInit)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuCtxSetLimit)
SUCCEEDS(cuFuncSetCacheConfig)
SUCCEEDS(cuTensorMapEncodeTiled)
SUCCEEDS(cuTensorMapEncodeIm2col)

CUresult cuDriverGetVersion(int *version) { return *version = driver_version(), 0; }
CUresult cuDeviceGetCount(int *devices) { return *devices = card_count(), 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = 0; }
CUresult cuCtxGetDevice(CUdevice *device) { return *device = 0; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = CONTEXT, 0; }
CUresult cuCtxGetLimit(size_t *value, CUlimit limit) { return *value = 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return *context = CONTEXT, 0; }
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) { return *active = 1, *flags = 0; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    return *value = card_attribute(attribute), 0;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    return *text = error == CUDA_ERROR_INVALID_VALUE ? "invalid argument" : "not supported by the null GPU", 0;
}

// Triton refuses a tensor of the host by this.
CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr pointer) {
    if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER) return CUDA_ERROR_NOT_SUPPORTED;
    if (place_of((void *)pointer) == PAGEABLE) return CUDA_ERROR_INVALID_VALUE;
    return *(CUdeviceptr *)value = pointer, 0;
}

// Modules. Triton and inductor choose by a kernel's registers and spills, which ptxas notes in the cubin.

typedef struct {
    int registers, local_bytes;
} Module;

enum { SIZED_RECORD = 4, STACK_BYTES = 0x12, REGISTERS = 0x2f }; // in .nv.info

static Module read_cubin(const unsigned char *image) {
    Module module = {.registers = 32};
    if (memcmp(image, ELFMAG, SELFMAG)) return module; // PTX
    const Elf64_Ehdr *header = (const void *)image;
    const Elf64_Shdr *sections = (const void *)(image + header->e_shoff);
    const char *names = (const char *)image + sections[header->e_shstrndx].sh_offset;
    for (int i = 0; i < header->e_shnum; i++) {
        if (strcmp(names + sections[i].sh_name, ".nv.info")) continue;
        const unsigned char *record = image + sections[i].sh_offset, *end = record + sections[i].sh_size;
        while (record + 4 <= end) { // a format, an attribute and a size; then a symbol and its value
            int size = record[0] == SIZED_RECORD ? record[2] | record[3] << 8 : 0;
            if (size == 8 && record[1] == REGISTERS) memcpy(&module.registers, record + 8, 4);
            if (size == 8 && record[1] == STACK_BYTES) memcpy(&module.local_bytes, record + 8, 4);
            record += 4 + size;
        }
    }
    return module;
}

CUresult cuModuleLoadData(CUmodule *handle, const void *image) {
    Module *module = malloc(sizeof *module);
    *module = read_cubin(image);
    return *handle = (CUmodule)module, 0;
}

CUresult cuModuleLoadDataEx(CUmodule *handle, const void *image, unsigned count, CUjit_option *options, void **values) {
    return cuModuleLoadData(handle, image);
}

CUresult cuModuleLoad(CUmodule *handle, const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) return CUDA_ERROR_FILE_NOT_FOUND;
    fseek(file, 0, SEEK_END);
    size_t bytes = ftell(file);
    rewind(file);
    void *image = calloc(1, bytes + SELFMAG);
    bool is_whole = fread(image, 1, bytes, file) == bytes;
    CUresult result = is_whole ? cuModuleLoadData(handle, image) : CUDA_ERROR_INVALID_IMAGE;
    free(image), fclose(file);
    return result;
}

CUresult cuModuleUnload(CUmodule handle) { return free(handle), 0; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule handle, const char *name) {
    Kernel *kernel = new_kernel(strdup(name));
    kernel->registers = ((Module *)handle)->registers, kernel->local_bytes = ((Module *)handle)->local_bytes;
    return *function = (CUfunction)kernel, 0;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    const Kernel *kernel = (Kernel *)function;
    int threads = 65536 / ((kernel->registers + 7) / 8 * 8) / 32 * 32; // registers come in eights, threads in warps
    switch (attribute) {
        case CU_FUNC_ATTRIBUTE_NUM_REGS: return *value = kernel->registers, 0;
        case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: return *value = kernel->local_bytes, 0;
        case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return *value = threads < 1024 ? threads : 1024, 0;
        case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: return *value = kernel->dynamic_shared_limit, 0;
        default: return *value = 0;
    }
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    if (attribute >= CU_FUNC_ATTRIBUTE_MAX) return CUDA_ERROR_INVALID_VALUE; // Triton tries a later card's first
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return 0;
    return allow_shared((Kernel *)function, value) ? 0 : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads, size_t shared) {
    return *blocks = blocks_resident(threads, shared), 0;
}

CUresult cuOccupancyMaxActiveClusters(int *clusters, CUfunction function, const CUlaunchConfig *config) {
    return *clusters = card()->processors, 0;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void **arguments, void **extra) {
    bool fits = launch((Kernel *)function, (unsigned[]){gx, gy, gz}, (unsigned[]){bx, by, bz}, shared);
    return fits ? 0 : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction function, void **arguments, void **extra) {
    return cuLaunchKernel(function, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ,
                          c->sharedMemBytes, c->hStream, arguments, extra);
}

// torch links to these, and calls them for nothing that is stood in for.
#define UNSUPPORTED(name) \
    int stand_in_##name(void) __asm__(#name); int stand_in_##name(void) { return CUDA_ERROR_NOT_SUPPORTED; }
UNSUPPORTED(cuLaunchCooperativeKernel)
UNSUPPORTED(cuLinkCreate_v2)
UNSUPPORTED(cuLinkAddData_v2)
UNSUPPORTED(cuLinkComplete)

// NVIDIA's own libraries ask for the driver's private parts. NVRTC does without them.
UNSUPPORTED(cuGetExportTable)

// NVML: torch counts cards with it, and lists other processes when memory runs out.

SUCCEEDS(nvmlInit)
SUCCEEDS(nvmlInit_v2)
SUCCEEDS(nvmlShutdown)
UNSUPPORTED(nvmlDeviceGetNvLinkRemoteDeviceType)
UNSUPPORTED(nvmlDeviceGetNvLinkRemotePciInfo_v2)
UNSUPPORTED(nvmlDeviceGetGpuFabricInfoV)

int nvmlDeviceGetCount_v2(unsigned *devices) { return *devices = 1, 0; }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { return cuDriverGetVersion(version); }
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **device) { return *device = new_handle(), 0; }
int nvmlDeviceGetComputeRunningProcesses(void *device, unsigned *processes, void *list) { return *processes = 0; }
