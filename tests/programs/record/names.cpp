/* Optimised C++: inlined frames, the standard library, and a name that looks like markup. */
#include <vector>

struct script {};

namespace shop {

template <class Item> struct vector {
    std::vector<long> prices;

    [[gnu::always_inline]] void add(long price) { prices.push_back(price); }

    [[gnu::noipa]] void restock() {
        for (long price = 0; price < 100000; price++) add(price);
    }
};

}  // namespace shop

int main() {
    auto *stock = new shop::vector<script>;
    stock->restock();
    return stock->prices.empty();
}
