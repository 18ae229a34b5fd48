"""What generated samples hold. A sample depends on the recipe, its split and its id, and on nothing else."""

from ...recipe import Recipe
from .base import Content
from .columns import Columns
from .counts import Counts
from .noise import Noise
from .pictures import NoisePictures, Photos


def content_of(recipe: Recipe) -> Content:
    """This is cheap, since tables and calibration wait for `prepare`."""
    if recipe.write.columns:
        return Columns(recipe)
    if recipe.content == "photo":
        return Photos(recipe)
    if recipe.content == "counts":
        return Counts(recipe)
    return NoisePictures(recipe) if recipe.holds_only_images else Noise(recipe)
