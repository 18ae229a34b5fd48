# ResNet-50: JPEG class directories, decoded and cropped to 224
defaults: [/family/photos@_here_, _self_]

name: resnet50

# Training steps are those of DLIO's resnet50 workloads. Evaluation steps are derived, not measured:
# the forward pass is a third of a training step's operations.
accelerators:
  v100: {batch_size: 64, computation_time: 0.195, batch_size_eval: 64, eval_time: 0.065}
  a100: {batch_size: 400, computation_time: 0.435, batch_size_eval: 400, eval_time: 0.145}
  h100: {batch_size: 400, computation_time: 0.224, batch_size_eval: 400, eval_time: 0.075}

model:
  name: resnet50
  model_size_bytes: 102400000  # 25.6 million float32 weights

dataset:
  record_length_bytes_resize: 150528  # 224 x 224 x 3

reader:
  transforms: [{name: RandomResizedCrop, size: 224}, {name: RandomFlip}]
  transforms_eval: [{name: Resize, size: 256}, {name: CenterCrop, size: 224}]
