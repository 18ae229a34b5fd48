# Inception v3: JPEG class directories, decoded and cropped to 299
defaults: [/family/photos@_here_, _self_]

name: inception3

# Derived, not measured: resnet50's step times, scaled by the models' operations for one image.
# Inception v3 takes 5.71 billion multiply-adds and ResNet-50 4.09, a ratio of 1.396.
accelerators:
  v100: {batch_size: 64, computation_time: 0.272, batch_size_eval: 64, eval_time: 0.091}
  a100: {batch_size: 400, computation_time: 0.607, batch_size_eval: 400, eval_time: 0.202}
  h100: {batch_size: 400, computation_time: 0.313, batch_size_eval: 400, eval_time: 0.104}

model:
  name: inception3
  model_size_bytes: 108800000  # 27.2 million float32 weights

dataset:
  record_length_bytes_resize: 268203  # 299 x 299 x 3

reader:
  transforms: [{name: RandomResizedCrop, size: 299}, {name: RandomFlip}]
  transforms_eval: [{name: Resize, size: 342}, {name: CenterCrop, size: 299}]
