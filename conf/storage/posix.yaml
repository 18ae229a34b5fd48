# A mounted file system: local, NFS, Lustre, GPFS
