"""Our tokenizers, by their values of `tokenizer.type`."""

from onetake.models.tokenizers.lapped import LappedVAE, SpeckledVAE
from onetake.models.tokenizers.streaked import StreakedVAE
from onetake.models.tokenizers.vae import CausalVAE

VAES = {kind.NAME: kind for kind in (StreakedVAE, SpeckledVAE, LappedVAE, CausalVAE)}
