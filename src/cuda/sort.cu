/* Sorting ids and running sums, by CUB. A call with no memory tells how much it needs. */
#include "cuda/device.cuh"

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

namespace {

int bits_for(int64_t highest) {
    return highest > 0 ? 64 - __builtin_clzll((uint64_t)highest) : 1;
}

/* An entry's key is its id above its position, so sorting keys alone gives the order too. Bad ids
   count as the limit, which puts them last. */
__global__ void make_keys(const void *ids, saet_dtype dtype, id_sort sort, int position_bits,
                          uint64_t *keys, fault_site site) {
    follow_previous_kernel();
    GRID_STRIDE (i, sort.count) {
        int64_t id = checked_id(ids, dtype, i, sort.limit, site);
        keys[i] = (uint64_t)(id < 0 ? sort.limit : id) << position_bits | (uint64_t)i;
    }
}

__global__ void read_keys(const uint64_t *keys, id_sort sort, int position_bits) {
    follow_previous_kernel();
    GRID_STRIDE (i, max_i64(sort.count, sort.limit + 1)) {
        if (i < sort.count)
            sort.order[i] = (int64_t)(keys[i] & (((uint64_t)1 << position_bits) - 1));
        if (i <= sort.limit)
            sort.starts[i] = count_below(reinterpret_cast<const int64_t *>(keys), sort.count,
                                         i << position_bits);
    }
}

void check(saet_ctx *c, const device *d, cudaError_t error) {
    if (error != cudaSuccess) saet_device_succeeded(c, d, cudaGetErrorString(error));
}

} // namespace

void saet_cuda_sort_ids(saet_ctx *c, device *d, const saet_array *ids, const id_sort *sort,
                        fault_site site) {
    on_device current(d, c);
    int position_bits = bits_for(sort->count - 1), key_bits = position_bits + bits_for(sort->limit);
    if (key_bits > 63)
        saet_fail(c, SAET_ERROR_MEMORY, "%" PRId64 " ids of %" PRId64 " rows are too many to sort",
                  sort->count, sort->limit);
    cub::DoubleBuffer<uint64_t> keys;
    size_t key_bytes = (size_t)round_up(sort->count, 32) * sizeof(uint64_t), cub_bytes = 0;
    auto run_cub = [&](void *memory) {
        check(c, d,
              cub::DeviceRadixSort::SortKeys(memory, cub_bytes, keys, sort->count, position_bits,
                                             key_bits, stream_of(d)));
    };
    if (!failed(c)) run_cub(nullptr);
    const tensor *room =
        saet_tensor_new(c, SAET_SHAPE((int64_t)(2 * key_bytes + cub_bytes)), SAET_BOOL, d->tag);
    if (!room) return;
    auto *memory = static_cast<char *>(room->array.data);
    keys = {reinterpret_cast<uint64_t *>(memory), reinterpret_cast<uint64_t *>(memory + key_bytes)};

    launch(d, make_keys, blocks_for(sort->count), BLOCK, ids->data, ids->dtype, *sort,
           position_bits, keys.Current(), site);
    auto finish = [&] {
        run_cub(memory + 2 * key_bytes);
        if (!failed(c))
            launch(d, read_keys, blocks_for(max_i64(sort->count, sort->limit + 1)), BLOCK,
                   keys.Current(), *sort, position_bits);
    };
    /* Its small kernels leave most of the GPU idle. */
    sort->ahead ? queue_beside(d, sort->ahead, room->storage, finish) : finish();
}

void saet_cuda_running_sum(saet_ctx *c, const device *d, int64_t *values, int64_t count) {
    size_t bytes = 0;
    auto run_cub = [&](void *memory) {
        check(c, d,
              cub::DeviceScan::InclusiveSum(memory, bytes, values, values, count, stream_of(d)));
    };
    run_cub(nullptr);
    if (void *memory = scratch<char>(c, d, (int64_t)bytes)) run_cub(memory);
}
