// Every form of C++'s new and delete, whether the library or libstdc++ defines it.
#include "contract.h"
#include <new>

using std::nothrow;
static constexpr std::align_val_t wide{256};

static const struct {
    size_t align;
    void *(*obtain)(size_t);
    void (*release)(void *, size_t);
} pairs[] = {
#define PAIR(align, obtain, release)                            \
    {                                                           \
        align, [](size_t n) { return obtain; },                 \
            [](void *p, [[maybe_unused]] size_t n) { release; } \
    }
    PAIR(16, operator new(n), operator delete(p)),
    PAIR(16, operator new(n), operator delete(p, n)),
    PAIR(16, operator new(n, nothrow), operator delete(p, nothrow)),
    PAIR(16, operator new[](n), operator delete[](p)),
    PAIR(16, operator new[](n), operator delete[](p, n)),
    PAIR(16, operator new[](n, nothrow), operator delete[](p, nothrow)),
    PAIR(256, operator new(n, wide), operator delete(p, wide)),
    PAIR(256, operator new(n, wide), operator delete(p, n, wide)),
    PAIR(256, operator new(n, wide, nothrow), operator delete(p, wide, nothrow)),
    PAIR(256, operator new[](n, wide), operator delete[](p, wide)),
    PAIR(256, operator new[](n, wide), operator delete[](p, n, wide)),
    PAIR(256, operator new[](n, wide, nothrow), operator delete[](p, wide, nothrow)),
};

CASE(every_form_allocates) {
    for (const auto &pair : pairs) {
        pair.release(nullptr, 0);
        pair.release(usable(pair.obtain(0), pair.align, 0), 0);
        FOR_EACH_SIZE(n) {
            void *blocks[100];
            size_t count = n < 10000 ? COUNT(blocks) : 2;
            for (size_t i = 0; i < count; i++) blocks[i] = usable(pair.obtain(n), pair.align, n);
            for (size_t i = 0; i < count; i++) pair.release(blocks[i], n);
        }
    }
}

CASE(every_form_frees) {
    for (const auto &pair : pairs) check_frees(pair.obtain, pair.release);
}
