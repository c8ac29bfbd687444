"""Our tokenizers, by their values of `tokenizer.type`."""

from onetake.models.tokenizers.lapped import LappedVAE, SpeckledVAE
from onetake.models.tokenizers.matted import MattedVAE
from onetake.models.tokenizers.sliding import SlidingVAE
from onetake.models.tokenizers.streaked import StreakedVAE
from onetake.models.tokenizers.vae import CausalVAE

VAES = {kind.NAME: kind for kind in (MattedVAE, SlidingVAE, StreakedVAE, SpeckledVAE, LappedVAE, CausalVAE)}
