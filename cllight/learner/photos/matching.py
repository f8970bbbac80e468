"""Which of a learner's photos some paths stand for. The files may have moved, changed or gone since."""

import os
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from cllight.data.images import in_parallel, read_picture
from cllight.data.intake import identify
from cllight.data.listing import Found, printable
from cllight.data.photo_cache import forget_photos
from cllight.data.signatures import have_copies, signature_of, unpacked
from cllight.errors import CllightError, require
from cllight.learner.photos.folder import PhotoFolder
from cllight.learner.photos.state import State
from cllight.serving.torch_backbone import restored_backbone


class PathMatcher:
    def __init__(self, folder: PhotoFolder, state: State) -> None:
        self.state, self.photos = state, state.holdings.photos
        self.cache_keys: list[bytes] = []  # of the files that were read: an earlier version did not list its rows
        self.notes: list[str] = []
        self.framing = restored_backbone(folder.path, state.network).framing

    def matching(self, paths: Sequence[str]) -> set[int]:
        """Each path has to match something, or a slip of the keyboard would pass for a deletion."""
        found: set[int] = set()
        for path in paths:
            keys = self._matching(path)
            if not keys:
                forget_photos(self.cache_keys)
                cleared = ", but the files' rows in the feature cache are gone" if self.cache_keys else ""
                raise CllightError(
                    printable(f"this learner holds no photo that is or was at {path}; nothing was forgotten{cleared}")
                )
            found |= keys
        return found

    def _matching(self, path: str) -> set[int]:
        require(path, "a path is empty; nothing was forgotten")  # it would stand for the working folder
        files = list(Found().images_under(path)) if os.path.isdir(path) else [path] if os.path.exists(path) else []
        by_pixels, strangers = set(), []
        for picture in in_parallel(self._read, files, ahead=64):
            if isinstance(picture, CllightError):
                continue
            key, cache_key, signature = picture
            self.cache_keys.append(cache_key)
            if key in self.photos:
                by_pixels.add(key)
            else:
                strangers.append(signature)
        by_path = set(self._learnt_from(path))
        if by_pixels and os.path.isfile(path):  # other photos that once had this file's name are not meant
            if by_path - by_pixels:
                self.notes.append(printable(f"another photo was once learnt from {path}; forget it again for that one"))
            return by_pixels
        return by_pixels | by_path | self._copies_of(strangers)

    def _learnt_from(self, path: str) -> list[int]:
        places = {os.path.abspath(path), os.path.realpath(path)}
        folders = tuple(os.path.join(place, "") for place in places)
        return [key for key, photo in self.photos.items() if photo.path in places or photo.path.startswith(folders)]

    def _copies_of(self, signatures: list[bytes]) -> set[int]:
        if not signatures:
            return set()
        alike = have_copies(self._signatures, unpacked(signatures))
        return {key for key, is_copy in zip(self._kept, alike, strict=True) if is_copy}

    @cached_property
    def _kept(self) -> list[int]:
        return [key for key, photo in self.photos.items() if photo.kept]

    @cached_property
    def _signatures(self) -> np.ndarray:
        return self.state.holdings.shelf.signatures(self._kept)

    def _read(self, file: str) -> tuple[int, bytes, bytes]:
        picture = read_picture(file, self.state.network.side, self.framing, with_glance=True)
        key, cache_key = identify(picture)
        return key.whole, cache_key, signature_of(picture, file)
