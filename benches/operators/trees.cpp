// Trees of one small node, built and deleted whole: nearly all the time goes to new and delete.
#include "bench.h"
#include <memory>

struct Node {
    std::unique_ptr<Node> left, right;

    explicit Node(size_t depth)
        : left(depth ? new Node(depth - 1) : nullptr), right(depth ? new Node(depth - 1) : nullptr) {}

    uint64_t count() const { return 1 + (left ? left->count() + right->count() : 0); }
};

int main(int argc, char **argv) {
    uint64_t seed = 1, checksum = 0;
    for (size_t trees = 1200 * argument(argc, argv); trees > 0; trees--)
        checksum += Node(4 + below(&seed, 13)).count();
    return finish(checksum);
}
