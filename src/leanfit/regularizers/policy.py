"""`picture_policy`: a ready-made set of augmentations."""

from numbers import Real

from leanfit.errors import SettingError
from leanfit.regularizers.colour import Colour
from leanfit.regularizers.geometry import Flip, ResizedCrop, Rotate, Shift
from leanfit.regularizers.recipe import Recipe


def picture_policy(strength: float = 1.0, *, flip: bool = False, small: bool = False) -> Recipe:
    """Crops, small turns, shifts and colour changes, as one recipe.

    Args:
        strength: From 0 to 2. 1 suits a few thousand photos; use less for more, or for a short training.
        flip: Mirror half of the pictures too. Leave it off for digits, letters and anything with a handedness.
        small: For pictures of about 32 pixels: no crops or turns, whose blur would cost more than they give.
    """
    if not isinstance(strength, Real) or not 0 <= strength <= 2:
        raise SettingError(f"The policy's strength must be a number from 0 to 2; got {strength!r}.")
    resampling = [] if small else [ResizedCrop(0.3 * strength), Rotate(8 * strength)]
    return Recipe(*[Flip()] * flip, *resampling, Shift(0.075 * strength), Colour(0.12 * strength))
