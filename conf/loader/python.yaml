# Each format's usual Python library
