"""The feature cache as learners use it. Its rows of users' photos are listed, so that ``forget`` can find them all.

A photo that was only forecast or tested, or whose task was undone or killed, is in no learner. The list has no names.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from torch import Tensor

from cllight.data.feature_cache import FeatureCache, forget_features
from cllight.data.vector_store import VectorStore, using_store
from cllight.files import cache_folder
from cllight.text import counted

SHORT_KEY = 8  # bytes; a checkpoint keeps no more of a key


def _list_file() -> Path:
    return cache_folder() / "features" / "photos.sqlite"


class PhotoCache(FeatureCache):
    def features(self, keys: Sequence[bytes], images: Callable[[list[int]], Tensor]) -> Tensor:
        """A photo is listed before its row is written, so that a kill leaves no row that is not."""

        def listed(positions: list[int]) -> Tensor:
            using_store(_list_file(), lambda store: store.add({keys[position]: b"" for position in positions}))
            return images(positions)

        return super().features(keys, listed)


def forget_photos(keys: Iterable[bytes]) -> None:
    """Each key is an ``image_key``, or its start."""
    keys = list(keys)
    forget_features(keys)
    if _list_file().exists():
        using_store(_list_file(), lambda store: store.remove(keys))


def forget_other_photos(held: Iterable[bytes]) -> None:
    """Remove the rows of all listed photos but those with these keys, or starts of keys."""
    staying = {key[:SHORT_KEY] for key in held}
    listed = using_store(_list_file(), VectorStore.keys) if _list_file().exists() else []
    if others := [key for key in listed if key[:SHORT_KEY] not in staying]:
        forget_photos(others)
        note = f"the feature cache had {counted(len(others), 'photo')} that this learner does not hold; they are gone"
        logging.getLogger("cllight").warning(note)
