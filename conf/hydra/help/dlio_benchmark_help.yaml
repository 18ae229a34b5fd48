# DLIO's config.yaml names this file, and is often copied without it.
defaults: [dlio_imagepipe]
