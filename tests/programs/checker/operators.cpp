/* C++: mismatched frees, exceptions, and running out of memory. */
#include "expect.h"
#include <new>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef OWN_OPERATORS
static int own_calls;
void *operator new(size_t size) { return own_calls++, block(size + 16) + 16; }
void operator delete(void *p) noexcept { own_calls++, free((char *)p - 16); }

CASE(other_forms_lead_to_the_programs) {
    delete[] hide(new char[3]);
    delete hide(new (std::nothrow) char);
    CHECK(own_calls == 4);
}
#elif defined PRIVATE_RUNTIME
char *make();
void destroy(char *);

CASE(objects_cross_between_runtimes) {
    delete hide(make());
    destroy(new char);
    FAULT("mismatched-free", delete hide(strdup("text")));
}
#else
#define MISMATCH(...) FAULT("mismatched-free", __VA_ARGS__)

CASE(mismatches) {
    MISMATCH(free(hide(new char)));
    MISMATCH(delete hide(new char[3]));
    MISMATCH(delete[] hide(new char));
    MISMATCH(delete block(1));
    MISMATCH(delete[] hide(strdup("text")));
    MISMATCH(free(realloc(hide(new char[3]), 9)));
}

CASE(matches) {
    struct alignas(256) Wide { char byte; };
    Wide *one = new Wide, *many = new (std::nothrow) Wide[3];
    CHECK(((uintptr_t)hide(one) | (uintptr_t)hide(many)) % 256 == 0);
    delete one;
    delete[] many;
}

CASE(exceptions) {
    std::vector<char> bytes(4);
    for (int i = 0; i < 3; i++) {
        try {
            std::string text(100, 'x');
            hide(&bytes.at((size_t)hide((void *)9)));
        } catch (const std::out_of_range &) {
            OVER(PEEK(bytes.data() + 4));
        }
    }
}

CASE(no_memory) {
    const size_t absurd = (size_t)hide((void *)((size_t)1 << 50));
    CHECK(!hide(new (std::nothrow) char[absurd]));
    try {
        CHECK(!hide(new char[absurd]) && !"thrown");
    } catch (const std::bad_alloc &) {
        MISMATCH(free(hide(new char)));
    }
}

static void *wait_for_input(void *ends) {
    std::string text(100, 'x');
    CHECK(read(*(int *)ends, hide(text.data()), 1) == 1);
    return nullptr;
}

/* Without the unwinding, the string would leak. */
CASE(cancellation) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    for (int i = 0; i < 100; i++) {
        pthread_t thread;
        pthread_create(&thread, nullptr, wait_for_input, ends);
        usleep(i);
        CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, nullptr) == 0);
    }
}
#endif
