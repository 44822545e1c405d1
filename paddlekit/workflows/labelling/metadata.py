"""Takes the place, owner, camera and time out of an image's file, since drafts are passed on.

No pixel is encoded again. What says how to show the pixels stays: the orientation and the colour
profile. So does a GeoTIFF's place on the map, which its labels need.
"""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import tifffile

from paddlekit.errors import DataError
from paddlekit.io.imaging.images import size_and_orientation

_ORIENTATION, _DESCRIPTION = 274, 270
_EXIF_START = b"Exif\0\0"

_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_JPEG_COLOUR_SEGMENTS = {0xE2: b"ICC_PROFILE\0", 0xEE: b"Adobe"}
_PNG_CHUNKS = b"IHDR PLTE IDAT IEND tRNS gAMA cHRM sRGB iCCP cICP sBIT bKGD pHYs acTL fcTL fdAT"
_WEBP_CHUNKS = (b"VP8 ", b"VP8L", b"VP8X", b"ALPH", b"ANIM", b"ANMF", b"ICCP")
_WEBP_HAS_EXIF, _WEBP_HAS_XMP = 0x08, 0x04
_GIF_APPLICATIONS = (b"NETSCAPE", b"ICCRGBG1")
_CODESTREAM_COMMENT, _FIRST_TILE = b"\xff\x64", b"\xff\x90"
_GEO_JP2 = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
# Those of TIFF 6 that lay out pixels, then JPEG's and the colours', GeoTIFF's and GDAL's nodata.
_TIFF_TAGS = {
    *range(254, 269),
    *range(273, 285),
    *range(286, 302),
    *range(317, 330),
    *range(332, 348),
    *range(512, 533),
    *(32995, 32996, 32997, 32998, 34675, 50674),
    *(33550, 33922, 34264, 34735, 34736, 34737, 50844, 42113),
}
_TIFF_TYPE_BYTES = (0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8)


def without_metadata(path: Path) -> bytes:
    """Return a file's bytes without its metadata.

    A format that has none, like BMP, is unchanged.
    """
    data = path.read_bytes()
    try:
        if data.startswith(b"\xff\xd8"):
            return _jpeg(data, _exif_for(path))
        if data.startswith(b"\x89PNG"):
            return _png(data, _exif_for(path))
        if data.startswith(b"RIFF"):
            return _webp(data, _exif_for(path))
        if data.startswith(b"GIF8"):
            return _gif(data)
        if data.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
            return _tiff(data)
        if data[4:8] in (b"ftyp", b"jP  "):
            return _boxed(data)
    except (ValueError, LookupError, struct.error) as error:
        raise DataError(
            f"{path} is damaged, so its metadata can't be left out of a copy. Save it again."
        ) from error
    return data


def _exif(orientation: int) -> bytes:
    """Build an EXIF block that holds only the orientation."""
    return b"MM\0*" + struct.pack(">IHHHIHxxI", 8, 1, _ORIENTATION, 3, 1, orientation, 0)


def _exif_for(path: Path) -> bytes:
    orientation = size_and_orientation(path)[1]
    return b"" if orientation == 1 else _exif(orientation)


def _jpeg(data: bytes, exif: bytes) -> bytes:
    """Strip a JPEG's metadata, and the previews and videos that phones put after the image."""

    def segment(kind: int, body: bytes) -> bytes:
        return struct.pack(">BBH", 0xFF, kind, len(body) + 2) + body

    jfif, parts, position, is_in_scan = b"", [], 2, False
    while marker := _JPEG_MARKER.search(data, position):
        start, kind = marker.start(), marker[0][1]
        if is_in_scan:
            parts.append(data[position:start])
        if kind == 0xD9:
            parts.append(marker[0])
            break
        position = marker.end() + int.from_bytes(data[start + 2 : start + 4], "big")
        body, is_in_scan = data[start + 4 : position], kind == 0xDA
        if kind == 0xE0 and body.startswith(b"JFIF\0"):
            jfif = segment(kind, body[:12] + bytes(2))  # without its thumbnail
        elif kind < 0xE0 or (
            kind in _JPEG_COLOUR_SEGMENTS and body.startswith(_JPEG_COLOUR_SEGMENTS[kind])
        ):
            parts.append(data[start:position])
    else:
        parts.append(data[position:])
    return b"".join([data[:2], jfif, segment(0xE1, _EXIF_START + exif) if exif else b"", *parts])


def _png(data: bytes, exif: bytes) -> bytes:
    parts, position, kind = [data[:8]], 8, b""
    while kind != b"IEND" and position + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        if kind in _PNG_CHUNKS.split():
            parts.append(data[position : position + length + 12])
        if kind == b"IHDR" and exif:
            body = b"eXIf" + exif
            parts.append(struct.pack(">I", len(exif)) + body + struct.pack(">I", zlib.crc32(body)))
        position += length + 12
    return b"".join(parts)


def _webp(data: bytes, exif: bytes) -> bytes:
    body, position = bytearray(b"WEBP"), 12
    while position + 8 <= len(data):
        kind, length = struct.unpack_from("<4sI", data, position)
        end = position + 8 + length + length % 2
        if kind in _WEBP_CHUNKS:
            body += data[position:end]
        position = end
    if body[4:8] == b"VP8X":  # only this form has flags, and metadata
        body[12] &= ~(_WEBP_HAS_EXIF | _WEBP_HAS_XMP)
        if exif:
            body[12] |= _WEBP_HAS_EXIF
            body += b"EXIF" + struct.pack("<I", len(exif)) + exif
    return b"RIFF" + struct.pack("<I", len(body)) + bytes(body)


def _gif(data: bytes) -> bytes:
    def palette_bytes(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    position = 13 + palette_bytes(data[10])
    parts = [data[:position]]
    while (kind := data[position : position + 1]) in (b"!", b","):  # an extension, or a frame
        start = position
        position += 2 if kind == b"!" else 11 + palette_bytes(data[start + 9])
        while data[position]:
            position += data[position] + 1
        position += 1
        block = data[start:position]
        if kind == b"," or block[1] == 0xF9 or block[3:11] in _GIF_APPLICATIONS:  # 0xF9 is timing
            parts.append(block)
    return b"".join([*parts, b";"])


def _tiff(data: bytes) -> bytes:
    """Copy what is kept to the same place in a file of zeros, so that no offset changes.

    Erasing the unwanted tags would not do, since editors leave old values lying in the file.
    """
    clean = bytearray(len(data))

    def copy(start: int, size: int) -> None:
        clean[start : start + size] = data[start : start + size]

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        form = file.tiff
        # In these, the description says how the pages make up the image.
        needs_description = file.is_shaped or file.is_imagej or file.is_ome
        kept_tags = _TIFF_TAGS | ({_DESCRIPTION} if needs_description else set())
        for series in file.series:  # ImageJ may describe only the first of its pages
            if series.dataoffset is not None:
                copy(series.dataoffset, series.nbytes)
        copy(0, 2 * form.offsetsize)
        for page in file.pages:
            for offset, size in zip(page.dataoffsets, page.databytecounts, strict=False):
                copy(offset, size)
            start, kept = page.offset + form.tagnosize, []
            end = start + struct.unpack_from(form.tagnoformat, data, page.offset)[0] * form.tagsize
            for position in range(start, end, form.tagsize):
                tag, kind, count, value = struct.unpack_from(form.tagheaderformat, data, position)
                if tag in kept_tags:
                    kept.append(data[position : position + form.tagsize])
                    if (size := count * _TIFF_TYPE_BYTES[kind]) > form.offsetsize:
                        copy(struct.unpack(form.offsetformat, value)[0], size)
            following = data[end : end + form.offsetsize]
            directory = b"".join([struct.pack(form.tagnoformat, len(kept)), *kept, following])
            clean[page.offset : page.offset + len(directory)] = directory
    return bytes(clean)


def _boxes(data: bytes, start: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """The kind of each box in a HEIC, AVIF or JP2 file, and where its content starts and ends."""
    while start + 8 <= end:
        size, kind = struct.unpack_from(">I4s", data, start)
        header = 16 if size == 1 else 8
        size = struct.unpack_from(">Q", data, start + 8)[0] if size == 1 else size or end - start
        yield kind, start + header, min(end, start + size)
        start += max(size, header)


def _boxed(data: bytes) -> bytes:
    """Overwrite the metadata of a HEIC, AVIF or JP2 file. Their orientation lies elsewhere."""
    clean = bytearray(data)
    for kind, start, end in _boxes(data, 0, len(data)):
        is_map = data.startswith(_GEO_JP2, start)
        if kind in (b"xml ", b"uuid", b"mpvd", b"sefd") and not is_map:  # the last are Samsung's
            clean[start:end] = bytes(end - start)
            position = data.rindex(kind, 0, start)
            clean[position : position + 4] = b"free"
        elif kind == b"jp2c":
            for place, size in _codestream_comments(data, start, end):
                clean[place : place + size] = b" " * size
        elif kind == b"meta":
            for item, place, size in _metadata_items(data, start + 4, end):
                filler = bytes(4) + _exif(1) if item == b"Exif" else b""
                clean[place : place + size] = filler.ljust(size, b" ")[:size]
    return bytes(clean)


def _codestream_comments(data: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The place and size of each comment's text in the main header of a JPEG 2000 codestream."""
    place = start + 2
    while place + 4 <= end and data[place : place + 2] != _FIRST_TILE:
        length = int.from_bytes(data[place + 2 : place + 4], "big")
        if data[place : place + 2] == _CODESTREAM_COMMENT and 4 < length <= end - place - 2:
            yield place + 6, length - 4
        place += 2 + length


def _metadata_items(data: bytes, start: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """The kind, place and size of the EXIF and XMP items that a `meta` box lists."""
    boxes = {kind: (first, last) for kind, first, last in _boxes(data, start, end)}
    kinds, (first, last) = {}, boxes[b"iinf"]
    for _, entry, _ in _boxes(data, first + (8 if data[first] else 6), last):
        layout = ">I2x4s" if data[entry] > 2 else ">H2x4s"
        number, kinds[number] = struct.unpack_from(layout, data, entry + 4)
    locations = io.BytesIO(data[slice(*boxes[b"iloc"])])

    def read(size: int) -> int:
        return int.from_bytes(locations.read(size), "big")

    version = read(4) >> 24
    (offset_bytes, size_bytes), (base_bytes, index_bytes) = divmod(read(1), 16), divmod(read(1), 16)
    number_bytes = 4 if version == 2 else 2
    for _ in range(min(read(number_bytes), len(kinds))):
        kind = kinds.get(read(number_bytes))
        origin = boxes[b"idat"][0] if version and read(2) & 15 == 1 else 0
        read(2)  # which file holds it
        origin += read(base_bytes)
        for _ in range(read(2)):
            read(index_bytes if version else 0)
            place, size = origin + read(offset_bytes), read(size_bytes)
            if kind in (b"Exif", b"mime", b"uri ") and place + size <= len(data):
                yield kind, place, size
