"""A pydicom plugin for the kinds of JPEG that Pillow lacks: lossless, 12 bits and JPEG-LS.

pydicom's usual one for them is under the GPL. imagecodecs has libjpeg-turbo and CharLS, which are not.
"""

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

_SYNTAXES = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1, *uid.JPEGLSTransferSyntaxes)


def register() -> None:
    for syntax in _SYNTAXES:
        get_decoder(syntax).add_plugin("onetake", (__name__, decode_frame.__name__))


def is_available(syntax: str) -> bool:
    return syntax in _SYNTAXES


def decode_frame(stream: bytes, runner: DecodeRunner) -> bytearray:
    """The samples as they are stored: pydicom converts colours and corrects signs afterwards."""
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        samples = imagecodecs.jpegls_decode(stream)
    else:
        unconverted = "RGB" if runner.samples_per_pixel == 3 else None
        samples = imagecodecs.jpeg8_decode(stream, colorspace=unconverted, outcolorspace=unconverted)
    runner.set_option("bits_allocated", 8 * samples.itemsize)
    runner.set_option("planar_configuration", 0)
    return bytearray(samples.tobytes())  # pydicom corrects the signs in place
