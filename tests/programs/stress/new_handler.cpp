// When memory cannot be had, every form of operator new calls the new-handler until it is
// removed, then throws bad_alloc or returns null; a handler's own exception gets through.
#include "stress.h"
#include <new>

struct Mine : std::bad_alloc {};
static volatile size_t too_much = size_t(1) << 60;
static constexpr std::align_val_t wide{256};
static int calls;

static void give_up_on_third_call() {
    if (++calls == 3) std::set_new_handler(nullptr);
}

static const struct {
    const char *name;
    bool throws;
    void *(*call)();
} forms[] = {
    {"new", true, [] { return operator new(too_much); }},
    {"new[]", true, [] { return operator new[](too_much); }},
    {"aligned new", true, [] { return operator new(too_much, wide); }},
    {"aligned new[]", true, [] { return operator new[](too_much, wide); }},
    {"nothrow new", false, [] { return operator new(too_much, std::nothrow); }},
    {"nothrow new[]", false, [] { return operator new[](too_much, std::nothrow); }},
    {"aligned nothrow new", false, [] { return operator new(too_much, wide, std::nothrow); }},
    {"aligned nothrow new[]", false, [] { return operator new[](too_much, wide, std::nothrow); }},
};

enum Outcome { Block, Null, BadAlloc, MineThrown };

static Outcome attempt(void *(*call)(), std::new_handler handler) {
    std::set_new_handler(handler);
    try {
        return call() ? Block : Null;
    } catch (const Mine &) {
        return MineThrown;
    } catch (const std::bad_alloc &) {
        return BadAlloc;
    }
}

int main() {
    for (const auto &form : forms) {
        say("trying: %s", form.name);
        calls = 0;
        CHECK(attempt(form.call, nullptr) == (form.throws ? BadAlloc : Null));
        CHECK(attempt(form.call, give_up_on_third_call) == (form.throws ? BadAlloc : Null));
        CHECK(calls == 3);
        CHECK(attempt(form.call, [] { throw Mine(); }) == (form.throws ? MineThrown : Null));
    }
    verify_heap();
    say("%zu forms sound", COUNT(forms));
}
