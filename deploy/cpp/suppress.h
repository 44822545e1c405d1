// Non-maximum suppression, as model.yml's `postprocess` describes it.
#pragma once

#include <yaml-cpp/yaml.h>

#include <opencv2/core.hpp>
#include <vector>

struct Result {
  int category;
  float score;
  cv::Rect2d box;  // empty for a classifier
};

void SortBestFirst(std::vector<Result>& results);

std::vector<Result> Suppress(std::vector<Result> candidates, const YAML::Node& settings);
