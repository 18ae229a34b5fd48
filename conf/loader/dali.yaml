# NVIDIA DALI
_target_: dlio_imagepipe.loaders.dali.DaliLoader
