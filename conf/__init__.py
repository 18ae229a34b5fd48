"""The config groups. Hydra imports this module before it reads them, so it registers their schema and resolvers."""

from hydra.core.config_store import ConfigStore

from dlio_imagepipe.config.keys import structured
from dlio_imagepipe.config.resolvers import register_resolvers
from dlio_imagepipe.config.schema import Config

ConfigStore.instance().store(name="schema", node=structured(Config()), provider="dlio_imagepipe")
register_resolvers()
