# Headerless frames, back to back
_target_: raw_frames.RawFramesReader
shape: [64, 64]
dtype: <u2
