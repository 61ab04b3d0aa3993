// Objects of several classes, one of them over-aligned, deleted through their base with their size.
#include "bench.h"
#include <memory>
#include <vector>

struct Base {
    uint64_t value;
    virtual ~Base() = default;
};

template <size_t size, size_t align = 8> struct alignas(align) Derived : Base {
    char rest[size - sizeof(Base)];
    static Base *make() { return new Derived; }
};

int main(int argc, char **argv) {
    size_t scale = argument(argc, argv);
    Base *(*const makers[])() = {Derived<24>::make, Derived<32>::make,  Derived<40>::make,
                                 Derived<56>::make, Derived<88>::make,  Derived<128, 64>::make,
                                 Derived<200>::make, Derived<520>::make};
    uint64_t seed = 1, checksum = 0;
    std::vector<std::unique_ptr<Base>> objects(4000 * scale);
    for (size_t step = 0; step < 8000000 * scale; step++) {
        auto &object = objects[below(&seed, objects.size())];
        if (object) checksum += object->value;
        object.reset(makers[below(&seed, std::size(makers))]());
        object->value = step;
    }
    return finish(checksum);
}
