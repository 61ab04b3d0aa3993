// Arrays of 16 bytes to 64 KiB, from new[] and to delete[].
#include "bench.h"
#include <memory>
#include <vector>

int main(int argc, char **argv) {
    size_t scale = argument(argc, argv);
    uint64_t seed = 1, checksum = 0;
    std::vector<std::unique_ptr<char[]>> arrays(2000 * scale);
    for (size_t step = 0; step < 5000000 * scale; step++) {
        auto &array = arrays[below(&seed, arrays.size())];
        if (array) checksum += *reinterpret_cast<size_t *>(array.get());
        size_t size = any_size(&seed, 16, 64 * KIB);
        array.reset(new char[size]);
        stamp(array.get(), size);
    }
    return finish(checksum);
}
