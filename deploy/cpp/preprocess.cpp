#include "preprocess.h"

#include <cmath>
#include <map>
#include <opencv2/imgproc.hpp>
#include <stdexcept>

namespace {

const std::map<std::string, int> kInterpolations = {
    {"NEAREST", cv::INTER_NEAREST_EXACT}, {"LINEAR", cv::INTER_LINEAR},
    {"CUBIC", cv::INTER_CUBIC},           {"AREA", cv::INTER_AREA},
    {"LANCZOS4", cv::INTER_LANCZOS4}};

// Halves go to the even number, as in Python.
int Rounded(double value) { return std::max(1, static_cast<int>(std::nearbyint(value))); }

cv::Size SizeOf(const YAML::Node& node) {
  if (node.IsSequence()) return {node[0].as<int>(), node[1].as<int>()};
  return {node.as<int>(), node.as<int>()};
}

void Resize(Prepared& item, cv::Size size, int method = cv::INTER_LINEAR) {
  const double x = double(size.width) / item.image.cols, y = double(size.height) / item.image.rows;
  cv::resize(item.image, item.image, size, 0, 0, method);
  item.scale = {item.scale.x * x, item.scale.y * y};
  item.shift = {item.shift.x * x, item.shift.y * y};
}

void Scale(Prepared& item, double factor, int method = cv::INTER_LINEAR) {
  Resize(item, {Rounded(item.image.cols * factor), Rounded(item.image.rows * factor)}, method);
}

void Normalize(cv::Mat& image, const YAML::Node& values) {
  const auto of = [&](const char* key, size_t channel) {
    return values[key][std::min(channel, values[key].size() - 1)].as<double>();
  };
  cv::Mat matrix = cv::Mat::zeros(3, 4, CV_64F);
  for (int c = 0; c < 3; ++c) {
    const double factor = 1 / ((of("max_val", c) - of("min_val", c)) * of("std", c));
    matrix.at<double>(c, c) = factor;
    matrix.at<double>(c, 3) = -of("min_val", c) * factor - of("mean", c) / of("std", c);
  }
  cv::transform(image, image, matrix);
}

void Pad(cv::Mat& image, const YAML::Node& values) {
  const int stride = values["coarsest_stride"].as<int>(1);
  cv::Size size((image.cols + stride - 1) / stride * stride,
                (image.rows + stride - 1) / stride * stride);
  if (values["target_size"] && !values["target_size"].IsNull()) {
    size = SizeOf(values["target_size"]);
  }
  cv::copyMakeBorder(image, image, 0, size.height - image.rows, 0, size.width - image.cols,
                     cv::BORDER_CONSTANT, cv::Scalar::all(0));
}

void Apply(const std::string& name, const YAML::Node& values, Prepared& item) {
  const double width = item.image.cols, height = item.image.rows;
  if (name == "ResizeByShort") {
    const double factor = values["short_size"].as<int>() / std::min(width, height);
    const int most = values["max_size"].as<int>();
    const bool too_long = most > 0 && Rounded(factor * std::max(width, height)) > most;
    Scale(item, too_long ? most / std::max(width, height) : factor);
  } else if (name == "ResizeByLong") {
    Scale(item, values["long_size"].as<int>() / std::max(width, height));
  } else if (name == "Resize") {
    const cv::Size size = SizeOf(values["target_size"]);
    const int method = kInterpolations.at(values["interp"].as<std::string>("LINEAR"));
    if (values["keep_ratio"].as<bool>(false)) {
      Scale(item, std::min(size.width / width, size.height / height), method);
    } else {
      Resize(item, size, method);
    }
  } else if (name == "CenterCrop") {
    const int side = values["crop_size"].as<int>();
    const cv::Rect window((item.image.cols - side) / 2, (item.image.rows - side) / 2, side, side);
    item.image = item.image(window).clone();
    item.shift -= cv::Point2d(window.tl());
  } else if (name == "Normalize") {
    Normalize(item.image, values);
  } else if (name == "Padding") {
    Pad(item.image, values);
  } else {
    throw std::runtime_error("This program has no transform " + name + ".");
  }
}

}  // namespace

Prepared Preprocess(const cv::Mat& bgr, const YAML::Node& card) {
  if (!card["Transforms"]) throw std::runtime_error("model.yml has no Transforms.");
  Prepared item;
  bgr.convertTo(item.image, CV_32F);
  if (card["TransformsMode"].as<std::string>("RGB") == "RGB") {
    cv::cvtColor(item.image, item.image, cv::COLOR_BGR2RGB);
  }
  for (const auto& entry : card["Transforms"]) {
    for (const auto& step : entry) Apply(step.first.as<std::string>(), step.second, item);
  }
  return item;
}
