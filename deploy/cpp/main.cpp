// predict MODEL.onnx IMAGE...
// Prints a line of JSON for each photo, from an end-to-end export of any task.

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>

namespace {

// As nested lists. Gives the position after the last value.
template <typename Number>
const Number* Print(const Number* values, const std::vector<int64_t>& shape, size_t axis = 0) {
  if (axis == shape.size()) {
    std::cout << *values;
    return values + 1;
  }
  std::cout << "[";
  for (int64_t n = 0; n < shape[axis]; ++n) {
    std::cout << (n ? ", " : "");
    values = Print(values, shape, axis + 1);
  }
  std::cout << "]";
  return values;
}

// The pixels of each mask, or of each class in a label map.
std::vector<int64_t> CountPixels(const uint8_t* values, const std::vector<int64_t>& shape) {
  const bool has_masks = shape.size() == 3;
  const int64_t area = shape[shape.size() - 2] * shape.back();
  std::vector<int64_t> counts(has_masks ? shape[0] : 1 + *std::max_element(values, values + area));
  if (has_masks) {
    for (auto& count : counts) count = std::count(values, values + area, 1), values += area;
  } else {
    for (int64_t n = 0; n < area; ++n) ++counts[values[n]];
  }
  return counts;
}

// The pixels of each object. A run is its object's row, y, the first x, and the x after the last.
std::vector<int64_t> CountRuns(const int32_t* runs, int64_t count, int64_t objects) {
  std::vector<int64_t> counts(objects);
  for (; count > 0; --count, runs += 4) counts[runs[0]] += runs[3] - runs[2];
  return counts;
}

void PrintOutput(const std::string& name, const Ort::Value& output, int64_t objects) {
  const auto shape = output.GetTensorTypeAndShapeInfo().GetShape();
  if (name == "masks" || name == "mask_runs" || name == "label_map") {
    const auto counts = name == "mask_runs" ? CountRuns(output.GetTensorData<int32_t>(), shape[0], objects)
                                            : CountPixels(output.GetTensorData<uint8_t>(), shape);
    std::cout << ", \"pixels\": ";
    Print(counts.data(), {static_cast<int64_t>(counts.size())});
  } else if (name != "heat_map") {
    std::cout << ", \"" << name << "\": ";
    if (name == "class_ids") Print(output.GetTensorData<int64_t>(), shape);
    else Print(output.GetTensorData<float>(), shape);
  }
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 3) throw std::runtime_error("Give an .onnx file, and photos.");
  Ort::Env environment(ORT_LOGGING_LEVEL_ERROR, "predict");
  environment.DisableTelemetryEvents();
  const std::filesystem::path file = arguments[1];
  Ort::Session session(environment, file.c_str(), Ort::SessionOptions{});
  Ort::AllocatorWithDefaultOptions allocator;
  const auto labels = session.GetModelMetadata().LookupCustomMetadataMapAllocated("labels", allocator);
  if (!labels || session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape().size() != 3) {
    throw std::runtime_error("Export the model with --end-to-end.");
  }
  std::vector<Ort::AllocatedStringPtr> owned;
  std::vector<const char*> names;
  for (size_t n = 0; n < session.GetOutputCount(); ++n) {
    names.push_back(owned.emplace_back(session.GetOutputNameAllocated(n, allocator)).get());
  }

  for (int n = 2; n < count; ++n) {
    cv::Mat photo = cv::imread(arguments[n], cv::IMREAD_COLOR);
    if (photo.empty()) throw std::runtime_error(std::string(arguments[n]) + " is not an image.");
    cv::cvtColor(photo, photo, cv::COLOR_BGR2RGB);
    const int64_t shape[] = {photo.rows, photo.cols, 3};
    const auto input = Ort::Value::CreateTensor(allocator.GetInfo(), photo.data, photo.total() * 3, shape, 3);
    const char* image = "image";
    const auto outputs = session.Run(Ort::RunOptions{}, &image, &input, 1, names.data(), names.size());
    std::cout << "{\"labels\": " << labels.get();
    const int64_t objects = outputs[0].GetTensorTypeAndShapeInfo().GetShape()[0];
    const bool has_runs = std::string(names.back()) == "mask_runs";
    for (size_t k = 0; k < names.size(); ++k) {
      if (!has_runs || std::string(names[k]) != "masks") PrintOutput(names[k], outputs[k], objects);
    }
    std::cout << "}\n";
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "predict: " << error.what() << "\n";
  return 2;
}
