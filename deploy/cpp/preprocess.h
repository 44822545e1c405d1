// The transforms that model.yml lists.
#pragma once

#include <yaml-cpp/yaml.h>

#include <opencv2/core.hpp>

// A point (x, y) of the source lies at (x * scale.x + shift.x, y * scale.y + shift.y) of `image`.
struct Prepared {
  cv::Mat image;  // float32
  cv::Point2d scale{1, 1}, shift{0, 0};
};

// Throws for a transform that it does not know, since skipping one would give wrong results.
Prepared Preprocess(const cv::Mat& bgr, const YAML::Node& card);
