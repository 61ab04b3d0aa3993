// Templates for a compiler to instantiate, and types for a debugger to read.
#include <map>
#include <vector>

std::map<int, std::vector<long>> multiples(int count) {
    std::map<int, std::vector<long>> table;
    for (int n = 0; n < count; n++)
        table[n % 7].push_back(n);
    return table;
}

int main() { return multiples(20).size() != 7; }
