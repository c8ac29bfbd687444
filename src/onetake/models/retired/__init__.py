"""Networks that only models of format versions 1 and 2 use. Importing a backbone registers it.

The tokenizers are only ever loaded, so their weights and fixed filters start as placeholders.
"""

from onetake.models.retired import convnet, transformer
from onetake.models.retired.lapped import LappedVAE, SpeckledVAE
from onetake.models.retired.matted import MattedVAE
from onetake.models.retired.sliding import SlidingVAE
from onetake.models.retired.streaked import StreakedVAE
from onetake.models.retired.vae import CausalVAE

TOKENIZERS = (MattedVAE, SlidingVAE, StreakedVAE, SpeckledVAE, LappedVAE, CausalVAE)
