#include "suppress.h"

#include <algorithm>
#include <map>
#include <stdexcept>

namespace {

double Overlap(const Result& first, const Result& second) {
  const double shared = (first.box & second.box).area();
  return shared / std::max(first.box.area() + second.box.area() - shared, 1e-9);
}

// Each of these takes one class's candidates, best first.

void Greedy(const std::vector<Result>& members, double limit, std::vector<Result>& kept) {
  const size_t start = kept.size();
  for (const Result& candidate : members) {
    const auto hides = [&](const Result& better) { return Overlap(better, candidate) > limit; };
    if (std::none_of(kept.begin() + start, kept.end(), hides)) kept.push_back(candidate);
  }
}

// Matrix NMS: a score falls by the overlap with better boxes, less if those are overlapped too.
void Matrix(const std::vector<Result>& members, double least, std::vector<Result>& kept) {
  std::vector<double> worst(members.size(), 0);
  for (size_t j = 0; j < members.size(); ++j) {
    double decay = 1;
    for (size_t i = 0; i < j; ++i) {
      const double overlap = Overlap(members[i], members[j]);
      worst[j] = std::max(worst[j], overlap);
      decay = std::min(decay, (1 - overlap) / std::max(1 - worst[i], 1e-9));
    }
    Result decayed = members[j];
    decayed.score *= static_cast<float>(decay);
    if (decayed.score > least) kept.push_back(decayed);
  }
}

}  // namespace

void SortBestFirst(std::vector<Result>& results) {
  std::stable_sort(results.begin(), results.end(),
                   [](const Result& a, const Result& b) { return a.score > b.score; });
}

std::vector<Result> Suppress(std::vector<Result> candidates, const YAML::Node& settings) {
  const auto method = settings["method"].as<std::string>();
  if (method != "greedy" && method != "matrix") {
    throw std::runtime_error("This program has no " + method + " suppression.");
  }
  const int topk = settings["topk"].as<int>(), keep = settings["keep_topk"].as<int>();
  SortBestFirst(candidates);
  std::map<int, std::vector<Result>> by_class;
  for (const Result& candidate : candidates) {
    auto& members = by_class[candidate.category];
    if (topk < 0 || static_cast<int>(members.size()) < topk) members.push_back(candidate);
  }
  std::vector<Result> kept;
  for (const auto& [category, members] : by_class) {
    if (method == "greedy") {
      Greedy(members, settings["iou_threshold"].as<double>(), kept);
    } else {
      Matrix(members, settings["score_threshold"].as<double>(), kept);
    }
  }
  SortBestFirst(kept);
  if (keep >= 0 && static_cast<int>(kept.size()) > keep) kept.resize(keep);
  return kept;
}
