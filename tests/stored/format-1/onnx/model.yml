format_version: 1
version: 0.1.0
Model: Tiny
status: Infer
completed_epochs: 1
_init_params:
  num_classes: 3
  input_channel: 3
_Attributes:
  model_type: classifier
  num_classes: 3
  labels:
  - circle
  - cross
  - triangle
  input_channel: 3
  fixed_input_shape: null
  eval_metrics:
    acc1: 0.26666666666666666
TransformsMode: RGB
Transforms:
- ResizeByShort:
    short_size: 24
    max_size: -1
- Normalize:
    mean:
    - 0.485
    - 0.456
    - 0.406
    std:
    - 0.229
    - 0.224
    - 0.225
    min_val:
    - 0.0
    - 0.0
    - 0.0
    max_val:
    - 255.0
    - 255.0
    - 255.0
_ModelInputsOutputs:
  test_inputs:
  - - image
    - image
  test_outputs:
  - - predict
    - fetch_name_0
custom_class: true
export:
  format: onnx
  file: model.onnx
  opset: 17
