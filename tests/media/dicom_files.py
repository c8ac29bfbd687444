import pydicom
from pydicom.uid import MRImageStorage


def item(**fields):
    dataset = pydicom.Dataset()
    dataset.update(fields)
    return dataset


def save(path, pixels, **fields):
    dataset = item(SOPClassUID=MRImageStorage)
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize)
    dataset.update({"SeriesInstanceUID": "1.2.3", **fields})
    dataset.save_as(path, enforce_file_format=True)
    return path
