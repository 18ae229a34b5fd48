# A mounted file system: local, NFS, Lustre, GPFS
_target_: dlio_imagepipe.storage.posix.PosixStorage
