"""Which files under DATA are clips, and each one's shape, labels and split."""

from onetake.data.catalog.building import Catalog, Entry, build_catalog
