format_version: 1
version: 0.1.0
Model: FCOS
status: Normal
completed_epochs: 6
_init_params:
  num_classes: 3
  backbone: ResNet18
  levels: 3
  fpn_channels: 64
  head_convs: 2
  nms_score_threshold: 0.05
  nms_topk: 1000
  nms_keep_topk: 100
  nms_iou_threshold: 0.6
  input_channel: 3
_Attributes:
  model_type: detector
  num_classes: 3
  labels:
  - circle
  - cross
  - triangle
  input_channel: 3
  fixed_input_shape: null
  eval_metrics:
    bbox_mmap: 0.7787344410342861
TransformsMode: RGB
Transforms:
- ResizeByLong:
    long_size: 96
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
variant:
  first_shortcut: projection
postprocess:
  method: greedy
  score_threshold: 0.05
  topk: 1000
  keep_topk: 100
  iou_threshold: 0.6
metric: COCO
score_threshold: 0.53
recipe:
  model: FCOS
  image_size: 96
  epochs: 6
  split_seed: 0
  split_digest: null
