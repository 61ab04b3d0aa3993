// Documents made of the standard containers, which are built, copied, edited and replaced.
#include "bench.h"
#include <list>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

struct Document {
    std::map<size_t, std::string> fields;
    std::unordered_map<size_t, std::vector<int>> index;
    std::list<std::shared_ptr<std::string>> history;

    void edit(uint64_t *seed) {
        std::string text(any_size(seed, 8, 128), 'x');
        fields[below(seed, 16)] = text;
        index[below(seed, 8)].push_back(text.size());
        history.push_back(std::make_shared<std::string>(std::move(text)));
        if (history.size() > 8) history.pop_front();
    }
};

int main(int argc, char **argv) {
    size_t scale = argument(argc, argv);
    uint64_t seed = 1, checksum = 0;
    std::vector<std::unique_ptr<Document>> documents(5000 * scale);
    for (size_t step = 0; step < 70000 * scale; step++) {
        const auto &model = documents[below(&seed, documents.size())];
        bool copy = model && below(&seed, 2);
        auto document = copy ? std::make_unique<Document>(*model) : std::make_unique<Document>();
        for (size_t edits = 1 + below(&seed, 16); edits > 0; edits--) document->edit(&seed);
        checksum += document->fields.size() + document->history.front()->size();
        documents[below(&seed, documents.size())] = std::move(document);
    }
    return finish(checksum);
}
