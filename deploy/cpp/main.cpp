// predict MODEL_DIR IMAGE...
// Prints a line of JSON for each image, from the ONNX export of a classifier or one-stage detector.

#include <onnxruntime_cxx_api.h>

#include <cstdio>
#include <filesystem>
#include <iostream>
#include <opencv2/imgcodecs.hpp>

#include "preprocess.h"
#include "suppress.h"

namespace {

constexpr size_t kClassesShown = 5;

void CheckCard(const YAML::Node& card) {
  const YAML::Node facts = card["_Attributes"];
  if (card["format_version"].as<int>(0) != 1 || !card["export"] ||
      card["export"]["format"].as<std::string>() != "onnx") {
    throw std::runtime_error("This is not an ONNX export of format_version 1.");
  }
  if (facts["model_type"].as<std::string>() == "segmenter" || card["decoding"] ||
      facts["input_channel"].as<int>(3) != 3 ||
      (facts["pixel_type"] && facts["pixel_type"].IsScalar() &&
       facts["pixel_type"].as<std::string>() != "uint8")) {
    throw std::runtime_error("This program runs classifiers and one-stage detectors, on photos.");
  }
}

std::vector<Ort::Value> Run(Ort::Session& session, const YAML::Node& card, const cv::Mat& image) {
  std::vector<float> planar(image.total() * 3);
  std::vector<cv::Mat> planes;
  for (int c = 0; c < 3; ++c) planes.emplace_back(image.size(), CV_32F, &planar[c * image.total()]);
  cv::split(image, planes);
  const int64_t shape[] = {1, 3, image.rows, image.cols};
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const auto input = Ort::Value::CreateTensor(memory, planar.data(), planar.size(), shape, 4);

  std::vector<std::string> names;
  for (const auto& pair : card["_ModelInputsOutputs"]["test_outputs"]) {
    names.push_back(pair[1].as<std::string>());
  }
  std::vector<const char*> outputs;
  for (const auto& name : names) outputs.push_back(name.c_str());
  const char* inputs[] = {"image"};
  return session.Run(Ort::RunOptions{}, inputs, &input, 1, outputs.data(), outputs.size());
}

std::vector<Result> Classes(const Ort::Value& output) {
  std::vector<Result> results;
  const int count = static_cast<int>(output.GetTensorTypeAndShapeInfo().GetElementCount());
  for (int n = 0; n < count; ++n) results.push_back({n, output.GetTensorData<float>()[n], {}});
  SortBestFirst(results);
  results.resize(std::min(results.size(), kClassesShown));
  return results;
}

std::vector<Result> Objects(const std::vector<Ort::Value>& outputs, const Prepared& item,
                            cv::Size source, const YAML::Node& settings) {
  const auto shape = outputs[1].GetTensorTypeAndShapeInfo().GetShape();  // 1, cells, classes
  const float least = settings["score_threshold"].as<float>();
  const auto on_source = [&](const float* point) {
    return cv::Point2d((point[0] - item.shift.x) / item.scale.x,
                       (point[1] - item.shift.y) / item.scale.y);
  };
  const float* corners = outputs[0].GetTensorData<float>();
  const float* scores = outputs[1].GetTensorData<float>();
  std::vector<Result> candidates;
  for (int64_t cell = 0; cell < shape[1]; ++cell, corners += 4, scores += shape[2]) {
    const cv::Rect2d box = cv::Rect2d(on_source(corners), on_source(corners + 2)) &
                           cv::Rect2d(0, 0, source.width, source.height);
    for (int n = 0; n < shape[2]; ++n) {
      if (scores[n] > least && !box.empty()) candidates.push_back({n, scores[n], box});
    }
  }
  return Suppress(candidates, settings);
}

std::string Quoted(const std::string& text) {
  std::string quoted = "\"";
  for (const unsigned char letter : text) {
    const bool is_special = letter < 0x20 || letter == 0x7f || letter == '"' || letter == '\\';
    quoted += is_special ? cv::format("\\u%04x", letter) : std::string(1, letter);
  }
  return quoted + "\"";
}

void Print(const std::vector<Result>& results, const YAML::Node& labels) {
  std::printf("[");
  for (const Result& found : results) {
    const std::string name = labels.IsSequence() ? labels[found.category].as<std::string>()
                                                 : std::to_string(found.category);
    std::printf("%s{\"category_id\": %d, \"category\": %s, \"score\": %.7g",
                &found == results.data() ? "" : ", ", found.category, Quoted(name).c_str(),
                found.score);
    if (const cv::Rect2d& box = found.box; !box.empty()) {
      std::printf(", \"bbox\": [%.3f, %.3f, %.3f, %.3f]", box.x, box.y, box.width, box.height);
    }
    std::printf("}");
  }
  std::printf("]\n");
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 3) throw std::runtime_error("Give a model folder, and images.");
  const std::filesystem::path folder = arguments[1];
  const YAML::Node card = YAML::LoadFile((folder / "model.yml").string());
  CheckCard(card);
  Ort::Env environment(ORT_LOGGING_LEVEL_ERROR, "predict");
  environment.DisableTelemetryEvents();
  const auto file = folder / card["export"]["file"].as<std::string>();
  Ort::Session session(environment, file.c_str(), Ort::SessionOptions{});
  const bool upright = card["_Attributes"]["upright"].as<bool>(true);

  for (int n = 2; n < count; ++n) {
    const cv::Mat photo =
        cv::imread(arguments[n], cv::IMREAD_COLOR | (upright ? 0 : cv::IMREAD_IGNORE_ORIENTATION));
    if (photo.empty()) throw std::runtime_error(std::string(arguments[n]) + " is not an image.");
    const Prepared item = Preprocess(photo, card);
    const auto outputs = Run(session, card, item.image);
    Print(outputs.size() == 1 ? Classes(outputs[0])
                              : Objects(outputs, item, photo.size(), card["postprocess"]),
          card["_Attributes"]["labels"]);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "predict: " << error.what() << "\n";
  return 2;
}
