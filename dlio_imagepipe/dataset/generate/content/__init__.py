"""What generated samples hold. A sample depends on the recipe, its split and its id, and on nothing else."""

from ...index.listing import IMAGE_FORMATS
from ...recipe import Recipe
from .base import Content
from .counts import Counts
from .noise import Noise
from .pictures import NoisePictures, Photos


def content_of(recipe: Recipe) -> Content:
    """Cheap: tables and calibration wait for `prepare`."""
    if recipe.content == "photo":
        return Photos(recipe)
    if recipe.content == "counts":
        return Counts(recipe)
    return NoisePictures(recipe) if recipe.format in IMAGE_FORMATS else Noise(recipe)
