// Input for the compiler: the standard containers, instantiated and optimised for several types.
#include <map>
#include <string>
#include <vector>

template <int N> struct Record {
    std::string name;
    int values[N];
};

template <int N> size_t group(const std::vector<std::string> &names) {
    std::map<std::string, std::vector<Record<N>>> groups;
    for (const auto &name : names) groups[name.substr(0, N)].push_back({name, {N}});
    if constexpr (N > 1) return groups.size() + group<N - 1>(names);
    return groups.size();
}

template size_t group<3 * SCALE>(const std::vector<std::string> &);
