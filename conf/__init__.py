"""The config groups. Hydra imports this module before it reads them, which is when it needs their schema."""

from dlio_imagepipe.config.structured import register_schema

register_schema()
