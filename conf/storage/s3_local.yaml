# @package _global_
# An S3 run without an account: `scripts/run storage=s3_local` starts a server on this host, which ends with the run.
defaults:
  - s3@_global_.storage
  - _self_

storage:
  endpoint_url: ${oc.env:DLIO_IMAGEPIPE_LOCAL_S3,s3_local}
workload:
  dataset:
    data_folder: s3://local/data
  checkpoint:
    checkpoint_folder: s3://local/checkpoints
