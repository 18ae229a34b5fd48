# No I/O: the ceiling that others are held against
_target_: dlio_imagepipe.loaders.synthetic.SyntheticLoader
