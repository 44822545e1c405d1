cmake_minimum_required(VERSION 3.18)
project(paddlekit_predict CXX)

# Found one by one, as Debian has OpenCV's CMake file only in the package of all its modules.
find_path(OPENCV_INCLUDE opencv2/imgproc.hpp PATH_SUFFIXES opencv4 opencv5 REQUIRED)
find_path(ORT_INCLUDE onnxruntime_cxx_api.h HINTS ${ONNXRUNTIME_ROOT}/include
          PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
find_library(ORT_LIBRARY onnxruntime HINTS ${ONNXRUNTIME_ROOT}/lib REQUIRED)

add_executable(predict main.cpp)
target_compile_features(predict PRIVATE cxx_std_17)
target_include_directories(predict SYSTEM PRIVATE ${OPENCV_INCLUDE} ${ORT_INCLUDE})
foreach(name opencv_core opencv_imgproc opencv_imgcodecs)
  find_library(${name}_LIBRARY ${name} REQUIRED)
  target_link_libraries(predict PRIVATE ${${name}_LIBRARY})
endforeach()
target_link_libraries(predict PRIVATE ${ORT_LIBRARY})
if(ONNXRUNTIME_ROOT)
  # conda-forge's build needs the newer C++ library that lies beside it.
  target_link_directories(predict PRIVATE ${ONNXRUNTIME_ROOT}/lib)
endif()
