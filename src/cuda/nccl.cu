/* Exchanges between GPUs by NCCL, which is loaded on first use. */
#include "cuda/device.cuh"
#include "dist/group.h"

#ifdef SAETAPE_NCCL

#include <dlfcn.h>
#include <nccl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

namespace {

// clang-format off
#define NCCL_FUNCTIONS(X)                                                                          \
    X(AllGather) X(AllReduce) X(CommAbort) X(CommDestroy) X(CommGetAsyncError) X(CommInitRank)     \
    X(GetErrorString) X(GetUniqueId)
// clang-format on

struct nccl {
#define POINTER_TO(name) decltype(&nccl##name) name;
    NCCL_FUNCTIONS(POINTER_TO)
    device *gpu; /* NULL until the ranks have looked for a link */
    const char *obstacle;
    saet_ctx *owner;

    pthread_t watcher;
    bool is_watched;
    pthread_mutex_t lock; /* for the next two */
    ncclComm_t comm;
    bool is_closing;
};

/* A kernel whose peer is cut off spins for ever, and the host then waits for it where it cannot
   poll. Aborting from another thread ends that kernel, and the context then reports the cause. */
void *watch(void *argument) {
    auto &n = *static_cast<nccl *>(argument);
    on_device current(n.gpu);
    for (bool goes_on = true; goes_on; usleep(50000)) {
        pthread_mutex_lock(&n.lock);
        ncclResult_t error = ncclSuccess;
        n.CommGetAsyncError(n.comm, &error);
        if (error != ncclSuccess && error != ncclInProgress) {
            __atomic_store_n(&n.owner->link_failure, n.GetErrorString(error), __ATOMIC_RELEASE);
            n.CommAbort(n.comm);
            n.comm = nullptr;
        }
        goes_on = n.comm && !n.is_closing;
        pthread_mutex_unlock(&n.lock);
    }
    return nullptr;
}

void close_nccl(saet_ctx *c, void *object) {
    auto &n = *static_cast<nccl *>(object);
    if (n.is_watched) {
        pthread_mutex_lock(&n.lock);
        n.is_closing = true;
        pthread_mutex_unlock(&n.lock);
        pthread_join(n.watcher, nullptr);
    }
    if (!n.comm) return;
    on_device current(n.gpu);
    (failed(c) ? n.CommAbort : n.CommDestroy)(n.comm);
}

bool load(nccl &n) {
    void *library = nullptr;
    for (const char *path : {"libnccl.so.2", SAETAPE_CUDA_LIBRARY_FOLDER "/libnccl.so.2"})
        if (!library) library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    bool is_loaded = library != nullptr;
#define LOOK_UP(name)                                                                              \
    is_loaded =                                                                                    \
        is_loaded && (n.name = reinterpret_cast<decltype(n.name)>(dlsym(library, "nccl" #name)));
    NCCL_FUNCTIONS(LOOK_UP)
    return is_loaded;
}

bool succeeded(saet_ctx *c, const nccl &n, ncclResult_t result) {
    if (result != ncclSuccess)
        saet_fail(c, SAET_ERROR_DEVICE,
                  "NCCL failed: %s; with SAETAPE_NCCL=0 the ranks exchange through the host",
                  n.GetErrorString(result));
    return result == ncclSuccess;
}

/* What each rank tells the others, so that all come to the same choice. */
struct offer {
    bool is_turned_off, has_nccl;
    cudaUUID_t gpu;
    ncclUniqueId meeting_place; /* rank 0's counts */
};

offer make_offer(saet_ctx *c, nccl &n) {
    offer mine = {};
    const char *wish = getenv("SAETAPE_NCCL");
    mine.is_turned_off = wish && strcmp(wish, "0") == 0;
    mine.has_nccl = !mine.is_turned_off && load(n);
    cudaDeviceProp about;
    if (cudaGetDeviceProperties(&about, n.gpu->tag - SAET_CUDA(0)) == cudaSuccess)
        mine.gpu = about.uuid;
    if (mine.has_nccl && saet_rank(c) == 0) succeeded(c, n, n.GetUniqueId(&mine.meeting_place));
    return mine;
}

const char *obstacle_among(const offer *offers, int ranks) {
    for (const offer *o = offers; o < offers + ranks; o++) {
        if (o->is_turned_off) return "through the host, as SAETAPE_NCCL is 0";
        if (!o->has_nccl) return "through the host, as libnccl.so.2 cannot be loaded";
        for (const offer *other = offers; other < o; other++)
            if (memcmp(&o->gpu, &other->gpu, sizeof o->gpu) == 0)
                return "through the host, as NCCL refuses ranks that share a GPU";
    }
    return nullptr;
}

void link_gpus(saet_ctx *c, nccl &n, device *d) {
    on_device current(d, c);
    n.gpu = d;
    n.owner = c;
    n.obstacle = "through the host, as NCCL failed to start"; /* once that error is cleared */
    pthread_mutex_init(&n.lock, nullptr);
    int ranks = saet_ranks(c);
    offer mine = make_offer(c, n);
    auto *offers = static_cast<offer *>(saet_realloc(c, nullptr, ranks, sizeof mine));
    if (offers && saet_gather_bytes(c, &mine, offers, sizeof mine)) {
        if (const char *obstacle = obstacle_among(offers, ranks))
            n.obstacle = obstacle;
        else if (succeeded(c, n,
                           n.CommInitRank(&n.comm, ranks, offers[0].meeting_place, saet_rank(c))))
            n.obstacle = nullptr;
    }
    free(offers);
    if (n.obstacle) return;
    n.is_watched = pthread_create(&n.watcher, nullptr, watch, &n) == 0;
    if (!n.is_watched) saet_fail(c, SAET_ERROR_MEMORY, "cannot start a thread to watch NCCL");
}

nccl *open_nccl(saet_ctx *c, device *d) {
    static const saet_object_type type = {"NCCL", close_nccl};
    auto *n = static_cast<nccl *>(saet_singleton(c, &type, sizeof(nccl)));
    if (n && !n->gpu) link_gpus(c, *n, d);
    return failed(c) ? nullptr : n;
}

template <typename F>
void queue(saet_ctx *c, device *d, F exchange) {
    nccl *n = open_nccl(c, d);
    if (!n) return;
    on_device current(d, c);
    pthread_mutex_lock(&n->lock);
    if (n->comm)
        succeeded(c, *n, exchange(*n));
    else
        saet_exchange_succeeded(c, c->link_failure);
    pthread_mutex_unlock(&n->lock);
}

ncclDataType_t type_of(saet_dtype dtype) {
    if (dtype == SAET_F32) return ncclFloat32;
    if (dtype == SAET_F64) return ncclFloat64;
    return dtype == SAET_I32 ? ncclInt32 : ncclInt64;
}

void sum(saet_ctx *c, const saet_array *values) {
    queue(c, c->devices[values->device], [&](const nccl &n) {
        return n.AllReduce(values->data, values->data, values->count, type_of(values->dtype),
                           ncclSum, n.comm, stream_of(n.gpu));
    });
}

void gather(saet_ctx *c, const saet_array *mine, void *all) {
    queue(c, c->devices[mine->device], [&](const nccl &n) {
        return n.AllGather(mine->data, all, mine->count * saet_dtype_size(mine->dtype), ncclUint8,
                           n.comm, stream_of(n.gpu));
    });
}

} // namespace

gpu_link saet_nccl_link(saet_ctx *c, device *d) {
    const nccl *n = open_nccl(c, d);
    if (!n) return {};
    const char *obstacle =
        n->gpu == d ? n->obstacle : "through the host, as NCCL links one GPU of each rank";
    return obstacle ? gpu_link{obstacle, nullptr, nullptr} : gpu_link{"by NCCL", sum, gather};
}

#endif
